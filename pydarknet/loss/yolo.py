"""The original YOLOv3 loss: Darknet's `yolo_layer.c`, with its names and in its order.

Training runs this very file: as plain Python with `-device reference`, and compiled elsewhere.
Start at `forward_yolo_layer`. To try an idea, edit a copy of the file and name it with `-loss`.

A [yolo] layer lays a grid of w × h cells over the image, and gives each cell n anchors: typical
box shapes. One anchor of one cell is a *slot*. A slot predicts one box, in 5 + classes *entries*:

    entry    0      1      2    3    4            5 ...
    output   σ(tx)  σ(ty)  tw   th   σ(object)    σ(class 0) ...

Darknet never writes its loss down. It writes `delta`, which is target − output: the *negative*
gradient. Delta goes back to the logits unchanged, with no factor σ′. That is no oversight:

    for binary cross-entropy of σ(t),   −∂/∂t = target − σ(t)
    for half the squared error of t,    −∂/∂t = target − t

So training descends cross-entropy in x, y, objectness and class, and squared error in w and h.
The "loss" in the log is something else: Σ delta², which nothing differentiates.
"""

from typing import NamedTuple

from pydarknet.activations import logistic
from pydarknet.jit import Floats, Ints, exp, float32, log, prange, scalar
from pydarknet.loss.boxes import Box, Truths, best_truth, box_iou, truth_box, truth_class
from pydarknet.loss.record import COST, record_target, record_term
from pydarknet.loss.report import BACKGROUND, IGNORED, PROMOTED, RESPONSIBLE, Match, Report, log_match

X, Y, W, H, OBJECTNESS, FIRST_CLASS = range(6)


class YoloLayer(NamedTuple):
    w: int  # columns of the grid
    h: int  # rows of the grid
    n: int  # anchors in each cell
    classes: int
    net_w: int  # the network's input, in pixels
    net_h: int
    total: int  # anchors of all [yolo] layers together
    biases: Floats  # their shapes, in pixels: w, h, w, h ...
    mask: Ints  # which n of them are this layer's
    ignore_thresh: float
    truth_thresh: float
    output: Floats  # (image, anchor, entry, row, column), flat
    delta: Floats  # likewise
    record: Floats = None  # only for `explain`: see record.py


@scalar
def forward_yolo_layer(b: int, l: YoloLayer, truths: Truths, report: Report) -> None:
    """Write delta for image b, whose output `activate_plane` has filled. `report` is only for the log.

    `prange` is `range`. It marks the loops whose iterations a GPU may run at once.
    """
    begin_report(report, l, b)
    slots = l.n * l.h * l.w
    first, end = entry_index(l, b, 0, 0), entry_index(l, b + 1, 0, 0)
    for index in prange(first, end):
        l.delta[index] = 0

    # 1. Every slot is background, unless its predicted box covers a truth well.
    for location in prange(slots):
        report.roles[b * slots + location] = judge_slot(l, b, location, truths)

    # 2. Every truth makes one slot responsible for it, whatever step 1 made of that slot.
    for t in range(truths.counts[b]):
        truth, true_class = truth_box(truths, b, t), truth_class(truths, b, t)
        anchor = best_anchor(l, truth)
        for n in range(l.n):
            if l.mask[n] == anchor:  # an anchor that is not in `mask` is another layer's
                location = slot_under(l, truth, n)
                delta_objectness(l, b, location, target=1)
                delta_yolo_box(l, b, location, truth)
                delta_yolo_class(l, b, location, true_class)
                log_responsible(report, l, b, location, get_yolo_box(l, b, location), truths, t)
                break

    # 3. The cost that the log shows.
    report.costs[b] = sum_squared_deltas(l, first, end, 1.0)


@scalar
def judge_slot(l: YoloLayer, b: int, location: int, truths: Truths) -> int:
    """Train a slot by how well its *predicted* box overlaps any truth. Returns its role."""
    best_iou, best_t = best_truth(get_yolo_box(l, b, location), truths, b)
    if best_iou > l.truth_thresh:  # stock cfgs say 1, which no IoU exceeds
        delta_objectness(l, b, location, target=1)
        delta_yolo_box(l, b, location, truth_box(truths, b, best_t))
        delta_yolo_class(l, b, location, truth_class(truths, b, best_t))
        return PROMOTED
    if best_iou > l.ignore_thresh:  # too good to punish: its delta stays 0
        return IGNORED
    delta_objectness(l, b, location, target=0)
    return BACKGROUND


# The deltas


@scalar
def set_delta(l: YoloLayer, index: int, target: float, weight: float) -> None:
    """Every delta of this loss is written here."""
    l.delta[index] = weight * (target - l.output[index])
    record_target(l.record, index, target, weight)


@scalar
def delta_objectness(l: YoloLayer, b: int, location: int, target: float) -> None:
    """The target is 1 where a slot should find an object, and 0 where it should not."""
    index = entry_index(l, b, location, OBJECTNESS)
    set_delta(l, index, target, weight=1)


@scalar
def delta_yolo_box(l: YoloLayer, b: int, location: int, truth: Box) -> None:
    """The targets are `get_yolo_box`, solved for the outputs. Of several truths in a slot, the last wins."""
    anchor, row, column = split_location(l, location)
    tx = truth.x * l.w - column
    ty = truth.y * l.h - row
    tw = log(truth.w * l.net_w / l.biases[2 * anchor])
    th = log(truth.h * l.net_h / l.biases[2 * anchor + 1])

    scale = 2 - truth.w * truth.h  # a small box weighs up to twice as much as a large one
    set_delta(l, entry_index(l, b, location, X), tx, scale)
    set_delta(l, entry_index(l, b, location, Y), ty, scale)
    set_delta(l, entry_index(l, b, location, W), tw, scale)
    set_delta(l, entry_index(l, b, location, H), th, scale)


