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
from pydarknet.loss.boxes import Box, Truths, box_iou, truth_box, truth_class
from pydarknet.loss.report import BACKGROUND, IGNORED, RESPONSIBLE, Report, record_match
from pydarknet.loss.yolo import (
    FIRST_CLASS,
    OBJECTNESS,
    H,
    W,
    X,
    Y,
    YoloLayer,
    best_anchor,
    delta_yolo_box,
    describe_match,
    entry_index,
    get_yolo_box,
    slot_under,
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
def judge_slot(l: YoloLayer, o: Options, b: int, location: int, truths: Truths, young: bool) -> int:
    """Background, unless the predicted box overlaps a truth by more than `thresh`."""
    if young:
        for entry in range(OBJECTNESS):
            index = entry_index(l, b, location, entry)
            l.delta[index] = PRIOR_SCALE * ((0.5 if entry in (X, Y) else 0.0) - l.output[index])

    prediction = get_yolo_box(l, b, location)
    for t in range(truths.counts[b]):
        if box_iou(prediction, truth_box(truths, b, t)) > l.ignore_thresh:
            return IGNORED
    index = entry_index(l, b, location, OBJECTNESS)
    l.delta[index] = o.noobject_scale * (0 - l.output[index])
    return BACKGROUND


@scalar
def best_prediction(l: YoloLayer, b: int, truth: Box) -> int:
    """Without bias_match, a truth goes to the anchor of its cell that *predicts* the closest shape."""
    best_iou, best = 0.0, 0
    for n in range(l.n):
        box = get_yolo_box(l, b, slot_under(l, truth, n))
        iou = box_iou(Box(0.0, 0.0, box.w, box.h), Box(0.0, 0.0, truth.w, truth.h))
        if iou > best_iou:
            best_iou, best = iou, n
    return best


@scalar
def assign_truth(l: YoloLayer, o: Options, b: int, truths: Truths, t: int, report: Report) -> None:
    """The last truth in a slot owns it. Only without softmax do earlier ones keep their classes."""
    truth, true_class = truth_box(truths, b, t), truth_class(truths, b, t)
    location = slot_under(
        l, truth, best_anchor(l, truth) if o.bias_match != 0 else best_prediction(l, b, truth)
    )
    match = describe_match(l, b, location, truths, t)

    delta_yolo_box(l, b, location, truth)
    weight = o.coord_scale / (2 - truth.w * truth.h) if o.early != 0 else o.coord_scale
    for entry in range(OBJECTNESS):
        l.delta[entry_index(l, b, location, entry)] *= weight

    target = match.iou if o.rescore != 0 else 1.0
    l.delta[entry_index(l, b, location, OBJECTNESS)] = o.object_scale * (target - match.objectness)

    slot = b * l.n * l.h * l.w + location
    for k in range(l.classes):
        index = entry_index(l, b, location, FIRST_CLASS + k)
        if k == true_class:
            l.delta[index] = o.class_scale * (1 - l.output[index])
        elif o.softmax != 0 or report.roles[slot] != RESPONSIBLE:
            l.delta[index] = o.class_scale * (0 - l.output[index])
    report.roles[slot] = RESPONSIBLE
    record_match(report, b, match)


@scalar
def slope(l: YoloLayer, index: int) -> float:
    """σ′ for x, y and objectness, and 1 for the other entries."""
    entry = index // (l.w * l.h) % (5 + l.classes)
    return l.output[index] * (1 - l.output[index]) if entry in (X, Y, OBJECTNESS) else 1.0


@scalar
def forward_layer(b: int, l: YoloLayer, o: Options, seen: Ints, truths: Truths, report: Report) -> None:
    """Write delta and the cost for image b."""
    slots = l.n * l.h * l.w
    first, end = entry_index(l, b, 0, 0), entry_index(l, b + 1, 0, 0)
    for index in prange(first, end):
        l.delta[index] = 0

    objectness = 0.0
    for location in prange(slots):
        report.roles[b * slots + location] = judge_slot(l, o, b, location, truths, seen[b] < PRIOR_IMAGES)
        objectness += l.output[entry_index(l, b, location, OBJECTNESS)]
    report.objectness[b] = objectness

    report.match_counts[b] = 0
    for t in range(truths.counts[b]):
        assign_truth(l, o, b, truths, t, report)

    cost = 0.0
    for index in prange(first, end):
        if o.early != 0:
            l.delta[index] *= slope(l, index)
        cost += float(l.delta[index]) ** 2
    report.costs[b] = cost


@scalar
def backward_plane(plane: int, l: YoloLayer, out: Floats) -> None:
    """The delta of the logits, as the original's GPU build makes it. Its CPU build sends back nothing."""
    for index in prange(plane * l.w * l.h, (plane + 1) * l.w * l.h):
        out[index] = l.delta[index] * slope(l, index)
