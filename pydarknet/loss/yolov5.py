"""YOLOv5's targets and loss, on the slots and in the layout of `yolo`. Read that file first.

                YOLOv3                               YOLOv5
    centre      σ + cell                             2σ − ½ + cell: half a cell beyond its own
    size        eᵗ · anchor                          (2σ)² · anchor: at most 4 anchors
    anchors     the best one, of all scales          every one within a factor anchor_t, at each scale
    cells       the one that holds the centre        that one, and its two nearest neighbours
    box         each entry towards its target        1 − CIoU
    objectness  target 1; good boxes are spared      target CIoU; nothing is spared

One scale's loss over a subdivision of n images, where BCE is binary cross-entropy:

    n · (box · mean(1 − CIoU)  +  objectness · mean(BCE)  +  classes · mean(BCE))
              over matches                over all slots          over matches and classes

Here delta is the negative gradient of exactly that, and the cost is that loss itself.

With `darknet` set (loss=yolov5-darknet), a slot is decoded as the AlexeyAB fork decodes it under
scale_x_y=2: the same centre, and a size of eᵗ · anchor. So the fork can run the trained model.
"""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pydarknet.activations import logistic
from pydarknet.errors import DataError
from pydarknet.jit import Floats, Ints, exp, float32, floor, log, prange, scalar, sqrt
from pydarknet.loss import yolo
from pydarknet.loss.boxes import Box, Truths, truth_box, truth_class
from pydarknet.loss.ciou import complete_iou
from pydarknet.loss.record import BOX_LOSS, COST, record_added_target, record_target, record_term
from pydarknet.loss.report import BACKGROUND, Report
from pydarknet.loss.yolo import FIRST_CLASS, OBJECTNESS, H, W, X, Y, YoloLayer, entry_index, set_delta

OWN, LEFT, UP, RIGHT, DOWN = range(5)  # the cells that may take a truth, in YOLOv5's order
SIDES = 5
NO_MATCH = -1
EPS = 1e-7  # in CIoU's divisors
ANCHOR_T = 4.0  # as far as (2σ)² can stretch an anchor


class Gains(NamedTuple):
    box: float
    objectness: float  # with this scale's balance
    classes: float


# Decoding


@scalar
def activate_plane(plane: int, l: YoloLayer, darknet: int, logits: Floats) -> None:
    """YOLOv5 squashes every entry into 0..1. Darknet leaves w and h alone, and stretches x and y here."""
    entry = plane % (5 + l.classes)
    for index in prange(plane * l.w * l.h, (plane + 1) * l.w * l.h):
        value = logits[index] if darknet != 0 and entry in (W, H) else logistic(logits[index])
        l.output[index] = 2 * value - 0.5 if darknet != 0 and entry in (X, Y) else value


@scalar
def get_yolo_box(l: YoloLayer, darknet: int, b: int, location: int) -> Box:
    """The box that a slot of image b predicts, in fractions of the image."""
    if darknet != 0:
        return yolo.get_yolo_box(l, b, location)
    anchor, row, column = yolo.split_location(l, location)
    index, stride = entry_index(l, b, location, 0), l.w * l.h
    return Box(
        (column + 2 * l.output[index + X * stride] - 0.5) / l.w,
        (row + 2 * l.output[index + Y * stride] - 0.5) / l.h,
        (2 * l.output[index + W * stride]) ** 2 * l.biases[2 * anchor] / l.net_w,
        (2 * l.output[index + H * stride]) ** 2 * l.biases[2 * anchor + 1] / l.net_h,
    )


# Assignment. Lengths are in cells, and rounded to float32 as YOLOv5's are, since that decides ties.


@scalar
def stretch(size: float, anchor_size: float) -> float:
    """How many times longer the one is than the other."""
    ratio = float32(float32(size) / float32(anchor_size))
    return max(ratio, float32(1 / ratio))


