"""Why each false positive is false, and why each missed truth was missed.

Which detections are correct is decided as for mAP. The kinds of error follow TIDE (Bolya et al., 2020),
except that a box which only touches a truth that was found counts as background: in a crowd, that is
a neighbour.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from pydarknet.detection.evaluate import best_overlaps
from pydarknet.detection.find import Detections

LOOSE_IOU = 0.1  # a box that overlaps a truth by less was not aimed at it
INSIDE = 0.7  # the share of the smaller of two boxes that lies in the larger, if they show one object


class Kind(IntEnum):
    CORRECT = 0
    WRONG_CLASS = 1
    LOOSE_BOX = 2
    DUPLICATE = 3  # detections only
    BACKGROUND = 4  # detections only
    LOW_SCORE = 5  # truths only
    UNDETECTED = 6  # truths only


# A detection or a truth. A truth and the detection that found it, or took it for another class, have
# each other's class as `other_class`, and the same score. All other boxes have −1 there.
JUDGED = np.dtype(
    [
        ("image", np.int32),
        ("class_id", np.int32),
        ("box", np.float32, 4),
        ("score", np.float32),
        ("kind", np.int8),
        ("other_class", np.int32),
    ]
)


class Judged(NamedTuple):
    detections: np.ndarray
    truths: np.ndarray


def judge(
    found: Detections | None,
    truths: np.ndarray,
    thresh: float,
    iou_thresh: float,
    difficult: np.ndarray | None = None,
) -> Judged:
    """One image's detections above `thresh`, and its truths. `found` is None for an unreadable image."""
    if found is None or not len(found.scores):
        return Judged(np.empty(0, JUDGED), _records(truths, Kind.UNDETECTED))
    rows = np.column_stack([found.classes, found.boxes])
    picks = best_overlaps(rows, truths, iou_thresh)[0]
    kept = found.scores > thresh
    labels = _records(truths, Kind.UNDETECTED)
    labels["kind"][picks[~kept & (picks >= 0)]] = Kind.LOW_SCORE
    if difficult is not None:
        kept &= (picks >= 0) | (best_overlaps(rows, difficult, iou_thresh)[0] < 0)
    rows, picks = rows[kept], picks[kept]
    detections = _records(rows, Kind.BACKGROUND)
    detections["score"] = found.scores[kept]
    if not len(truths):
        return Judged(detections, labels)
    kinds = detections["kind"]

    def pair(targets: np.ndarray, kind: Kind) -> None:
        """Give each truth to the most confident detection that has it as its target."""
        truth, first = np.unique(targets, return_index=True)
        truth, first = truth[truth >= 0], first[truth >= 0]
        kinds[first] = labels["kind"][truth] = kind
        labels["score"][truth] = detections["score"][first]
        labels["other_class"][truth] = detections["class_id"][first]
        detections["other_class"][first] = labels["class_id"][truth]

    kinds[picks >= 0] = Kind.DUPLICATE
    pair(picks, Kind.CORRECT)

    any_class = (0, 1, 1, 1, 1)
    others = best_overlaps(rows * any_class, truths * any_class, iou_thresh)[0]
    confused = (picks < 0) & (others >= 0)
    kinds[confused] = Kind.WRONG_CLASS
    pair(np.where(confused & (labels["kind"][others] != Kind.CORRECT), others, -1), Kind.WRONG_CLASS)

    nearest, ious = best_overlaps(rows, truths, LOOSE_IOU)
    near = (kinds == Kind.BACKGROUND) & (nearest >= 0)
    was_found = labels["kind"][nearest] == Kind.CORRECT
    kinds[near & was_found & _nested(rows, truths[nearest], ious)] = Kind.DUPLICATE
    kinds[near & ~was_found] = Kind.LOOSE_BOX
    labels["kind"][nearest[near & (labels["other_class"][nearest] < 0)]] = Kind.LOOSE_BOX
    return Judged(detections, labels)


def _records(rows: np.ndarray, kind: Kind) -> np.ndarray:
    records = np.zeros(len(rows), JUDGED)
    records["class_id"], records["box"] = rows[:, 0], rows[:, 1:]
    records["kind"], records["other_class"] = kind, -1
    return records


def _nested(rows: np.ndarray, others: np.ndarray, ious: np.ndarray) -> np.ndarray:
    """For each pair of boxes, whether one lies mostly inside the other."""
    area, other_area = rows[:, 3] * rows[:, 4], others[:, 3] * others[:, 4]
    intersection = ious * (area + other_area) / (1 + ious)
    return intersection > INSIDE * np.minimum(area, other_area)
