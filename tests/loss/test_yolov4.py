"""The fork's [yolo] and [region], against its recorded deltas and costs."""

import json
from pathlib import Path

import numpy as np
import pytest
from heads import bare_head, by_slot

from pydarknet.loss import overlaps
from pydarknet.loss.boxes import Box

RECORDED = dict(np.load(Path(__file__).with_name("recorded") / "fork_yolo.npz"))
LOGITS, CASES = RECORDED["logits"], json.loads(str(RECORDED["options"]))
TRUTHS = [RECORDED["truths"][RECORDED["truths"][:, 0] == image, 1:] for image in range(len(LOGITS))]

devices = pytest.mark.parametrize("device", ["reference", "cpu"])


def head(tmp_path, device="reference", logits=LOGITS, net="", **options):
    logits = 1 / (1 + np.exp(-logits)) if options.get("new_coords") else logits
    options = {"loss": "yolov4", "ignore_thresh": 0.3} | options
    return bare_head(tmp_path / "head.cfg", logits, 8, RECORDED["anchors"], device, net, **options)


@devices
@pytest.mark.parametrize("name", CASES)
def test_an_option_gives_the_forks_delta_and_cost(tmp_path, name, device):
    net, images = head(tmp_path, device, **CASES[name])
    (loss,) = net.loss(images, TRUTHS)
    np.testing.assert_allclose(loss.delta, RECORDED[f"{name}.delta"], rtol=1e-5, atol=1e-5)
    assert loss.cost == pytest.approx(RECORDED[f"{name}.cost"], rel=1e-5)
    if f"{name}.output" in RECORDED:
        np.testing.assert_allclose(loss.output, RECORDED[f"{name}.output"], atol=1e-6)


def test_the_recorded_cases_differ_from_one_another():
    """But for two pairs: DIoU is IoU for shapes with one centre, and show_details only changes the cost."""
    deltas = {RECORDED[f"{name}.delta"].tobytes() for name in CASES}
    assert len(deltas) >= len(CASES) - 2


@devices
@pytest.mark.parametrize("seen", [0, 20_000])
def test_the_forks_region_is_the_earlier_one(tmp_path, seen, device):
    recorded = np.load(Path(__file__).with_name("recorded") / "fork_region.npz")
    options = {
        "softmax": 1,
        "bias_match": 1,
        "rescore": 1,
        "object_scale": 5,
        "coord_scale": 2,
        "thresh": 0.3,
    }
    anchors = [(0.7, 0.9), (1.2, 2), (2.5, 2.2)]
    net, images = bare_head(tmp_path / "head.cfg", LOGITS, 8, anchors, device, "flip=1", "region", **options)
    net.seen = seen
    (loss,) = net.loss(images, TRUTHS)
    np.testing.assert_allclose(loss.delta, recorded[f"seen{seen}.delta"], rtol=1e-5, atol=1e-6)
    assert loss.cost == pytest.approx(recorded[f"seen{seen}.cost"], rel=1e-5)


def test_the_mean_of_1_minus_iou_is_taken_within_each_subdivision(tmp_path, monkeypatch):
    logits, truths = np.concatenate([LOGITS, LOGITS[:1]]), [*TRUTHS, TRUTHS[0][:2]]
    net, images = head(tmp_path, logits=logits, net="batch=4\nsubdivisions=2", iou_loss="ciou")
    monkeypatch.setattr(net.ops, "subdivisions_at_once", lambda count, *_: count)
    together = [heads[0].cost for heads in net.accumulate(images, truths)]
    apart = [net.loss(images[at : at + 2], truths[at : at + 2])[0].cost for at in (0, 2)]
    assert together == pytest.approx(apart, rel=1e-6)


@devices
@pytest.mark.parametrize("logit", [-200, 200])
def test_a_box_that_vanishes_or_overflows_gets_finite_deltas(tmp_path, logit, device):
    logits = LOGITS.copy()
    logits[..., 2:4] = logit
    net, images = head(tmp_path, device, logits, iou_loss="ciou")
    (loss,) = net.loss(images, TRUTHS)
    assert np.isfinite(loss.delta).all()
    assert np.isfinite(loss.cost)


def test_new_coords_decodes_a_side_as_four_squared_outputs_times_its_anchor(tmp_path):
    net, images = head(tmp_path, new_coords=1, scale_x_y=2)
    output = net.forward(images)[0]
    boxes, _ = net.heads[0].decode(output[0], 0.0, 32, 24)
    x, y, w, h = by_slot(images[:, :, ::8, ::8], 3)[0, 0, 0, 0, :4]
    assert boxes[0] == pytest.approx(
        [(2 * x - 0.5) / 4, (2 * y - 0.5) / 3, 4 * w**2 * 6 / 32, 4 * h**2 * 7 / 24]
    )


def test_the_pull_of_iou_is_its_gradient_in_x_and_y_and_twice_that_in_w_and_h():
    box, truth = np.array([0.4, 0.5, 0.3, 0.2]), Box(0.47, 0.55, 0.25, 0.35)
    slopes = [
        (overlaps.box_iou(Box(*box + step), truth) - overlaps.box_iou(Box(*box - step), truth)) / 2e-6
        for step in 1e-6 * np.eye(4)
    ]
    pull = overlaps.box_gradient(overlaps.IOU, Box(*box), truth)
    np.testing.assert_allclose(pull, np.multiply(slopes, [1, 1, 2, 2]), atol=1e-6)
