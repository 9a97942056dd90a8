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