@scalar
def anchor_ratio(l: YoloLayer, truth: Box, anchor: int) -> float:
    """The worse of the two stretches that would turn an anchor into the truth."""
    across = stretch(truth.w * l.w, l.biases[2 * anchor] / (l.net_w / l.w))
    down = stretch(truth.h * l.h, l.biases[2 * anchor + 1] / (l.net_h / l.h))
    return max(across, down)


@scalar
def leans_back(position: float) -> bool:
    """Whether a position lies in the first half of its cell, with another cell before that."""
    return position - floor(position) < 0.5 and position > 1


@scalar
def cell_on_side(l: YoloLayer, truth: Box, side: int) -> int:
    """The truth's own cell, or its neighbour on that side if the centre leans towards it."""
    x, y = float32(truth.x * l.w), float32(truth.y * l.h)
    step_x, step_y = 0.0, 0.0
    if side == LEFT and leans_back(x):
        step_x = -0.5
    elif side == UP and leans_back(y):
        step_y = -0.5
    elif side == RIGHT and leans_back(float32(l.w - x)):
        step_x = 0.5
    elif side == DOWN and leans_back(float32(l.h - y)):
        step_y = 0.5
    elif side != OWN:
        return NO_MATCH
    i = min(int(float32(x + step_x)), l.w - 1)
    j = min(int(float32(y + step_y)), l.h - 1)
    return j * l.w + i


@scalar
def matched_slot(l: YoloLayer, truth: Box, side: int, n: int, anchor_t: float) -> int:
    """The slot of the n-th anchor on this side of a truth, or NO_MATCH. Predictions play no part.

    A truth gets three cells for each anchor that fits; fewer at the image's edge or in the very
    middle of a cell. A centre exactly on a border leans both ways, and takes its own cell again.
    """
    cell = cell_on_side(l, truth, side)
    fits = cell != NO_MATCH and anchor_ratio(l, truth, l.mask[n]) < float32(anchor_t)
    return n * l.h * l.w + cell if fits else NO_MATCH


@scalar
def count_matches(b: int, l: YoloLayer, anchor_t: float, truths: Truths, counts: Ints) -> None:
    counts[b] = 0
    for side in range(SIDES):
        for n in range(l.n):
            for t in range(truths.counts[b]):
                counts[b] += int(matched_slot(l, truth_box(truths, b, t), side, n, anchor_t) != NO_MATCH)


# The loss


@scalar
def cross_entropy(logit: float, target: float) -> float:
    """−target·log σ − (1 − target)·log(1 − σ), in a form that cannot overflow."""
    return max(logit, 0.0) - logit * target + log(1 + exp(min(logit, -logit)))


@scalar
def in_cells(l: YoloLayer, box: Box) -> Box:
    return Box(box.x * l.w, box.y * l.h, box.w * l.w, box.h * l.h)


@scalar
def delta_box(l: YoloLayer, darknet: int, b: int, location: int, truth: Box, weight: float) -> float:
    """Add the negative gradient of weight·(1 − CIoU) to a slot's box, and return CIoU."""
    box = in_cells(l, get_yolo_box(l, darknet, b, location))
    ciou = complete_iou(box, in_cells(l, truth), EPS)
    index, stride = entry_index(l, b, location, 0), l.w * l.h
    x, y, w, h = index + X * stride, index + Y * stride, index + W * stride, index + H * stride
    anchor, row, column = yolo.split_location(l, location)
    offset_x, offset_y = truth.x * l.w - column, truth.y * l.h - row
    anchors_w, anchors_h = (
        truth.w * l.net_w / l.biases[2 * anchor],
        truth.h * l.net_h / l.biases[2 * anchor + 1],
    )
    if darknet != 0:
        l.delta[x] += weight * ciou.by_x * (l.output[x] + 0.5) * (1.5 - l.output[x]) / 2  # the same 2σ(1 − σ)
        l.delta[y] += weight * ciou.by_y * (l.output[y] + 0.5) * (1.5 - l.output[y]) / 2
        l.delta[w] += weight * ciou.by_w * box.w  # d(ceᵗ) = ceᵗ
        l.delta[h] += weight * ciou.by_h * box.h
        exact = Box(offset_x, offset_y, log(anchors_w), log(anchors_h))
    else:
        l.delta[x] += weight * ciou.by_x * 2 * l.output[x] * (1 - l.output[x])  # d(2σ) = 2σ(1 − σ)
        l.delta[y] += weight * ciou.by_y * 2 * l.output[y] * (1 - l.output[y])
        l.delta[w] += weight * ciou.by_w * 2 * box.w * (1 - l.output[w])  # d(cσ²) = 2cσ²(1 − σ)
        l.delta[h] += weight * ciou.by_h * 2 * box.h * (1 - l.output[h])
        exact = Box((offset_x + 0.5) / 2, (offset_y + 0.5) / 2, sqrt(anchors_w) / 2, sqrt(anchors_h) / 2)

    # No entry has a target of its own. The record shows the outputs that would give the truth.
    for entry in range(OBJECTNESS):
        record_target(l.record, index + entry * stride, (exact.x, exact.y, exact.w, exact.h)[entry], 0)
    return ciou.value


