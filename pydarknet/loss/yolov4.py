"""The [yolo] loss of the AlexeyAB fork, which trained YOLOv4 and v7: its `process_batch`.

Read `yolo.py` first. The steps are the same, and this file has only what the fork changed:

    the box     may reach past its cell (scale_x_y), and may be trained on an IoU (see `overlaps.py`)
    ignoring    needs some class output above ¼ as well
    assigning   gives a truth to every anchor whose shape is close enough (iou_thresh)
    sharing     sums the box deltas of a slot's truths, where the original lets the last one win

Even with no option set it is not the original: `iou_normalizer` scales every box delta by ¾.
"""

import math
from typing import NamedTuple

from pydarknet.activations import logistic
from pydarknet.jit import Floats, exp, log, prange, scalar, scalar_out_of_line, sqrt
from pydarknet.loss import yolo
from pydarknet.loss.boxes import Box, Truths, best_truth, truth_box, truth_class
from pydarknet.loss.overlaps import GIOU, IOU, box_gradient, overlap_of
from pydarknet.loss.record import (
    BOX_LOSS,
    COST,
    record_added_target,
    record_factor,
    record_target,
    record_term,
)
from pydarknet.loss.report import BACKGROUND, IGNORED, MATCH_FIELDS, PROMOTED, Report
from pydarknet.loss.yolo import FIRST_CLASS, OBJECTNESS, H, W, X, Y, YoloLayer, entry_index, set_delta

MSE = -1  # `iou_loss` is this, or a kind of overlap
CONFIDENT = 0.25  # a slot is ignored only if some class output is above this


class Options(NamedTuple):
    """The keys of the cfg. Those that are `int` are flags, but for the two kinds."""

    scale_x_y: float
    new_coords: int
    iou_loss: int
    iou_thresh: float
    iou_thresh_kind: int
    iou_normalizer: float
    obj_normalizer: float
    cls_normalizer: float
    max_delta: float
    objectness_smooth: int
    label_smooth_eps: float
    focal_loss: int
    show_details: int
    multipliers: Floats  # from counters_per_class: how many times rarer each class is than the commonest


@scalar
def activate_plane(plane: int, l: YoloLayer, o: Options, logits: Floats) -> None:
    """With new_coords the convolution above is logistic, and has squashed every entry already."""
    entry = plane % (5 + l.classes)
    for index in prange(plane * l.w * l.h, (plane + 1) * l.w * l.h):
        value = logits[index] if o.new_coords != 0 or entry in (W, H) else logistic(logits[index])
        l.output[index] = o.scale_x_y * value - (o.scale_x_y - 1) / 2 if entry in (X, Y) else value


@scalar
def get_yolo_box(l: YoloLayer, o: Options, b: int, location: int) -> Box:
    """With new_coords a side is (2·output)² anchors, so it ends at 4."""
    box = yolo.get_yolo_box(l, b, location)
    if o.new_coords == 0:
        return box
    anchor, _, _ = yolo.split_location(l, location)
    w = 4 * l.output[entry_index(l, b, location, W)] ** 2 * l.biases[2 * anchor] / l.net_w
    h = 4 * l.output[entry_index(l, b, location, H)] ** 2 * l.biases[2 * anchor + 1] / l.net_h
    return Box(box.x, box.y, w, h)


@scalar
def box_targets(l: YoloLayer, o: Options, location: int, truth: Box) -> Box:
    """The outputs that would predict the truth exactly."""
    anchor, row, column = yolo.split_location(l, location)
    w, h = truth.w * l.net_w / l.biases[2 * anchor], truth.h * l.net_h / l.biases[2 * anchor + 1]
    if o.new_coords != 0:
        return Box(truth.x * l.w - column, truth.y * l.h - row, sqrt(w) / 2, sqrt(h) / 2)
    return Box(truth.x * l.w - column, truth.y * l.h - row, log(w), log(h))


@scalar
def limit(delta: float, most: float) -> float:
    """A box so large that it overflows has no finite gradient, and is left alone."""
    return max(min(delta, most), -most) if abs(delta) < math.inf else 0.0


