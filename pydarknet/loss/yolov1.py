"""The first YOLO's loss (Redmon et al., 2016, equation 3): Darknet's `detection_layer.c`.

Training runs this very file. Start at `forward_detection_layer`.

A [detection] layer lays a grid of side × side cells over the image. Each cell predicts one list of
class probabilities, and n boxes with an objectness each. There are no anchors, and nothing is
squashed: the outputs are the numbers of the layer above. They lie in three blocks:

    classes      (cell, class)
    objectness   (cell, n)
    boxes        (cell, n, 4)     x and y within the cell, then √w and √h as fractions of the image

One box of one cell is a *slot*. The loss is a sum of squared errors, in the paper's five terms:

    coord_scale      Σ responsible slots   (x − x̂)² + (y − ŷ)²
    coord_scale      Σ responsible slots   (√w − √ŵ)² + (√h − √ĥ)²
    object_scale     Σ responsible slots   (C − Ĉ)²        C is the box's IoU, or 1 without `rescore`
    noobject_scale   Σ other slots         (0 − Ĉ)²
    class_scale      Σ cells with a truth  Σ classes (p − p̂)²

The paper's λcoord and λnoobj are coord_scale=5 and noobject_scale=.5. Darknet writes `delta`,
scale · (target − output), which is the negative gradient of half of this sum. The "loss" in its log
is Σ delta², in which each scale is squared: a box's error counts 25 times there, and 5 in training.
"""

from typing import NamedTuple

from pydarknet.jit import Floats, float32, prange, scalar, sqrt
from pydarknet.loss.boxes import Box, Truths, box_iou, truth_box, truth_class
from pydarknet.loss.record import COST, record_target, record_term
from pydarknet.loss.region import softmax
from pydarknet.loss.report import BACKGROUND, RESPONSIBLE, Match, Report, log_match

X, Y, W, H, OBJECTNESS, FIRST_CLASS = range(6)
SMALLEST = 0.005  # a truth with a shorter side is not learnt


class DetectionLayer(NamedTuple):
    side: int  # rows and columns of the grid
    n: int  # boxes in each cell
    classes: int
    sqrt: int  # a flag: the outputs are the roots of w and h
    rescore: int  # a flag: objectness aims at the box's IoU
    softmax: int  # a flag: a cell's classes go through a softmax
    coord_scale: float
    object_scale: float
    noobject_scale: float
    class_scale: float
    output: Floats = None  # (image, the three blocks), flat
    delta: Floats = None  # likewise
    record: Floats = None  # only for `explain`: see record.py


@scalar
def forward_detection_layer(b: int, l: DetectionLayer, truths: Truths, report: Report) -> None:
    """Write delta for image b, whose output `activate_image` has filled. `report` notes the roles.

    `prange` is `range`. It marks the loops whose iterations a GPU may run at once.
    """
    slots = l.n * l.side * l.side
    for index in prange(b * outputs(l), (b + 1) * outputs(l)):
        l.delta[index] = 0

    # 1. Every slot is background, however well its box fits. Later YOLOs spare the good ones.
    objectness = 0.0
    for location in prange(slots):
        set_delta(l, entry_index(l, b, location, OBJECTNESS), 0, l.noobject_scale)
        report.roles[b * slots + location] = BACKGROUND
        objectness += l.output[entry_index(l, b, location, OBJECTNESS)]
    report.objectness[b], report.match_counts[b] = objectness, 0

    # 2. A cell learns the first truth whose centre it holds. Any other in that cell is lost.
    for t in range(truths.counts[b]):
        truth, true_class = truth_box(truths, b, t), truth_class(truths, b, t)
        cell = cell_under(l, truth)
        if min(truth.w, truth.h) >= SMALLEST and not is_taken(l, b, cell, report):
            location = responsible_slot(l, b, cell, truth)
            iou = box_iou(get_box(l, b, location), truth)
            delta_box(l, b, location, truth)
            set_delta(
                l, entry_index(l, b, location, OBJECTNESS), iou if l.rescore != 0 else 1.0, l.object_scale
            )
            delta_class(l, b, location, true_class)
            log_responsible(report, l, b, location, iou, truths, t)

    # 3. The cost that the log shows.
    cost = 0.0
    for index in prange(b * outputs(l), (b + 1) * outputs(l)):
        cost += record_term(l.record, index, COST, float(l.delta[index]) ** 2)
    report.costs[b] = cost


@scalar
def responsible_slot(l: DetectionLayer, b: int, cell: int, truth: Box) -> int:
    """The cell's slot whose *predicted* box overlaps the truth most or, if none touches it, is nearest.

    So the choice changes as training goes on, and a cell's slots come to specialise in shapes.
    """
    best, best_iou, least_distance = cell, 0.0, 400.0
    for location in range(cell, l.n * l.side * l.side, l.side * l.side):
        box = get_box(l, b, location)
        iou = box_iou(box, truth)
        distance = (
            (box.x - truth.x) ** 2 + (box.y - truth.y) ** 2 + (box.w - truth.w) ** 2 + (box.h - truth.h) ** 2
        )
        if iou > best_iou:
            best, best_iou = location, iou
        elif best_iou == 0 and distance < least_distance:
            best, least_distance = location, distance
    return best