@scalar
def delta_yolo_class(l: YoloLayer, b: int, location: int, true_class: int) -> None:
    """The true class has target 1, and the others 0. There is no softmax: each class stands alone.

    In a slot that an earlier truth has taken, the others are left as they are, so that one box can
    be both "person" and "woman".
    """
    taken = is_taken(l, b, location)
    for k in range(l.classes):
        if k == true_class:
            set_delta(l, entry_index(l, b, location, FIRST_CLASS + k), target=1, weight=1)
        elif not taken:
            set_delta(l, entry_index(l, b, location, FIRST_CLASS + k), target=0, weight=1)


@scalar
def is_taken(l: YoloLayer, b: int, location: int) -> bool:
    """Whether any class of a slot has a delta already. C looks at class 0 alone."""
    for k in range(l.classes):
        if l.delta[entry_index(l, b, location, FIRST_CLASS + k)] != 0:
            return True
    return False


# Anchors and boxes


@scalar
def activate_plane(plane: int, l: YoloLayer, logits: Floats) -> None:
    """The logistic activation: squash every entry into 0..1, except w and h."""
    entry = plane % (5 + l.classes)
    for index in prange(plane * l.w * l.h, (plane + 1) * l.w * l.h):
        l.output[index] = logits[index] if entry in (W, H) else logistic(logits[index])


@scalar
def get_yolo_box(l: YoloLayer, b: int, location: int) -> Box:
    """The box that a slot of image b predicts."""
    anchor, row, column = split_location(l, location)
    index, stride = entry_index(l, b, location, 0), l.w * l.h
    return Box(
        (column + l.output[index + X * stride]) / l.w,  # the centre stays inside its cell
        (row + l.output[index + Y * stride]) / l.h,
        exp(l.output[index + W * stride]) * l.biases[2 * anchor] / l.net_w,  # the size is eᵗ anchors
        exp(l.output[index + H * stride]) * l.biases[2 * anchor + 1] / l.net_h,
    )


@scalar
def best_anchor(l: YoloLayer, truth: Box) -> int:
    """Of the anchors of *all* layers, the one most like the truth in shape. Position plays no part."""
    best_iou, best = 0.0, 0
    for anchor in range(l.total):
        shape = Box(0.0, 0.0, l.biases[2 * anchor] / l.net_w, l.biases[2 * anchor + 1] / l.net_h)
        iou = box_iou(shape, Box(0.0, 0.0, truth.w, truth.h))
        if iou > best_iou:
            best_iou, best = iou, anchor
    return best


# Where things lie. Slots are counted as location = (n·h + row)·w + column, for the layer's n-th anchor.


@scalar
def slot_under(l: YoloLayer, truth: Box, n: int) -> int:
    """The location of the n-th anchor in the cell that holds the truth's centre."""
    column = min(int(float32(truth.x * l.w)), l.w - 1)  # on a cell's border, C's float32 rounding decides
    row = min(int(float32(truth.y * l.h)), l.h - 1)
    return (n * l.h + row) * l.w + column


@scalar
def split_location(l: YoloLayer, location: int) -> tuple[int, int, int]:
    """A slot's anchor (its number in `biases`), row and column."""
    return l.mask[location // (l.w * l.h)], location // l.w % l.h, location % l.w


@scalar
def entry_index(l: YoloLayer, batch: int, location: int, entry: int) -> int:
    """Where an entry of a slot lies. Each entry fills a w × h plane, so the next lies w·h further on."""
    plane = l.w * l.h
    n, cell = location // plane, location % plane
    return ((batch * l.n + n) * (5 + l.classes) + entry) * plane + cell


# For the log only


@scalar
def sum_squared_deltas(l: YoloLayer, first: int, end: int, weight: float) -> float:
    total = 0.0
    for index in prange(first, end):
        total += float(l.delta[index]) ** 2
        record_term(l.record, index, COST, weight * float(l.delta[index]) ** 2)
    return weight * total


@scalar
def log_responsible(
    report: Report, l: YoloLayer, b: int, location: int, prediction: Box, truths: Truths, t: int
) -> None:
    """Note how well a slot already predicts its truth: the log's Avg IOU, Obj and Class."""
    report.roles[b * l.n * l.h * l.w + location] = RESPONSIBLE
    anchor, _, _ = split_location(l, location)
    iou = box_iou(prediction, truth_box(truths, b, t))
    objectness = l.output[entry_index(l, b, location, OBJECTNESS)]
    probability = l.output[entry_index(l, b, location, FIRST_CLASS + truth_class(truths, b, t))]
    log_match(report, b, Match(t, anchor, location, iou, objectness, probability))


@scalar
def begin_report(report: Report, l: YoloLayer, b: int) -> None:
    """Image b has no matches yet. The sum of its objectness gives the log's No Obj."""
    objectness = 0.0
    for location in prange(l.n * l.h * l.w):
        objectness += l.output[entry_index(l, b, location, OBJECTNESS)]
    report.objectness[b], report.match_counts[b] = objectness, 0