@scalar
def delta_box(l: YoloLayer, o: Options, b: int, location: int, truth: Box, weight: float) -> None:
    """Add to the box's deltas. Of the chain rule from box to output, an IoU's gradient gets only eᵗ."""
    index, stride = entry_index(l, b, location, 0), l.w * l.h
    targets, entry = box_targets(l, o, location, truth), index
    scale = weight * (2 - truth.w * truth.h) if o.iou_loss == MSE else 0.0
    for target in (targets.x, targets.y, targets.w, targets.h):
        if o.iou_loss == MSE:
            l.delta[entry] += scale * (target - l.output[entry])
        record_added_target(l.record, entry, target, scale)
        entry += stride
    if o.iou_loss == MSE:
        return

    box = get_yolo_box(l, o, b, location)
    gradient = box_gradient(o.iou_loss, box, truth)
    w_chain = 1.0 if o.new_coords != 0 else exp(l.output[index + W * stride])
    h_chain = 1.0 if o.new_coords != 0 else exp(l.output[index + H * stride])
    l.delta[index + X * stride] += limit(weight * gradient.x, o.max_delta)
    l.delta[index + Y * stride] += limit(weight * gradient.y, o.max_delta)
    l.delta[index + W * stride] += limit(weight * gradient.w * w_chain, o.max_delta)
    l.delta[index + H * stride] += limit(weight * gradient.h * h_chain, o.max_delta)
    record_term(l.record, index, BOX_LOSS, weight * (1 - overlap_of(o.iou_loss, box, truth)))


@scalar
def delta_class(l: YoloLayer, o: Options, b: int, location: int, true_class: int) -> None:
    """Focal loss replaces smoothing and the multipliers, but only for a slot's first truth."""
    first, stride = entry_index(l, b, location, FIRST_CLASS), l.w * l.h
    own, floor = first + true_class * stride, o.label_smooth_eps / 2
    if yolo.is_taken(l, b, location):
        set_delta(l, own, 1 - floor, o.multipliers[true_class])
    elif o.focal_loss != 0:
        p = l.output[own] + 1e-15
        focus = (1 - p) * (1 - p - 2 * p * log(p)) / 2
        for index in range(first, first + l.classes * stride, stride):
            set_delta(l, index, 1.0 if index == own else 0.0, focus)
    else:
        for index in range(first, first + l.classes * stride, stride):
            set_delta(l, index, floor, 1)
        l.delta[own] = (1 - floor - l.output[own]) * o.multipliers[true_class] * o.cls_normalizer
        record_target(l.record, own, 1 - floor, o.multipliers[true_class] * o.cls_normalizer)


@scalar_out_of_line
def train_slot(l: YoloLayer, o: Options, b: int, location: int, truths: Truths, t: int) -> None:
    """The box and the classes. The caller sets objectness."""
    true_class = truth_class(truths, b, t)
    delta_box(l, o, b, location, truth_box(truths, b, t), o.iou_normalizer * o.multipliers[true_class])
    delta_class(l, o, b, location, true_class)


@scalar
def names_a_class(l: YoloLayer, b: int, location: int) -> bool:
    for k in range(l.classes):
        if l.output[entry_index(l, b, location, FIRST_CLASS + k)] > CONFIDENT:
            return True
    return False


@scalar
def judge_slot(l: YoloLayer, o: Options, b: int, location: int, truths: Truths) -> int:
    """As the original's, but objectness_smooth turns "leave alone" and "1" into targets of IoU and IoU²."""
    best_iou, best_t = best_truth(get_yolo_box(l, o, b, location), truths, b)
    index = entry_index(l, b, location, OBJECTNESS)
    if best_iou > l.truth_thresh:
        target = best_iou**2 if o.objectness_smooth != 0 else 1.0
        set_delta(l, index, target, o.obj_normalizer)
        train_slot(l, o, b, location, truths, best_t)
        if o.objectness_smooth != 0:
            true_class = truth_class(truths, b, best_t)
            set_delta(
                l, entry_index(l, b, location, FIRST_CLASS + true_class), target, o.multipliers[true_class]
            )
        return PROMOTED
    if best_iou > l.ignore_thresh and names_a_class(l, b, location):
        if o.objectness_smooth != 0:
            set_delta(l, index, best_iou, o.obj_normalizer)
        return IGNORED
    set_delta(l, index, 0, o.obj_normalizer)
    return BACKGROUND


