"""YOLOv2's loss: Darknet's `region_layer.c`.

Read `yolo.py` first: YOLOv3's loss grew out of this one, and they share slots, boxes and targets.

    one grid    has all the anchors, and a truth takes the best of them
    classes     compete in a softmax
    objectness  of a responsible slot may aim at its box's IoU (rescore)
    each part   has a weight of its own, and early on every box is drawn to its anchor
    going back  x, y and objectness get the factor σ′, so they descend squared error

The fork kept an earlier form (`early`). It does not weigh boxes by 2 − w·h, and its delta has σ′ in
it from the start, which changes the printed cost.
"""

from typing import NamedTuple

from pydarknet.activations import logistic
from pydarknet.jit import Floats, Ints, exp, prange, scalar
from pydarknet.loss import yolo
from pydarknet.loss.boxes import Box, Truths, best_truth, box_iou, truth_box, truth_class
from pydarknet.loss.record import record_factor
from pydarknet.loss.report import BACKGROUND, IGNORED, Report
from pydarknet.loss.yolo import (
    FIRST_CLASS,
    OBJECTNESS,
    H,
    W,
    X,
    Y,
    YoloLayer,
    entry_index,
    get_yolo_box,
    set_delta,
)

PRIOR_IMAGES = 12800  # until so many are seen, every box is drawn to its anchor, in the middle of its cell
PRIOR_SCALE = 0.01


class Options(NamedTuple):
    """The keys of the cfg. Those that are `int` are flags."""

    softmax: int
    bias_match: int
    rescore: int
    early: int
    coord_scale: float
    object_scale: float
    noobject_scale: float
    class_scale: float


@scalar
def activate_anchor(number: int, l: YoloLayer, o: Options, logits: Floats) -> None:
    """Fill the output of one anchor of one image."""
    stride = l.w * l.h
    for cell in prange(stride):
        first = number * (5 + l.classes) * stride + cell
        for entry in range(FIRST_CLASS if o.softmax != 0 else 5 + l.classes):
            index = first + entry * stride
            l.output[index] = logits[index] if entry in (W, H) else logistic(logits[index])
        if o.softmax != 0:
            softmax(logits, first + FIRST_CLASS * stride, l.classes, stride, l.output)


@scalar
def activate_tree(row: int, l: YoloLayer, starts: Ints, groups: int, logits: Floats) -> None:
    """YOLO9000's classes, for one row of one anchor: a softmax within each group of the tree."""
    for number in prange(groups * l.w):
        group, location = number // l.w, row * l.w + number % l.w
        first = entry_index(l, 0, location, FIRST_CLASS + starts[group])
        softmax(logits, first, starts[group + 1] - starts[group], l.w * l.h, l.output)


@scalar
def softmax(logits: Floats, first: int, count: int, stride: int, out: Floats) -> None:
    end, largest, total = first + count * stride, logits[first], 0.0
    for index in range(first, end, stride):
        largest = max(largest, logits[index])
    for index in range(first, end, stride):
        out[index] = exp(logits[index] - largest)
        total += out[index]
    for index in range(first, end, stride):
        out[index] /= total


@scalar
def judge_slot(l: YoloLayer, o: Options, b: int, location: int, truths: Truths, use_prior: bool) -> int:
    """Background, unless the predicted box overlaps a truth by more than `thresh`."""
    if use_prior:
        for entry in range(OBJECTNESS):
            set_delta(l, entry_index(l, b, location, entry), 0.5 if entry in (X, Y) else 0.0, PRIOR_SCALE)

    best_iou, _ = best_truth(get_yolo_box(l, b, location), truths, b)
    if best_iou > l.ignore_thresh:
        return IGNORED
    set_delta(l, entry_index(l, b, location, OBJECTNESS), 0, o.noobject_scale)
    return BACKGROUND


@scalar
def best_prediction(l: YoloLayer, b: int, truth: Box) -> int:
    """Without bias_match, a truth goes to the anchor of its cell that *predicts* the closest shape."""
    best_iou, best = 0.0, 0
    for n in range(l.n):
        box = get_yolo_box(l, b, yolo.slot_under(l, truth, n))
        iou = box_iou(Box(0.0, 0.0, box.w, box.h), Box(0.0, 0.0, truth.w, truth.h))
        if iou > best_iou:
            best_iou, best = iou, n
    return best


@scalar
def assign_truth(l: YoloLayer, o: Options, b: int, truths: Truths, t: int, report: Report) -> None:
    """The last truth in a slot owns it. Only without softmax do earlier ones keep their classes."""
    truth, true_class = truth_box(truths, b, t), truth_class(truths, b, t)
    location = yolo.slot_under(
        l, truth, yolo.best_anchor(l, truth) if o.bias_match != 0 else best_prediction(l, b, truth)
    )
    prediction = get_yolo_box(l, b, location)

    yolo.delta_yolo_box(l, b, location, truth)
    weight = o.coord_scale / (2 - truth.w * truth.h) if o.early != 0 else o.coord_scale
    for entry in range(OBJECTNESS):
        l.delta[entry_index(l, b, location, entry)] *= weight
        record_factor(l.record, entry_index(l, b, location, entry), weight)

    target = box_iou(prediction, truth) if o.rescore != 0 else 1.0
    set_delta(l, entry_index(l, b, location, OBJECTNESS), target, o.object_scale)

    keeps_others = o.softmax == 0 and yolo.is_taken(l, b, location)
    for k in range(l.classes):
        if k == true_class or not keeps_others:
            set_delta(l, entry_index(l, b, location, FIRST_CLASS + k), int(k == true_class), o.class_scale)
    yolo.log_responsible(report, l, b, location, prediction, truths, t)


@scalar
def derivative(l: YoloLayer, index: int) -> float:
    """σ′ for x, y and objectness, and 1 for the other entries."""
    entry = index // (l.w * l.h) % (5 + l.classes)
    return l.output[index] * (1 - l.output[index]) if entry in (X, Y, OBJECTNESS) else 1.0


@scalar
def forward_region_layer(
    b: int, l: YoloLayer, o: Options, seen: Ints, truths: Truths, report: Report
) -> None:
    """Write delta and the cost for image b."""
    yolo.begin_report(report, l, b)
    slots = l.n * l.h * l.w
    first, end = entry_index(l, b, 0, 0), entry_index(l, b + 1, 0, 0)
    for index in prange(first, end):
        l.delta[index] = 0

    for location in prange(slots):
        report.roles[b * slots + location] = judge_slot(l, o, b, location, truths, seen[b] < PRIOR_IMAGES)
    for t in range(truths.counts[b]):
        assign_truth(l, o, b, truths, t, report)

    if o.early != 0:
        for index in prange(first, end):
            l.delta[index] *= derivative(l, index)
    report.costs[b] = yolo.sum_squared_deltas(l, first, end, 1.0)


@scalar
def backward_plane(plane: int, l: YoloLayer, out: Floats) -> None:
    """The delta of the logits, as the original's GPU build makes it. Its CPU build sends back nothing."""
    for index in prange(plane * l.w * l.h, (plane + 1) * l.w * l.h):
        out[index] = l.delta[index] * derivative(l, index)
