"""What only a particular loss can say of its deltas: the targets, and the function that they descend.

A new loss needs one function from `Slots` to `Reading`, and a line in `READERS`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pydarknet.layers.head import Head
from pydarknet.layers.yolo import Yolo
from pydarknet.layers.yolov5 import YoloV5
from pydarknet.loss import yolo, yolov5
from pydarknet.loss.ciou import complete_iou
from pydarknet.loss.report import BACKGROUND, PROMOTED, RESPONSIBLE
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
    parts = {
        name: Part(
            float((slots.delta[at] ** 2).sum()), float(np.nansum((weights * terms)[at])), formulas[name]
        )
        for name, at in regions(slots).items()
    }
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


READERS: dict[type[Head], Callable[[Slots], Reading]] = {Yolo: read_yolov3, YoloV5: read_yolov5}
