"""The fork's relatives of IoU, and its gradient of each (`box.c`).

With I the intersection, U the union, and the hull the smallest box around both:

    GIoU = IoU − (hull − U) / hull
    DIoU = IoU − ρ                    ρ = (distance of the centres / diagonal of the hull)²
    CIoU = IoU − ρ − αq               q = (4/π²)(atan(w′/h′) − atan(w/h))², α = q / (1 − IoU + q)

`box_gradient` is the fork's `dx_box_iou`, which was derived by hand and is *not* the gradient of these.
People's learning rates and normalizers are tuned to it, so its errors are kept, and marked ‡ below.
"""

from typing import NamedTuple

from pydarknet.jit import atan, scalar, scalar_out_of_line
from pydarknet.loss.boxes import Box, box_iou
from pydarknet.loss.ciou import ASPECT_SCALE, complete_iou

IOU, GIOU, DIOU, CIOU = range(4)


class Axis(NamedTuple):
    """A predicted box against a truth, along x or along y."""

    size: float  # of the prediction
    offset: float  # from its centre to the truth's
    shared: float  # the length that both cover; negative where there is a gap
    hull: float
    low: float  # by how much the prediction sticks out at each end; negative where it falls short
    high: float


@scalar
def axis(centre: float, size: float, true_centre: float, true_size: float) -> Axis:
    start, end = centre - size / 2, centre + size / 2
    true_start, true_end = true_centre - true_size / 2, true_centre + true_size / 2
    shared = min(end, true_end) - max(start, true_start)
    hull = max(end, true_end) - min(start, true_start)
    return Axis(size, true_centre - centre, shared, hull, true_start - start, end - true_end)


@scalar
def distance_share(a: Box, b: Box) -> float:
    """ρ"""
    x, y = axis(a.x, a.w, b.x, b.w), axis(a.y, a.h, b.y, b.h)
    return (x.offset**2 + y.offset**2) / (x.hull**2 + y.hull**2)


@scalar_out_of_line
def overlap_of(kind: int, box: Box, truth: Box) -> float:
    """IoU, GIoU, DIoU or CIoU."""
    iou = box_iou(box, truth)
    if kind == GIOU:
        hull = axis(box.x, box.w, truth.x, truth.w).hull * axis(box.y, box.h, truth.y, truth.h).hull
        union = (box.w * box.h + truth.w * truth.h) / (1 + iou)
        return iou - (hull - union) / hull
    if kind == DIOU:
        return iou - distance_share(box, truth)
    if kind == CIOU:
        return complete_iou(box, truth, 1e-12).value
    return iou


@scalar
def _area_derivative(
    kind: int, along: Axis, across: Axis, true_area: float, low: float, high: float
) -> float:
    """The derivative of IoU or GIoU, as the prediction's two ends go outwards at the speeds low and high."""
    shared = along.shared * across.shared  # ‡ not clamped: boxes that are apart "share" an area too
    union = along.size * across.size + true_area - shared
    d_shared = across.shared * ((low if along.low < 0 else 0.0) + (high if along.high < 0 else 0.0))
    d_union = across.size * (low + high) - d_shared

    derivative = 0.0
    if union > 0 and (kind == IOU or min(along.shared, across.shared) > 0):
        derivative = (union * d_shared - shared * d_union) / union**2
    if kind == GIOU:
        hull = along.hull * across.hull
        derivative += (hull * d_union - union * across.hull * _hull_derivative(along, low, high)) / hull**2
    return derivative


@scalar
def _hull_derivative(along: Axis, low: float, high: float) -> float:
    return (low if along.low > 0 else 0.0) + (high if along.high > 0 else 0.0)


@scalar_out_of_line
def _gradient_along(kind: int, along: Axis, across: Axis, true_area: float) -> tuple[float, float]:
    """The gradient by the centre, and by the size."""
    move = _area_derivative(kind, along, across, true_area, -1.0, 1.0)
    grow = _area_derivative(
        kind, along, across, true_area, 1.0, 1.0
    )  # ‡ twice the derivative: each end moves by ½
    if kind in (DIOU, CIOU):
        diagonal = along.hull**2 + across.hull**2
        by_hull = 2 * along.hull * (along.offset**2 + across.offset**2) / diagonal**2
        move += 2 * along.offset / diagonal - by_hull * _hull_derivative(along, -1.0, 1.0)  # ‡ should be +
        grow += by_hull * _hull_derivative(along, 0.5, 0.5)
    return move, grow


@scalar
def box_gradient(kind: int, box: Box, truth: Box) -> Box:
    """How the fork would change x, y, w and h to raise this kind of overlap."""
    x, y = axis(box.x, box.w, truth.x, truth.w), axis(box.y, box.h, truth.y, truth.h)
    dx, dw = _gradient_along(kind, x, y, truth.w * truth.h)
    dy, dh = _gradient_along(kind, y, x, truth.w * truth.h)
    if kind == CIOU:
        gap, shared = atan(truth.w / truth.h) - atan(box.w / box.h), x.shared * y.shared
        iou = shared / (box.w * box.h + truth.w * truth.h - shared)
        q = ASPECT_SCALE * gap**2
        by_aspect = q / (1 - iou + q + 1e-6) * 2 * ASPECT_SCALE * gap  # ‡ lacks 1 / (w² + h²)
        dw += by_aspect * box.h
        dh -= by_aspect * box.w
    return Box(dx, dy, dw, dh)