@scalar
def delta_class(l: YoloLayer, b: int, location: int, logits: Floats, true_class: int, weight: float) -> float:
    """Add the negative gradient of weight·BCE to each class of a slot, and return that loss."""
    loss = 0.0
    for k in range(l.classes):
        index, target = entry_index(l, b, location, FIRST_CLASS + k), 1.0 if k == true_class else 0.0
        l.delta[index] += weight * (target - l.output[index])
        record_added_target(l.record, index, target, weight)
        loss += record_term(l.record, index, COST, weight * cross_entropy(logits[index], target))
    return loss


@scalar
def train_match(
    l: YoloLayer, darknet: int, b: int, location: int, logits: Floats, each: Gains, truths: Truths, t: int
) -> float:
    """Train a slot's box and classes on truth t, and return their loss."""
    ciou, x = (
        delta_box(l, darknet, b, location, truth_box(truths, b, t), each.box),
        entry_index(l, b, location, X),
    )
    loss = record_term(l.record, x, COST, each.box * (1 - ciou))
    record_term(l.record, x, BOX_LOSS, loss)
    if l.classes > 1:  # with one class, only objectness is trained
        loss += delta_class(l, b, location, logits, truth_class(truths, b, t), each.classes)
    l.delta[entry_index(l, b, location, OBJECTNESS)] = max(ciou, 0.0)  # holds the target until step 3
    return loss


@scalar
def forward_yolov5_layer(
    b: int,
    l: YoloLayer,
    darknet: int,
    logits: Floats,
    gains: Gains,
    anchor_t: float,
    images: int,
    counts: Ints,
    truths: Truths,
    report: Report,
) -> None:
    """Write delta and the cost for image b, after `count_matches` on all `images` of its subdivision."""
    yolo.begin_report(report, l, b)
    slots = l.n * l.h * l.w
    for index in prange(entry_index(l, b, 0, 0), entry_index(l, b + 1, 0, 0)):
        l.delta[index] = 0
    for location in prange(slots):
        report.roles[b * slots + location] = BACKGROUND

    # 1. The weight of one term in each mean.
    matches = 0
    for other in range(b - b % images, b - b % images + images):
        matches += counts[other]
    share = images / max(matches, 1)
    each = Gains(gains.box * share, gains.objectness / slots, gains.classes * share / l.classes)

    # 2. Boxes and classes, at the matches. Of several in one slot, the last sets the objectness target.
    matched = 0.0
    for side in range(SIDES):
        for n in range(l.n):
            for t in range(truths.counts[b]):
                location = matched_slot(l, truth_box(truths, b, t), side, n, anchor_t)
                if location != NO_MATCH:
                    matched += train_match(l, darknet, b, location, logits, each, truths, t)
                    yolo.log_responsible(
                        report, l, b, location, get_yolo_box(l, darknet, b, location), truths, t
                    )

    # 3. Objectness, everywhere.
    entropy = 0.0
    for location in prange(slots):
        index = entry_index(l, b, location, OBJECTNESS)
        target = l.delta[index]
        set_delta(l, index, target, each.objectness)
        term = float(cross_entropy(logits[index], target))
        record_term(l.record, index, COST, each.objectness * term)
        entropy += term
    report.costs[b] = matched + each.objectness * entropy


