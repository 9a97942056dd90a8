import numpy as np
import pytest

from pydarknet.detection.find import undo_letterbox
from pydarknet.detection.nms import suppress


def iou(a, b):
    sides = np.minimum(a[:2] + a[2:] / 2, b[:2] + b[2:] / 2) - np.maximum(
        a[:2] - a[2:] / 2, b[:2] - b[2:] / 2
    )
    shared = sides.clip(0).prod()
    return shared / (a[2:].prod() + b[2:].prod() - shared)


@pytest.mark.parametrize("count", [0, 1, 60])
def test_survivors_are_those_of_a_greedy_pass_per_class(count):
    random = np.random.default_rng(count)
    boxes = random.uniform(0.3, 0.7, (count, 4)).astype(np.float32)
    scores = (random.random((count, 4)) * (random.random((count, 4)) < 0.5)).astype(np.float32)
    expected = []
    for row, k in sorted(zip(*scores.nonzero(), strict=True), key=lambda pair: -scores[pair]):
        if all(iou(boxes[row], boxes[kept]) <= 0.45 for kept, other in expected if other == k):
            expected.append((row, k))
    assert list(zip(*suppress(boxes, scores), strict=True)) == expected


def test_a_removed_box_removes_no_other():
    boxes = np.float32([[0.0, 0, 1, 1], [0.3, 0, 1, 1], [0.6, 0, 1, 1]])  # neighbours' IoU is .7 / 1.3
    assert suppress(boxes, np.float32([[0.9], [0.8], [0.7]]))[0].tolist() == [0, 2]


@pytest.mark.parametrize(
    ("image", "box"), [((200, 100), [0.25, 0.375, 0.5, 0.25]), ((50, 100), [0.375, 0.25, 0.25, 0.5])]
)
def test_the_top_left_quarter_of_a_letterboxed_image_comes_back(image, box):
    np.testing.assert_allclose(undo_letterbox(np.float32([box]), *image, 64, 64), [[0.25, 0.25, 0.5, 0.5]])


@pytest.mark.parametrize(("beta", "survivors"), [(None, 1), (1.0, 1), (0.6, 2)])
def test_beta_spares_a_box_whose_centre_is_far_enough(beta, survivors):
    boxes = np.float32([[0.0, 0, 1, 1], [0.3, 0, 1, 1]])  # IoU = .538, ρ = .09 / 2.69 = .033, ρ^.6 = .130
    assert len(suppress(boxes, np.float32([[0.9], [0.8]]), beta=beta)[0]) == survivors
