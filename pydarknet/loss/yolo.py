"""The original YOLOv3 loss: Darknet's `yolo_layer.c`, with its names and in its order.

Training runs this very file: as plain Python with `-device reference`, and compiled elsewhere.
Start at `forward_yolo_layer`, at the bottom.

A [yolo] layer lays a grid of w × h cells over the image, and gives each cell n anchors: typical
box shapes. One anchor of one cell is a *slot*. A slot predicts one box, in 5 + classes *entries*:

    entry    0      1      2    3    4            5 ...
    output   σ(tx)  σ(ty)  tw   th   σ(object)    σ(class 0) ...

Darknet never writes its loss down. It writes `delta`, which is target − output: the *negative*
gradient. Delta goes back to the logits unchanged, with no factor σ′. That is no oversight:

    for binary cross-entropy of σ(t),   −∂/∂t = target − σ(t)
    for half the squared error of t,    −∂/∂t = target − t

So training descends cross-entropy in x, y, objectness and class, and squared error in w and h.
The "loss" in the log is something else, Σ delta²: a gauge that nothing differentiates.
"""

from typing import NamedTuple

from pydarknet.activations import logistic
from pydarknet.jit import Floats, Ints, exp, float32, log, prange, scalar
from pydarknet.loss.boxes import Box, Truths, box_iou, truth_box, truth_class
from pydarknet.loss.report import BACKGROUND, IGNORED, PROMOTED, RESPONSIBLE, Match, Report, record_match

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


@scalar
def entry_index(l: YoloLayer, batch: int, location: int, entry: int) -> int:
    """Where an entry of a slot lies. Slots are counted as location = (n·h + row)·w + column.

    Each entry fills a whole w × h plane, so a slot's next entry lies w·h further on.
    """
    plane = l.w * l.h
    n, cell = location // plane, location % plane
    return ((batch * l.n + n) * (5 + l.classes) + entry) * plane + cell


@scalar
def activate_plane(plane: int, l: YoloLayer, logits: Floats) -> None:
    """The logistic activation: squash every entry into 0..1, except w and h."""
    entry = plane % (5 + l.classes)
    for index in prange(plane * l.w * l.h, (plane + 1) * l.w * l.h):
        l.output[index] = logits[index] if entry in (W, H) else logistic(logits[index])


@scalar
def get_yolo_box(l: YoloLayer, b: int, location: int) -> Box:
    """The box that a slot of image b predicts."""
    i, j, anchor = location % l.w, location // l.w % l.h, l.mask[location // (l.w * l.h)]
    index, stride = entry_index(l, b, location, 0), l.w * l.h
    return Box(
        (i + l.output[index + X * stride]) / l.w,  # the centre stays inside cell (i, j)
        (j + l.output[index + Y * stride]) / l.h,
        exp(l.output[index + W * stride]) * l.biases[2 * anchor] / l.net_w,  # the size is eᵗ anchors
        exp(l.output[index + H * stride]) * l.biases[2 * anchor + 1] / l.net_h,
    )


@scalar
def delta_yolo_box(l: YoloLayer, b: int, location: int, truth: Box) -> None:
    """Pull a slot's box towards a truth. The targets are `get_yolo_box`, solved for the outputs."""
    i, j, anchor = location % l.w, location // l.w % l.h, l.mask[location // (l.w * l.h)]
    tx = truth.x * l.w - i
    ty = truth.y * l.h - j
    tw = log(truth.w * l.net_w / l.biases[2 * anchor])
    th = log(truth.h * l.net_h / l.biases[2 * anchor + 1])

    scale = 2 - truth.w * truth.h  # a small box weighs up to twice as much as a large one
    index, stride = entry_index(l, b, location, 0), l.w * l.h
    l.delta[index + X * stride] = scale * (tx - l.output[index + X * stride])
    l.delta[index + Y * stride] = scale * (ty - l.output[index + Y * stride])
    l.delta[index + W * stride] = scale * (tw - l.output[index + W * stride])
    l.delta[index + H * stride] = scale * (th - l.output[index + H * stride])


@scalar
def delta_yolo_class(l: YoloLayer, b: int, location: int, true_class: int, taken: bool) -> None:
    """Pull the true class towards 1 and the others towards 0. There is no softmax: each stands alone.

    In a slot that an earlier truth has taken, the others are left as they are, so that one box can
    be both "person" and "woman". (C knows a taken slot by a nonzero delta for class 0.)
    """
    for k in range(l.classes):
        index = entry_index(l, b, location, FIRST_CLASS + k)
        if k == true_class:
            l.delta[index] = 1 - l.output[index]
        elif not taken:
            l.delta[index] = 0 - l.output[index]


