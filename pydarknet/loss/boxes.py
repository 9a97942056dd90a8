"""Boxes, their overlap, and the labelled boxes ("truths") of a batch."""

from typing import NamedTuple

from pydarknet.jit import Floats, Ints, scalar


class Box(NamedTuple):
    """Centre and size, as fractions of the image."""

    x: float
    y: float
    w: float
    h: float


@scalar
def overlap(centre_a: float, size_a: float, centre_b: float, size_b: float) -> float:
    """The length that two intervals share."""
    start = max(centre_a - size_a / 2, centre_b - size_b / 2)
    end = min(centre_a + size_a / 2, centre_b + size_b / 2)
    return max(end - start, 0.0)


@scalar
def box_iou(a: Box, b: Box) -> float:
    """Intersection over union."""
    intersection = overlap(a.x, a.w, b.x, b.w) * overlap(a.y, a.h, b.y, b.h)
    return intersection / (a.w * a.h + b.w * b.h - intersection)


class Truths(NamedTuple):
    """C ends an image's truths at the first x of 0. We count them."""

    rows: Floats  # (image, capacity, 5): class, x, y, w, h
    counts: Ints  # (image,)
    capacity: int


@scalar
def truth_class(truths: Truths, b: int, t: int) -> int:
    """The class of truth t of image b."""
    return int(truths.rows[(b * truths.capacity + t) * 5])


@scalar
def truth_box(truths: Truths, b: int, t: int) -> Box:
    """The box of truth t of image b."""
    row = (b * truths.capacity + t) * 5
    return Box(truths.rows[row + 1], truths.rows[row + 2], truths.rows[row + 3], truths.rows[row + 4])


@scalar
def best_truth(box: Box, truths: Truths, b: int) -> tuple[float, int]:
    """The greatest IoU of a box with any truth of image b, and which truth that is."""
    best_iou, best_t = 0.0, 0
    for t in range(truths.counts[b]):
        iou = box_iou(box, truth_box(truths, b, t))
        if iou > best_iou:
            best_iou, best_t = iou, t
    return best_iou, best_t