@scalar
def suits(l: YoloLayer, o: Options, anchor: int, truth: Box) -> bool:
    """Whether an anchor's shape is within iou_thresh of the truth's."""
    shape = Box(0.0, 0.0, l.biases[2 * anchor] / l.net_w, l.biases[2 * anchor + 1] / l.net_h)
    centred = Box(0.0, 0.0, float(truth.w), float(truth.h))
    return o.iou_thresh < 1 and overlap_of(o.iou_thresh_kind, shape, centred) > o.iou_thresh


@scalar
def assign_truth(l: YoloLayer, o: Options, b: int, truths: Truths, t: int, report: Report) -> None:
    """Give truth t to its best anchor, and to every other that suits it.

    With objectness_smooth the fork keeps the objectness delta that `judge_slot` wrote, unless that
    is exactly 0. So a responsible slot is pushed *down* until its box overlaps by ignore_thresh.
    """
    truth, true_class = truth_box(truths, b, t), truth_class(truths, b, t)
    best = yolo.best_anchor(l, truth)
    for n in range(l.n):
        if l.mask[n] == best or suits(l, o, l.mask[n], truth):
            location = yolo.slot_under(l, truth, n)
            index = entry_index(l, b, location, OBJECTNESS)
            train_slot(l, o, b, location, truths, t)
            if o.objectness_smooth == 0 or l.delta[index] == 0:
                set_delta(l, index, 1, o.multipliers[true_class] * o.obj_normalizer)
            yolo.log_responsible(report, l, b, location, get_yolo_box(l, o, b, location), truths, t)


@scalar
def average_box(l: YoloLayer, b: int, location: int) -> None:
    """Divide a slot's summed box deltas by the number of its classes whose delta is positive."""
    first, stride = entry_index(l, b, location, 0), l.w * l.h
    size = 0.0
    for entry in range(OBJECTNESS):
        size += abs(l.delta[first + entry * stride])
    if size == 0 or l.delta[first + OBJECTNESS * stride] == 0:
        return
    positive = 0
    for k in range(l.classes):
        positive += int(l.delta[first + (FIRST_CLASS + k) * stride] > 0)
    for entry in range(OBJECTNESS if positive > 1 else 0):
        l.delta[first + entry * stride] /= positive
        record_factor(l.record, first + entry * stride, 1 / positive)


@scalar
def forward_yolov4_layer(b: int, l: YoloLayer, o: Options, truths: Truths, report: Report) -> None:
    """Write delta for image b."""
    yolo.begin_report(report, l, b)
    slots = l.n * l.h * l.w
    for index in prange(entry_index(l, b, 0, 0), entry_index(l, b + 1, 0, 0)):
        l.delta[index] = 0

    for location in prange(slots):
        report.roles[b * slots + location] = judge_slot(l, o, b, location, truths)
    for t in range(truths.counts[b]):
        assign_truth(l, o, b, truths, t, report)
    for location in prange(slots if o.iou_thresh < 1 else 0):
        average_box(l, b, location)


@scalar
def write_cost(b: int, l: YoloLayer, o: Options, subdivision: int, truths: Truths, report: Report) -> None:
    """Image b's share of the cost that the log shows, once its whole subdivision has been assigned.

    With an IoU loss that cost is iou_normalizer × the subdivision's mean of 1 − IoU (GIoU for
    giou), plus obj_normalizer × Σ delta² without the boxes. Otherwise it is Σ delta².
    """
    by_iou = o.iou_loss != MSE and o.show_details != 0
    cost = 0.0
    for n in range(l.n):
        first = entry_index(l, b, n * l.h * l.w, OBJECTNESS if by_iou else X)
        end = entry_index(l, b, (n + 1) * l.h * l.w, X)
        squares = yolo.sum_squared_deltas(l, first, end, o.obj_normalizer if by_iou else 1.0)
        cost += squares
    if by_iou:
        count = 0
        for image in range(b - b % subdivision, b - b % subdivision + subdivision):
            count += report.match_counts[image]
        for m in range(report.match_counts[b]):
            row = (b * report.capacity + m) * MATCH_FIELDS
            t, location = int(report.matches[row]), int(report.matches[row + 2])
            iou = overlap_of(
                GIOU if o.iou_loss == GIOU else IOU, get_yolo_box(l, o, b, location), truth_box(truths, b, t)
            )
            cost += record_term(
                l.record, entry_index(l, b, location, X), COST, o.iou_normalizer * (1 - iou) / count
            )
    report.costs[b] = cost
