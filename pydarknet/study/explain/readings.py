"""What only a particular loss can say of its deltas: the targets, and the function that they descend.

A new loss needs one function from `Slots` to `Reading`, and a line in `READERS`.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pydarknet.layers.head import Head
from pydarknet.layers.region import Region
from pydarknet.layers.yolo import Yolo
from pydarknet.layers.yolov4 import YoloV4
from pydarknet.layers.yolov5 import YoloV5
from pydarknet.loss import overlaps, region, yolo, yolov4, yolov5
from pydarknet.loss.boxes import Box
from pydarknet.loss.ciou import complete_iou
from pydarknet.loss.report import BACKGROUND, IGNORED, PROMOTED, RESPONSIBLE
from pydarknet.loss.yolo import FIRST_CLASS, OBJECTNESS, H, W, X, Y
from pydarknet.study.explain.slots import Slots


class Part(NamedTuple):
    cost: float  # its share of the printed cost
    descended: float  # its share of the function whose negative gradient is delta
    formula: str  # of the latter


class Reading(NamedTuple):
    targets: np.ndarray  # (location, entry): the output that delta pulls towards; nan for none
    parts: dict[str, Part]
    cost_is: str
    last_owns_box: bool  # of several truths in one slot. Otherwise their pulls add up


def read(slots: Slots) -> Reading:
    return READERS[type(slots.head)](slots)


def regions(slots: Slots) -> dict[str, np.ndarray]:
    """For each part of the cost, a mask of (location, entry). Together they cover everything once."""
    entry, trained = np.arange(slots.delta.shape[1]), (slots.roles >= PROMOTED)[:, None]
    masks = {
        "xy": (entry == X) | (entry == Y),
        "wh": (entry == W) | (entry == H),
        "object": (entry == OBJECTNESS) & trained,
        "no-object": (entry == OBJECTNESS) & ~trained,
        "class": entry >= FIRST_CLASS,
    }
    return {name: np.broadcast_to(mask, slots.delta.shape) for name, mask in masks.items()}


def cross_entropy(logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return np.logaddexp(0, logits) - logits * targets


def read_yolov3(slots: Slots) -> Reading:
    """Every delta is weight · (target − output), so the targets are read off the loss's own work."""
    has_target = slots.delta != 0
    has_target[slots.roles == BACKGROUND, OBJECTNESS] = True
    has_target[slots.roles >= PROMOTED] = True
    targets = np.where(has_target, (slots.output + slots.delta).round(6) + 0.0, np.nan)
    weights = np.ones_like(targets)
    owners = {int(at): slots.best_truth[at] for at in np.flatnonzero(slots.roles == PROMOTED)}
    for location, t in (owners | {match.location: match.truth for match in slots.matches}).items():
        weights[location, :OBJECTNESS], targets[location, :OBJECTNESS] = _probe_box(slots, location, t)

    terms = cross_entropy(slots.logits, targets)
    terms[:, [W, H]] = (targets - slots.logits)[:, [W, H]] ** 2 / 2
    formulas = {
        "xy": "(2 − w·h) · cross-entropy",
        "wh": "(2 − w·h) · ½ (target − output)²",
        "object": "cross-entropy with target 1",
        "no-object": "cross-entropy with target 0",
        "class": "cross-entropy of each class",
    }
    parts = _parts(slots, regions(slots), weights * terms, formulas)
    return Reading(targets, parts, "the sum of squared deltas", last_owns_box=True)


def _probe_box(slots: Slots, location: int, t: int) -> tuple[np.ndarray, np.ndarray]:
    """The weights and targets of a box, from the deltas that outputs of 0 and of 1 would get."""
    indices = slots.indices[location, :OBJECTNESS].tolist()
    pulls = []
    for output in 0.0, 1.0:
        layer = slots.layer._replace(output=dict.fromkeys(indices, output), delta={})
        yolo.delta_yolo_box(layer, 0, location, slots.truth(t))
        pulls.append(np.array([layer.delta.get(index, 0) for index in indices], np.float64))
    weights = pulls[0] - pulls[1]
    return weights, pulls[0] / np.where(weights, weights, np.nan)


