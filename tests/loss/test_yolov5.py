from pathlib import Path

import numpy as np
import pytest
from heads import bare_head, by_slot

from pydarknet import DataError
from pydarknet.loss.yolov5 import build_targets

CASES = ["worked_example", "three_scales", "four_scales", "borders", "one_class", "no_objects"]
BALANCE = {3: [4, 1, 0.4], 4: [4, 1, 0.25, 0.06]}
GAINS = {"box_gain": 0.05, "obj_gain": 1, "cls_gain": 0.5}

cases = pytest.mark.parametrize("case", CASES)
devices = pytest.mark.parametrize("device", ["reference", "cpu"])


def recorded(case):
    return dict(np.load(Path(__file__).with_name("recorded") / f"yolov5_{case}.npz"))


def truths_of(record):
    targets = record["targets"]
    return [targets[targets[:, 0] == image, 1:] for image in range(len(record["logits0"]))]


def losses(tmp_path, record, device, **gains):
    for k, balance in enumerate(BALANCE[len(record["grids"])]):
        options = {"loss": "yolov5", "balance": balance, **gains}
        logits, anchors = record[f"logits{k}"], 2 * record["anchors"][k]
        net, images = bare_head(tmp_path / "head.cfg", logits, 2, anchors, device, **options)
        yield net.loss(images, truths_of(record))[0]


@cases
def test_build_targets_gives_yolov5s_values_in_its_order(case):
    record = recorded(case)
    tcls, tbox, indices, anch = build_targets(record["targets"], record["anchors"], record["grids"])
    assert len(tcls) == len(record["grids"])
    for k in range(len(tcls)):
        for name, found in {"tcls": tcls, "tbox": tbox, "indices": indices, "anch": anch}.items():
            np.testing.assert_array_equal(found[k], record[f"{name}{k}"], strict=True)


@cases
@devices
def test_the_loss_and_its_gradient_are_yolov5s(tmp_path, case, device):
    record = recorded(case)
    heads = list(losses(tmp_path, record, device, **GAINS))
    assert sum(head.cost for head in heads) == pytest.approx(record["total"][0], abs=1e-5)
    for k, head in enumerate(heads):
        gradient = record[f"grad{k}"]
        np.testing.assert_allclose(-by_slot(head.delta, 3), gradient, rtol=0, atol=1e-5 * abs(gradient).max())


@pytest.mark.parametrize("part", range(3), ids=GAINS)
def test_each_gain_weighs_its_own_part(tmp_path, part):
    record = recorded("three_scales")
    gains = {key: value * (at == part) for at, (key, value) in enumerate(GAINS.items())}
    cost = sum(head.cost for head in losses(tmp_path, record, "reference", **gains))
    assert cost / 2 == pytest.approx(record["parts"][part], rel=1e-5)


@devices
def test_training_makes_the_matches_of_build_targets(tmp_path, device):
    record = recorded("borders")
    for k, head in enumerate(losses(tmp_path, record, device)):
        slots = np.ravel_multi_index(record[f"indices{k}"][1:], head.roles.shape[1:])
        assert [match.location for match in head.assignments[0]] == slots.tolist()


def test_means_run_over_a_subdivision_however_many_run_at_once(tmp_path, monkeypatch):
    record = recorded("three_scales")
    logits, (first, second) = np.tile(record["logits0"], (2, 1, 1, 1, 1)), truths_of(record)
    truths = [first, second, first[:3], second[:0]]
    net, images = bare_head(
        tmp_path / "head.cfg", logits, 1, record["anchors"][0], net="batch=4\nsubdivisions=2", loss="yolov5"
    )
    monkeypatch.setattr(net.ops, "subdivisions_at_once", lambda *_: 2)
    apart = [net.loss(images[at], truths[at])[0].cost for at in (slice(0, 2), slice(2, 4))]
    assert [heads[0].cost for heads in net.accumulate(images, truths)] == pytest.approx(apart)
    assert net.loss(images, truths)[0].cost != pytest.approx(sum(apart), rel=1e-4)


@devices
def test_saturated_logits_leave_the_loss_finite(tmp_path, device):
    logits = np.random.default_rng(0).choice([-200.0, 200.0], (1, 1, 4, 4, 7))
    net, images = bare_head(tmp_path / "head.cfg", logits, 1, [(1, 1)], device, loss="yolov5")
    (head,) = net.loss(images, [[(1, 0.3, 0.3, 0.25, 0.25), (0, 0.7, 0.6, 0.25, 0.5)]])
    assert np.isfinite(head.cost) and np.isfinite(head.delta).all()


def test_a_ratio_of_exactly_anchor_t_does_not_fit():
    def matches(w, **more):
        return len(build_targets([(0, 0, 0.5625, 0.5625, w, 0.125)], [[(1, 1)]], [(8, 8)], **more).tcls[0])

    assert [matches(4 / 8), matches(3.99 / 8), matches(0.25 / 8), matches(0)] == [0, 1, 0, 0]
    assert matches(4 / 8, anchor_t=4.1) == 1


def test_targets_keep_their_own_order_whatever_their_images():
    targets = [(image, 0, 0.5625, 0.5625, 0.125, 0.125) for image in (2, 0, 1)]
    assert build_targets(targets, [[(1, 1)]], [(8, 8)]).indices[0][0].tolist() == [2, 0, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"targets": [(0, 0.5, 0.5, 0.1, 0.1)]}, r"\(n, 6\)"),
        ({"targets": [(0, 0, 39, 29, 9, 14)]}, "fractions of the image"),
        ({"targets": [(0, 0, np.nan, 0.5, 0.1, 0.1)]}, "fractions of the image"),
        ({"anchors": [[1, 1, 2, 2]]}, "pairs of width and height"),
        ({"grids": [(8, 8), (4, 4)]}, "1 scales and grids has 2"),
        ({"grids": [8]}, "rows and columns"),
    ],
)
def test_build_targets_names_what_is_wrong(change, message):
    with pytest.raises(DataError, match=message):
        build_targets(**{"targets": [], "anchors": [[(1, 1)]], "grids": [(8, 8)]} | change)
