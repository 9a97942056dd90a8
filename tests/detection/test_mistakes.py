"""The kinds of error, and the report's sums of them."""

import numpy as np
import pytest

from pydarknet.detection.evaluate import match_detections
from pydarknet.detection.find import Detections
from pydarknet.detection.mistakes import Kind, judge


def found(rows):
    """From rows of score, class, x, y, w, h."""
    rows = np.array(rows, np.float32)
    return Detections(rows[:, 2:], rows[:, 1].astype(int), rows[:, 0], 100, 100)


def test_each_kind_of_error_is_told_apart():
    truths = np.array([[0, x, 0.5, 0.1, 0.1] for x in (0.1, 0.3, 0.5, 0.7, 0.9)], np.float32)
    detections = [
        (Kind.CORRECT, [0.9, 0, 0.1, 0.5, 0.1, 0.1]),
        (Kind.DUPLICATE, [0.8, 0, 0.11, 0.5, 0.1, 0.1]),
        (Kind.DUPLICATE, [0.7, 0, 0.1, 0.5, 0.05, 0.05]),  # a part of the object
        (Kind.BACKGROUND, [0.6, 0, 0.1, 0.56, 0.1, 0.1]),  # its neighbour
        (Kind.WRONG_CLASS, [0.5, 1, 0.3, 0.5, 0.1, 0.1]),
        (Kind.LOOSE_BOX, [0.4, 0, 0.5, 0.56, 0.1, 0.1]),
        (None, [0.1, 0, 0.7, 0.5, 0.1, 0.1]),
    ]
    judged = judge(found([row for _, row in detections]), truths, 0.25, 0.5)
    assert judged.detections["kind"].tolist() == [kind for kind, _ in detections[:-1]]
    missed = [Kind.WRONG_CLASS, Kind.LOOSE_BOX, Kind.LOW_SCORE, Kind.UNDETECTED]
    assert judged.truths["kind"].tolist() == [Kind.CORRECT, *missed]
    assert judged.truths["other_class"].tolist() == [0, 1, -1, -1, -1]


@pytest.mark.parametrize("count", [0, 1, 30])
def test_the_correct_detections_are_those_of_map(count):
    random = np.random.default_rng(count)

    def boxes(n):
        return np.column_stack([random.integers(0, 2, n), random.uniform(0.2, 0.5, (n, 4))])

    detections = found(np.column_stack([np.linspace(1, 0, 200), boxes(200)]))
    truths, difficult = boxes(count), boxes(2)
    matches = match_detections(detections, truths, 0.5, difficult)
    hits = matches["iou"][matches["score"] > 0.25] > 0
    judged = judge(detections, truths, 0.25, 0.5, difficult)
    assert (judged.detections["kind"] == Kind.CORRECT).tolist() == hits.tolist()
    assert (judged.truths["kind"] == Kind.CORRECT).sum() == hits.sum()