def read_yolov5(slots: Slots) -> Reading:
    """A box has no target for each entry, only CIoU. Shown are the outputs that would make that 1."""
    head, layer, net = slots.head, slots.layer, slots.architecture
    assert isinstance(head, YoloV5)
    gains = head.gains_among(net.layers, net.shapes(slots.size.w, slots.size.h), slots.size)
    targets = np.full_like(slots.output, np.nan)
    targets[:, OBJECTNESS] = 0
    box_terms, class_terms = [], []
    votes = np.zeros_like(slots.output[:, FIRST_CLASS:])
    for match in slots.matches:
        at, truth = match.location, slots.truth(match.truth)
        cells = yolov5.in_cells(layer, truth)
        ciou = complete_iou(yolov5.in_cells(layer, yolov5.get_box(layer, 0, at)), cells).value
        centre = (np.array(cells[:2]) - (at % slots.w, at // slots.w % slots.h) + 0.5) / 2
        size = (
            np.sqrt(np.array([truth.w * layer.net_w, truth.h * layer.net_h]) / head.anchors[match.anchor]) / 2
        )
        targets[at, :FIRST_CLASS] = *centre, *size, max(ciou, 0)
        box_terms.append(1 - ciou)
        if head.classes > 1:
            wanted = np.arange(head.classes) == slots.truths[match.truth, 0]
            class_terms.append(cross_entropy(slots.logits[at, FIRST_CLASS:], wanted).mean())
            votes[at] += wanted
            targets[at, FIRST_CLASS:] = votes[at] / votes[at].sum()

    objectness = cross_entropy(slots.logits, targets)[:, OBJECTNESS] * gains.objectness / len(targets)
    matched, count = slots.roles == RESPONSIBLE, max(len(slots.matches), 1)
    terms = {
        "box": (gains.box * sum(box_terms) / count, "gain · mean of 1 − CIoU"),
        "object": (objectness[matched].sum(), "gain · balance · cross-entropy with target CIoU / slots"),
        "no-object": (objectness[~matched].sum(), "gain · balance · cross-entropy with target 0 / slots"),
        "class": (gains.classes * sum(class_terms) / count, "gain · mean cross-entropy"),
    }
    parts = {name: Part(float(value), float(value), formula) for name, (value, formula) in terms.items()}
    return Reading(targets, parts, "the loss itself", last_owns_box=False)


def read_yolov4(slots: Slots) -> Reading:
    """An IoU loss has no target for each entry. Shown are the outputs that would give the truth."""
    assert isinstance(slots.head, YoloV4)
    o, owners = slots.head.options, _owners(slots)
    targets = _yolov4_targets(slots, o, owners)
    stretch = np.ones(targets.shape[1])  # the slope of an output in its σ
    stretch[[X, Y]] = o.scale_x_y
    terms = (targets - slots.output) ** 2 / 2 / stretch
    if not o.new_coords:
        entropies = stretch * cross_entropy(slots.logits, (targets + (stretch - 1) / 2) / stretch)
        terms = np.where(np.isin(range(len(stretch)), (W, H)), terms, entropies)
    terms *= _weights(slots.delta, targets, slots.output)

    masks, term = regions(slots), "½ (target − output)²" if o.new_coords else "cross-entropy"
    masks = {"box": masks.pop("xy") | masks.pop("wh"), **masks}
    formulas = dict.fromkeys(masks, f"normalizer · {term}")
    formulas["box"] = f"normalizer · (2 − w·h) · {term}" + (
        "" if o.new_coords else ", or ½ error² for w and h"
    )
    parts = _parts(slots, masks, terms, formulas)
    if o.iou_loss == yolov4.MSE:
        return Reading(targets, parts, "the sum of squared deltas", last_owns_box=False)

    def misses(kind: int) -> list[float]:
        pairs = [(Box(*slots.boxes[match.location]), slots.truth(match.truth)) for match in slots.matches]
        return [o.iou_normalizer * float(1 - overlaps.overlap_of(kind, *pair)) for pair in pairs]

    formula = "normalizer · (1 − iou_loss), which the fork's deltas follow only roughly"
    parts["box"] = Part(parts["box"].cost, sum(misses(o.iou_loss)), formula)
    if not o.show_details:
        return Reading(targets, parts, "the sum of squared deltas", last_owns_box=False)
    parts = {name: part._replace(cost=o.obj_normalizer * part.cost) for name, part in parts.items()}
    printed = misses(overlaps.GIOU if o.iou_loss == overlaps.GIOU else overlaps.IOU)
    parts["box"] = parts["box"]._replace(cost=sum(printed) / max(len(printed), 1))
    cost_is = "the mean of 1 − IoU plus the other squared deltas, each times its normalizer"
    return Reading(targets, parts, cost_is, last_owns_box=False)


def _yolov4_targets(slots: Slots, o: yolov4.Options, owners: dict[int, list[int]]) -> np.ndarray:
    targets = np.full_like(slots.output, np.nan)
    if o.objectness_smooth and o.obj_normalizer:
        targets[:, OBJECTNESS] = (slots.output + slots.delta / o.obj_normalizer)[:, OBJECTNESS].round(6) + 0.0
    else:
        targets[:, OBJECTNESS] = np.where(slots.roles == IGNORED, np.nan, slots.roles >= PROMOTED)
    floor = 0.0 if o.focal_loss else o.label_smooth_eps / 2
    for at, numbers in owners.items():
        truths, classes = [slots.truth(t) for t in numbers], slots.truths[numbers, 0].astype(int)
        boxes = [yolov4.box_targets(slots.layer, o, at, truth) for truth in truths]
        weights = o.multipliers[classes] * [2 - truth.w * truth.h for truth in truths] + 1e-30
        targets[at, :OBJECTNESS] = np.average(boxes, axis=0, weights=weights)
        targets[at, FIRST_CLASS:] = floor
        smooth = o.objectness_smooth and slots.roles[at] == PROMOTED
        targets[at, FIRST_CLASS + classes] = slots.best_iou[at] ** 2 if smooth else 1 - floor
    return targets


def read_region(slots: Slots) -> Reading:
    """With σ′ on the way back, x, y and objectness descend squared error, as w and h do."""
    assert isinstance(slots.head, Region)
    o = slots.head.options
    targets = np.full_like(slots.output, np.nan)
    targets[slots.delta[:, :OBJECTNESS].any(axis=1), :OBJECTNESS] = 0.5, 0.5, 0, 0  # the anchor itself
    targets[slots.roles == BACKGROUND, OBJECTNESS] = 0
    targets[slots.roles == RESPONSIBLE, FIRST_CLASS:] = 0
    for match in slots.matches:
        at = match.location
        targets[at, :FIRST_CLASS] = *_probe_box(slots, at, match.truth)[1], match.iou if o.rescore else 1
        if o.softmax:
            targets[at, FIRST_CLASS:] = 0
        targets[at, FIRST_CLASS + int(slots.truths[match.truth, 0])] = 1

    slopes = np.vectorize(lambda index: region.slope(slots.layer, index))(slots.indices) if o.early else 1.0
    terms = _weights(slots.delta, targets * slopes, slots.output * slopes) * (targets - slots.output) ** 2 / 2
    logits, wanted = slots.logits[:, FIRST_CLASS:], targets[:, FIRST_CLASS:]
    surprises = np.logaddexp.reduce(logits, axis=1, keepdims=True) - logits
    terms[:, FIRST_CLASS:] = o.class_scale * (
        wanted * surprises if o.softmax else cross_entropy(logits, wanted)
    )
    formulas = dict.fromkeys(regions(slots), "scale · ½ (target − output)²")
    formulas["class"] = "scale · cross-entropy of " + ("the softmax" if o.softmax else "each class")
    return Reading(targets, _parts(slots, regions(slots), terms, formulas), "the sum of squared deltas", True)


def _owners(slots: Slots) -> dict[int, list[int]]:
    """The truths that each slot is trained on."""
    owners = defaultdict(list)
    for at in np.flatnonzero(slots.best_iou > slots.layer.truth_thresh).tolist():
        owners[at].append(int(slots.best_truth[at]))
    for match in slots.matches:
        owners[match.location].append(match.truth)
    return owners


def _weights(delta: np.ndarray, targets: np.ndarray, output: np.ndarray) -> np.ndarray:
    """Such that delta = weight · (target − output)."""
    return delta / np.where(targets == output, np.nan, targets - output)


def _parts(
    slots: Slots, masks: dict[str, np.ndarray], terms: np.ndarray, formulas: dict[str, str]
) -> dict[str, Part]:
    return {
        name: Part(float((slots.delta[at] ** 2).sum()), float(np.nansum(terms[at])), formulas[name])
        for name, at in masks.items()
    }


READERS: dict[type[Head], Callable[[Slots], Reading]] = {
    Region: read_region,
    Yolo: read_yolov3,
    YoloV4: read_yolov4,
    YoloV5: read_yolov5,
}