@scalar
def train_slot(l: YoloLayer, b: int, location: int, truths: Truths, t: int, taken: bool) -> None:
    """Teach a slot to predict truth t. Of several truths in one slot, the last one owns the box."""
    index = entry_index(l, b, location, OBJECTNESS)
    l.delta[index] = 1 - l.output[index]
    delta_yolo_box(l, b, location, truth_box(truths, b, t))
    delta_yolo_class(l, b, location, truth_class(truths, b, t), taken)


@scalar
def judge_slot(l: YoloLayer, b: int, location: int, truths: Truths) -> int:
    """Judge a slot by how well its *predicted* box overlaps any truth. Returns its role."""
    prediction = get_yolo_box(l, b, location)
    best_iou, best_t = 0.0, 0
    for t in range(truths.counts[b]):
        iou = box_iou(prediction, truth_box(truths, b, t))
        if iou > best_iou:
            best_iou, best_t = iou, t

    if best_iou > l.truth_thresh:  # stock cfgs say 1, which no IoU exceeds
        train_slot(l, b, location, truths, best_t, False)
        return PROMOTED
    if best_iou > l.ignore_thresh:  # too good to punish: its delta stays 0
        return IGNORED
    index = entry_index(l, b, location, OBJECTNESS)
    l.delta[index] = 0 - l.output[index]
    return BACKGROUND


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


@scalar
def slot_under(l: YoloLayer, truth: Box, n: int) -> int:
    """The slot of this layer's n-th anchor in the cell that holds the truth's centre."""
    i = min(int(float32(truth.x * l.w)), l.w - 1)  # on a cell's border, C's float32 rounding decides
    j = min(int(float32(truth.y * l.h)), l.h - 1)
    return (n * l.h + j) * l.w + i


@scalar
def describe_match(l: YoloLayer, b: int, location: int, truths: Truths, t: int) -> Match:
    """How well a slot already predicts its truth: the log's Avg IOU, Obj and Class."""
    return Match(
        t,
        l.mask[location // (l.w * l.h)],
        location,
        box_iou(get_yolo_box(l, b, location), truth_box(truths, b, t)),
        l.output[entry_index(l, b, location, OBJECTNESS)],
        l.output[entry_index(l, b, location, FIRST_CLASS + truth_class(truths, b, t))],
    )


@scalar
def assign_truth(l: YoloLayer, b: int, truths: Truths, t: int, report: Report) -> None:
    """Give truth t to one slot, if its best anchor is in `mask`. Otherwise another layer takes it."""
    truth = truth_box(truths, b, t)
    anchor = best_anchor(l, truth)
    for n in range(l.n):
        if l.mask[n] == anchor:
            location = slot_under(l, truth, n)
            slot = b * l.n * l.h * l.w + location
            train_slot(l, b, location, truths, t, report.roles[slot] in (PROMOTED, RESPONSIBLE))
            report.roles[slot] = RESPONSIBLE
            record_match(report, b, describe_match(l, b, location, truths, t))
            return


@scalar
def forward_yolo_layer(b: int, l: YoloLayer, truths: Truths, report: Report) -> None:
    """Write delta and the cost for image b, whose output `activate_plane` has filled.

    `prange` is `range`. It marks the loops whose turns a GPU may run at once.
    """
    slots = l.n * l.h * l.w
    first, end = entry_index(l, b, 0, 0), entry_index(l, b + 1, 0, 0)
    for index in prange(first, end):
        l.delta[index] = 0

    # 1. Every slot is background, unless its box happens to cover a truth well.
    objectness = 0.0
    for location in prange(slots):
        report.roles[b * slots + location] = judge_slot(l, b, location, truths)
        objectness += l.output[entry_index(l, b, location, OBJECTNESS)]
    report.objectness[b] = objectness

    # 2. Every truth makes one slot responsible for it, whatever step 1 made of that slot.
    report.match_counts[b] = 0
    for t in range(truths.counts[b]):
        assign_truth(l, b, truths, t, report)

    # 3. The cost that the log shows.
    cost = 0.0
    for index in prange(first, end):
        cost += float(l.delta[index]) ** 2
    report.costs[b] = cost
