"""Anchors that fit a data set: k-means on the boxes' shapes, with 1 − IoU as the distance (YOLOv2's way)."""

import numpy as np

from pydarknet.errors import DataError

SAMPLE = 30_000  # boxes that are clustered; more do not move the anchors
STARTS = 5
MOST_ROUNDS = 100


def find_anchors(sizes: np.ndarray, count: int, seed: int = 0) -> np.ndarray:
    """For (n, 2) widths and heights, (count, 2) anchors, smallest first: the best of several starts."""
    if len(sizes) == 0:
        raise DataError("no training image has a box, so there is nothing to fit anchors to")
    random = np.random.default_rng(seed)
    sample = random.choice(sizes, SAMPLE, replace=False) if len(sizes) > SAMPLE else sizes
    tries = [_settle(sample, _spread_out(sample, count, random)) for _ in range(STARTS)]
    anchors = max(tries, key=lambda anchors: average_iou(sample, anchors))
    return anchors[np.argsort(anchors.prod(axis=1), kind="stable")]


def average_iou(sizes: np.ndarray, anchors: np.ndarray) -> float:
    """The mean of each box's IoU with its best anchor."""
    return float(_shape_ious(sizes, anchors).max(axis=0).mean(dtype=np.float64))


def anchors_text(anchors: np.ndarray, in_cells: bool) -> str:
    """As a cfg has them: whole pixels, or fractions of a [region] layer's cells."""
    pairs = (f"{w:.4f},{h:.4f}" if in_cells else f"{max(w, 1):.0f},{max(h, 1):.0f}" for w, h in anchors)
    return ", ".join(pairs)


def _shape_ious(sizes: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """(anchors, boxes): their IoU when they share a centre."""
    (w, h), (anchor_w, anchor_h) = np.ascontiguousarray(sizes.T), anchors.T[:, :, None]
    shared = np.minimum(w, anchor_w) * np.minimum(h, anchor_h)
    return shared / (w * h + anchor_w * anchor_h - shared)


def _spread_out(sizes: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """k-means++: a box is the likelier to be picked next, the further it is from those picked so far."""
    picked, distances = [], np.ones(len(sizes))
    for _ in range(count):
        odds = distances**2 + 1e-12  # all are 0 once every distinct shape has been picked
        picked.append(random.choice(sizes, p=odds / odds.sum()))
        distances = np.minimum(distances, 1 - _shape_ious(sizes, picked[-1][None])[0])
    return np.array(picked)


def _settle(sizes: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """Move each anchor to the geometric mean of its boxes, since IoU depends on ratios alone."""
    logs, owners = np.log(sizes.T, dtype=np.float64), np.full(len(sizes), -1)
    for _ in range(MOST_ROUNDS):
        before, owners = owners, _shape_ious(sizes, anchors).argmax(axis=0)
        if np.array_equal(before, owners):
            break
        counts = np.bincount(owners, minlength=len(anchors))
        sums = np.stack([np.bincount(owners, side, len(anchors)) for side in logs], axis=1)
        anchors[counts > 0] = np.exp(sums[counts > 0] / counts[counts > 0, None])
    return anchors
