"""Complete IoU (Zheng and others, 2020), with its gradient.

    CIoU = IoU − ρ − αq
    ρ = (distance between the centres)² / (diagonal of the box that encloses both)²
    q = (4/π²)·(atan(wₜ/hₜ) − atan(w/h))²
    α = q / (1 − IoU + q), held constant in the gradient

Unlike IoU, it has a gradient even where the boxes do not touch.
"""

import math
from typing import NamedTuple

from pydarknet.jit import atan, scalar
from pydarknet.loss.boxes import Box, overlap

ASPECT_SCALE = 4 / math.pi**2


class Length(NamedTuple):
    """A length along one axis, and its derivatives by the first interval's centre and size."""

    value: float
    by_centre: float
    by_size: float


class Ciou(NamedTuple):
    """The value, and its derivatives by the predicted box."""

    value: float
    by_x: float
    by_y: float
    by_w: float
    by_h: float


@scalar
def is_less(a: float, b: float) -> float:
    """The derivative of min(a, b) by a. A tie is shared, as by automatic differentiation."""
    if a == b:
        return 0.5
    return 1.0 if a < b else 0.0


@scalar
def shared(centre: float, size: float, true_centre: float, true_size: float) -> Length:
    """The intersection of two intervals. An end of the first counts if it lies inside the second."""
    length = overlap(centre, size, true_centre, true_size)
    if length == 0:
        return Length(0.0, 0.0, 0.0)
    start = is_less(true_centre - true_size / 2, centre - size / 2)
    end = is_less(centre + size / 2, true_centre + true_size / 2)
    return Length(length, end - start, (end + start) / 2)


@scalar
def enclosing(centre: float, size: float, true_centre: float, true_size: float) -> Length:
    """The span of two intervals. An end of the first counts if it sticks out."""
    low, true_low = centre - size / 2, true_centre - true_size / 2
    high, true_high = centre + size / 2, true_centre + true_size / 2
    start, end = is_less(low, true_low), is_less(true_high, high)
    return Length(max(high, true_high) - min(low, true_low), end - start, (end + start) / 2)


@scalar
def complete_iou(box: Box, truth: Box, eps: float) -> Ciou:
    """Both boxes must be in one unit. `eps` keeps every divisor above 0."""
    # IoU = I / U, where U = w·h + wₜ·hₜ − I. So dIoU = ((1 + IoU)·dI − IoU·d(w·h)) / U.
    across, down = shared(box.x, box.w, truth.x, truth.w), shared(box.y, box.h, truth.y, truth.h)
    union = box.w * box.h + truth.w * truth.h - across.value * down.value + eps
    iou = across.value * down.value / union
    by_across, by_down = (1 + iou) * down.value / union, (1 + iou) * across.value / union
    by_x, by_w = by_across * across.by_centre, by_across * across.by_size - iou * box.h / union
    by_y, by_h = by_down * down.by_centre, by_down * down.by_size - iou * box.w / union

    # ρ = D / C, both being squares. So dρ = (dD − ρ·dC) / C.
    wide, tall = enclosing(box.x, box.w, truth.x, truth.w), enclosing(box.y, box.h, truth.y, truth.h)
    diagonal = wide.value**2 + tall.value**2 + eps
    rho = ((box.x - truth.x) ** 2 + (box.y - truth.y) ** 2) / diagonal
    by_x -= 2 * (box.x - truth.x - rho * wide.value * wide.by_centre) / diagonal
    by_y -= 2 * (box.y - truth.y - rho * tall.value * tall.by_centre) / diagonal
    by_w += 2 * rho * wide.value * wide.by_size / diagonal
    by_h += 2 * rho * tall.value * tall.by_size / diagonal

    # d atan(w/h) = (h·dw − w·dh) / (w² + h²).
    h = box.h + eps
    angle = atan(truth.w / (truth.h + eps)) - atan(box.w / h)
    q = ASPECT_SCALE * angle**2
    alpha = q / (max(1 - iou, 0.0) + q + eps)
    by_aspect = alpha * 2 * ASPECT_SCALE * angle / (box.w**2 + h**2)
    return Ciou(iou - rho - alpha * q, by_x, by_y, by_w + by_aspect * h, by_h - by_aspect * box.w)