# The deltas


@scalar
def set_delta(l: DetectionLayer, index: int, target: float, weight: float) -> None:
    """Every delta of this loss is written here."""
    l.delta[index] = weight * (target - l.output[index])
    record_target(l.record, index, target, weight)


@scalar
def delta_box(l: DetectionLayer, b: int, location: int, truth: Box) -> None:
    """The targets are `get_box`, solved for the outputs. Roots make an error weigh more in a small box."""
    row, column = location // l.side % l.side, location % l.side
    set_delta(l, entry_index(l, b, location, X), truth.x * l.side - column, l.coord_scale)
    set_delta(l, entry_index(l, b, location, Y), truth.y * l.side - row, l.coord_scale)
    set_delta(l, entry_index(l, b, location, W), sqrt(truth.w) if l.sqrt != 0 else truth.w, l.coord_scale)
    set_delta(l, entry_index(l, b, location, H), sqrt(truth.h) if l.sqrt != 0 else truth.h, l.coord_scale)


@scalar
def delta_class(l: DetectionLayer, b: int, location: int, true_class: int) -> None:
    """The classes belong to the slot's cell. A cell without a truth learns none."""
    for k in range(l.classes):
        set_delta(l, entry_index(l, b, location, FIRST_CLASS + k), int(k == true_class), l.class_scale)


# Outputs and boxes


@scalar
def activate_image(b: int, l: DetectionLayer, logits: Floats) -> None:
    """A copy, but for the softmax that some cfgs ask for. The paper has none."""
    for index in prange(b * outputs(l), (b + 1) * outputs(l)):
        l.output[index] = logits[index]
    for cell in prange(l.side * l.side if l.softmax != 0 else 0):
        softmax(logits, entry_index(l, b, cell, FIRST_CLASS), l.classes, 1, l.output)


@scalar
def get_box(l: DetectionLayer, b: int, location: int) -> Box:
    """The box that a slot of image b predicts. Nothing keeps its centre inside the cell."""
    row, column = location // l.side % l.side, location % l.side
    w, h = l.output[entry_index(l, b, location, W)], l.output[entry_index(l, b, location, H)]
    return Box(
        (column + l.output[entry_index(l, b, location, X)]) / l.side,
        (row + l.output[entry_index(l, b, location, Y)]) / l.side,
        w * w if l.sqrt != 0 else w,
        h * h if l.sqrt != 0 else h,
    )


# Where things lie. Slots are counted as location = (n·side + row)·side + column, for a cell's n-th box.


@scalar
def cell_under(l: DetectionLayer, truth: Box) -> int:
    """The cell that holds the truth's centre."""
    column = min(int(float32(truth.x * l.side)), l.side - 1)  # on a border, C's float32 rounding decides
    row = min(int(float32(truth.y * l.side)), l.side - 1)
    return row * l.side + column


@scalar
def outputs(l: DetectionLayer) -> int:
    """For one image: 7 × 7 × 30 in the paper."""
    return l.side * l.side * (l.classes + 5 * l.n)


@scalar
def entry_index(l: DetectionLayer, b: int, location: int, entry: int) -> int:
    """Where an entry of a slot lies. All the slots of a cell have the same class entries."""
    cells = l.side * l.side
    n, cell = location // cells, location % cells
    if entry >= FIRST_CLASS:
        return b * outputs(l) + cell * l.classes + entry - FIRST_CLASS
    if entry == OBJECTNESS:
        return b * outputs(l) + cells * l.classes + cell * l.n + n
    return b * outputs(l) + cells * (l.classes + l.n) + (cell * l.n + n) * 4 + entry


@scalar
def is_taken(l: DetectionLayer, b: int, cell: int, report: Report) -> bool:
    """Whether one of the cell's slots is responsible for an earlier truth."""
    slots = l.n * l.side * l.side
    for location in range(cell, slots, l.side * l.side):
        if report.roles[b * slots + location] == RESPONSIBLE:
            return True
    return False


@scalar
def log_responsible(
    report: Report, l: DetectionLayer, b: int, location: int, iou: float, truths: Truths, t: int
) -> None:
    """Mark the slot, and note how well it predicts its truth: the log's Avg IOU, Pos Obj and Pos Cat."""
    report.roles[b * l.n * l.side * l.side + location] = RESPONSIBLE
    objectness = l.output[entry_index(l, b, location, OBJECTNESS)]
    probability = l.output[entry_index(l, b, location, FIRST_CLASS + truth_class(truths, b, t))]
    log_match(report, b, Match(t, location // (l.side * l.side), location, iou, objectness, probability))
