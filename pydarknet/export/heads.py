"""From a detection layer's logits to its boxes and scores, by tracing the layer's own functions."""

import math
from typing import Any

import numpy as np

from pydarknet.export.graph import Symbol
from pydarknet.export.layers import Input, softmax_by_group
from pydarknet.layers.detection_head import DetectionHead
from pydarknet.layers.gaussian import DEVIATIONS, MEANS, GaussianYolo
from pydarknet.layers.passes import Shape
from pydarknet.layers.region import Region
from pydarknet.layers.yolo import Yolo
from pydarknet.layers.yolov1 import YoloV1
from pydarknet.loss.yolo import FIRST_CLASS, OBJECTNESS


class _Output:
    """Stands for `l.output`. Given one entry's index in every slot, it gives that entry's tensor."""

    def __init__(self, entries: list[Symbol], cells: int) -> None:
        self.entries, self.cells = entries, cells

    def __getitem__(self, indices: np.ndarray) -> Symbol:
        return self.entries[indices.flat[0] // self.cells]


class _Flat:
    """Stands for a flat `l.output`. Given indices, it gathers them."""

    def __init__(self, value: Symbol) -> None:
        self.value = value

    def __getitem__(self, indices: Any) -> Symbol:
        return self.value.take(indices, 1)


def decode(head: DetectionHead, x: Input, image: Shape) -> tuple[Symbol, Symbol]:
    """Boxes (N, slots, 4) and scores (N, slots, classes), as `head.boxes` and `head.scores` give them."""
    if isinstance(head, YoloV1):
        return _decode_yolov1(head, x)
    if isinstance(head, Yolo):
        return _decode_yolo(head, x, image)
    raise head.section.error("this kind of layer cannot be exported")


def _by_cell(anchors: int, cells: int) -> Any:
    """Every location, by cell and then anchor."""
    return np.arange(anchors * cells).reshape(anchors, -1).T.reshape(-1)


def _decode_yolov1(head: YoloV1, x: Input) -> tuple[Symbol, Symbol]:
    flat, locations = x.value.reshape(math.prod(x.shape)), _by_cell(len(head.mask), head.side**2)
    box = head.loss.get_box(head.layer._replace(output=_Flat(flat)), 0, locations)
    indices = head.entry_indices(x.shape)[locations]
    classes = flat.take(indices[:, FIRST_CLASS:].reshape(-1), 1).reshape(len(locations), head.classes)
    if head.layer.softmax:
        classes = classes.then("Softmax", axis=2)
    boxes = flat.graph.concat([part.reshape(len(locations), 1) for part in box], axis=2)
    return boxes, classes * flat.take(indices[:, OBJECTNESS], 1).reshape(len(locations), 1)


def _decode_yolo(head: Yolo, x: Input, image: Shape) -> tuple[Symbol, Symbol]:
    (h, w, c), anchors = x.shape, len(head.mask)
    slots = x.value.reshape(c, h * w).then("Transpose", perm=[0, 2, 1]).reshape(h * w * anchors, c // anchors)
    box_entries = range(8)[MEANS] if isinstance(head, GaussianYolo) else range(OBJECTNESS)
    logits = [slots.slice(2, entry, entry + 1) for entry in (*box_entries, head.first_class - 1)]
    logits.append(slots.slice(2, head.first_class, head.first_class + head.classes))

    entries = list(logits)
    # A layer of one slot and one class stands for all of them at once.
    head.activate_output(head.for_loss(1, 1, image.w, image.h, entries)._replace(classes=1), logits)
    if isinstance(head, Region) and head.tree:
        conditional = softmax_by_group(logits[FIRST_CLASS], h * w * anchors, head.tree.starts)
        entries[FIRST_CLASS] = head.tree.absolute(conditional)
    elif isinstance(head, Region) and head.options.softmax:
        entries[FIRST_CLASS] = logits[FIRST_CLASS].then("Softmax", axis=2)
    elif isinstance(head, GaussianYolo):
        deviations = slots.take(np.arange(8)[DEVIATIONS], 2).then("Sigmoid")
        entries[OBJECTNESS] = entries[OBJECTNESS] * (1 - deviations.then("ReduceMean", axes=[2]))
    locations = _by_cell(anchors, h * w).reshape(1, -1, 1)
    box: Any = head.get_box(head.for_loss(h, w, image.w, image.h, _Output(entries, h * w)), locations)
    return slots.graph.concat(box, axis=2), entries[FIRST_CLASS] * entries[OBJECTNESS]
