import numpy as np
import pytest
from heads import bare_head, by_slot

from pydarknet.study.explain import explain

TRUTHS = np.float32([(0, 0.3, 0.6, 0.3, 0.2), (1, 0.35, 0.7, 0.25, 0.2), (6, 0.8, 0.2, 0.4, 0.5)])
LOGITS = np.random.default_rng(0).normal(0, 0.3, (1, 2, 4, 4, 5 + 8))


def explained(tmp_path, logits, **options):
    net, images = bare_head(tmp_path / "head.cfg", logits, 8, [(8, 8), (12, 14)], **options)
    data = explain(net, images[0], TRUTHS, list("abcdefgh"), training=False, anchor_t=4)
    return data["heads"][0], by_slot(net.loss(images, [TRUTHS])[0].delta, 2)


@pytest.mark.parametrize(
    "entries", [[0, 1], [2, 3], [4], slice(5, None)], ids=["xy", "wh", "object", "class"]
)
def test_yolov3s_deltas_are_the_negative_gradient_of_the_function_shown(tmp_path, entries):
    options = {"ignore_thresh": 0.2, "truth_thresh": 0.35}
    head, delta = explained(tmp_path, LOGITS, **options)
    assert len({slot["role"] for slot in head["slots"]}) == 4
    step = np.zeros_like(LOGITS)
    step[..., entries] = np.random.default_rng(1).normal(0, 1e-3, step[..., entries].shape)
    above, below = (
        sum(part["descended"] for part in explained(tmp_path, logits, **options)[0]["parts"].values())
        for logits in (LOGITS + step, LOGITS - step)
    )
    assert (above - below) / 2 == pytest.approx(-(delta * step).sum(), rel=1e-3)


def test_yolov5s_box_targets_are_the_outputs_that_give_the_truth(tmp_path):
    head, _ = explained(tmp_path, LOGITS, loss="yolov5")
    x, y, w, h = head["slots"][(1 * 4 + 0) * 4 + 3]["target"][:4]  # anchor 1, row 0, column 3
    box = (3 + 2 * x - 0.5) / 4, (0 + 2 * y - 0.5) / 4, (2 * w) ** 2 * 12 / 32, (2 * h) ** 2 * 14 / 32
    assert box == pytest.approx(TRUTHS[2, 1:], rel=1e-5)


def test_only_classes_with_no_delta_are_left_out(tmp_path):
    head, delta = explained(tmp_path, LOGITS)
    assert {len(slot["entries"]) for slot in head["slots"]} == {5 + 3, 5 + 8}
    listed = sum(value**2 for slot in head["slots"] for value in slot["delta"])
    assert listed == pytest.approx((delta**2).sum(), rel=1e-5)


FORK_OPTIONS = {
    "mse": {"iou_thresh": 0.3, "scale_x_y": 1.2, "obj_normalizer": 2, "truth_thresh": 0.4},
    "classes": {"label_smooth_eps": 0.1, "counters_per_class": "1,2,3,4,5,6,7,8", "cls_normalizer": 0.5},
    "new_coords": {"new_coords": 1, "scale_x_y": 2},
}


def slope_shown(tmp_path, logits, step, **options):
    above, below = (
        sum(part["descended"] for part in explained(tmp_path, moved, **options)[0]["parts"].values())
        for moved in (logits + step, logits - step)
    )
    return (above - below) / 2


@pytest.mark.parametrize("name", FORK_OPTIONS)
def test_the_forks_deltas_without_an_iou_loss_are_the_negative_gradient_of_the_function_shown(tmp_path, name):
    options, step = FORK_OPTIONS[name], np.random.default_rng(1).normal(0, 1e-3, LOGITS.shape)
    logits = 1 / (1 + np.exp(-LOGITS)) if "new_coords" in options else LOGITS
    delta = explained(tmp_path, logits, **options)[1]
    assert slope_shown(tmp_path, logits, step, **options) == pytest.approx(-(delta * step).sum(), rel=2e-3)


@pytest.mark.parametrize(
    "options", [{"softmax": 1}, {"softmax": 0}, {"softmax": 1, "net": "flip=1"}], ids=str
)
def test_what_region_sends_back_is_the_negative_gradient_of_the_function_shown(tmp_path, options):
    """`flip` selects the fork, whose delta has σ′ in it already."""
    options = options | {"kind": "region", "bias_match": 1, "object_scale": 5, "class_scale": 2}
    step, delta = (
        np.random.default_rng(1).normal(0, 1e-3, LOGITS.shape),
        explained(tmp_path, LOGITS, **options)[1],
    )
    if "net" not in options:
        squashed = 1 / (1 + np.exp(-LOGITS[..., [0, 1, 4]]))
        delta[..., [0, 1, 4]] *= squashed * (1 - squashed)
    assert slope_shown(tmp_path, LOGITS, step, **options) == pytest.approx(-(delta * step).sum(), rel=2e-3)


@pytest.mark.parametrize("iou_loss", ["mse", "giou", "ciou"])
@pytest.mark.parametrize(
    "more", [{}, {"objectness_smooth": 1, "focal_loss": 1}, {"show_details": 0}], ids=str
)
def test_the_parts_of_the_forks_cost_add_up(tmp_path, iou_loss, more):
    head, _ = explained(tmp_path, LOGITS, iou_loss=iou_loss, iou_thresh=0.2, obj_normalizer=0.4, **more)
    assert sum(part["cost"] for part in head["parts"].values()) == pytest.approx(head["cost"], rel=1e-5)


@pytest.mark.parametrize("options", [{"loss": "yolov5"}, {"loss": "yolov5-darknet", "scale_x_y": 2}], ids=str)
def test_yolov5s_box_deltas_are_the_negative_gradient_in_either_decoding(tmp_path, options):
    """Objectness is left out, since its target is the CIoU; and w and h move together, so that α stays."""
    options, step = options | {"obj_gain": 0}, np.random.default_rng(1).normal(0, 1e-3, LOGITS.shape)
    logits = LOGITS.copy()
    logits[..., 3], step[..., 3] = logits[..., 2], step[..., 2]
    delta = explained(tmp_path, logits, **options)[1]
    assert slope_shown(tmp_path, logits, step, **options) == pytest.approx(-(delta * step).sum(), rel=2e-2)