# The assignment, in YOLOv5's own terms


class Targets(NamedTuple):
    """Each is a list with an item for each scale, and each item has a row for each match."""

    tcls: list[np.ndarray]  # (m,): the class
    tbox: list[np.ndarray]  # (m, 4): x and y from the cell's corner, w and h; in cells
    indices: list[tuple[np.ndarray, ...]]  # four (m,): image, anchor, row, column
    anch: list[np.ndarray]  # (m, 2): the anchor, in cells


def build_targets(
    targets: ArrayLike,
    anchors: Sequence[ArrayLike],
    grids: Sequence[Sequence[int]],
    anchor_t: float = ANCHOR_T,
) -> Targets:
    """The matches that training makes, with the values and in the order of YOLOv5's `build_targets`.

    targets  (n, 6): image, class, then x, y, w, h as fractions of the image
    anchors  for each scale, (anchors, 2): width and height in that scale's cells
    grids    for each scale, its rows and columns
    """
    rows = _checked_targets(targets)
    if len(anchors) != len(grids):
        raise DataError(f"anchors has {len(anchors)} scales and grids has {len(grids)}; give one of each")
    result = Targets([], [], [], [])
    for given, grid in zip(anchors, grids, strict=True):
        shapes = np.asarray(given, np.float32)
        if shapes.ndim != 2 or shapes.shape[1] != 2 or not (shapes > 0).all():
            raise DataError(f"a scale's anchors must be pairs of width and height above 0, got {given}")
        if np.shape(grid) != (2,) or min(grid) < 1:
            raise DataError(f"a grid must be its numbers of rows and columns, got {grid}")
        h, w = map(int, grid)
        n = len(shapes)  # all images count as one, whose pixels are cells
        layer = YoloLayer(w, h, n, 0, w, h, n, shapes.reshape(-1), np.arange(n), 0.0, 0.0, None, None)
        matches: Any = np.array(matches_of(layer, rows[:, 2:], anchor_t), np.int64).reshape(-1, 2).T
        t, (anchor, row, column) = matches[0], map(np.asarray, yolo.split_location(layer, matches[1]))
        tbox = rows[t, 2:] * np.array([w, h, w, h], np.float32)
        tbox[:, 0] -= column
        tbox[:, 1] -= row
        result.tcls.append(rows[t, 1].astype(np.int64))
        result.tbox.append(tbox)
        result.indices.append((rows[t, 0].astype(np.int64), anchor, row, column))
        result.anch.append(shapes[anchor])
    return result


def matches_of(l: YoloLayer, boxes: np.ndarray, anchor_t: float) -> list[tuple[int, int]]:
    """The truth and the location of each match, in training's order. `boxes` is (n, 4) float32."""
    with np.errstate(divide="ignore"):  # a side of 0 fits no anchor
        tries = product(range(SIDES), range(l.n), enumerate(map(Box._make, boxes)))
        pairs = [(t, matched_slot(l, truth, side, n, anchor_t)) for side, n, (t, truth) in tries]
    return [(t, location) for t, location in pairs if location != NO_MATCH]


def _checked_targets(targets: ArrayLike) -> np.ndarray:
    rows = np.asarray(targets, np.float32)
    if not rows.size:
        return rows.reshape(0, 6)
    if rows.ndim != 2 or rows.shape[1] != 6:
        raise DataError(f"targets must be (n, 6) of image, class, x, y, w, h, got {rows.shape}")
    good = (rows >= 0).all(axis=1) & (rows[:, 2:] <= (1, 1, 2, 2)).all(axis=1)
    if not good.all():
        raise DataError(
            f"the target {rows[good.argmin()].tolist()} needs an image and a class from 0 up, "
            "then a centre and a size as fractions of the image"
        )
    return rows
