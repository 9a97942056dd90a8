"""From a detection layer's logits to its boxes and scores, by tracing the layer's own functions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pydarknet.export.graph import Symbol
from pydarknet.export.layers import Input
from pydarknet.layers.base import Shape
from pydarknet.layers.head import Head
from pydarknet.layers.region import Region
from pydarknet.layers.yolo import Yolo
from pydarknet.layers.yolov4 import YoloV4
from pydarknet.layers.yolov5 import YoloV5
from pydarknet.loss import region, yolo, yolov4, yolov5
from pydarknet.loss.yolo import FIRST_CLASS, OBJECTNESS, YoloLayer

ENTRIES = FIRST_CLASS + 1  # x, y, w, h, objectness, and one for all the classes


def _by_plane(activate_plane: Callable[..., None], *arguments: Any) -> None:
    for plane in range(ENTRIES):
        activate_plane(plane, *arguments)


def _region(head: Region, slot: YoloLayer, logits: list[Symbol]) -> None:
    region.activate_anchor(0, slot, head.options._replace(softmax=False), logits)
    if head.options.softmax:
        slot.output[FIRST_CLASS] = logits[FIRST_CLASS].then("Softmax", axis=2)


# Each fills `slot.output` from the logits. `slot` is a layer of one slot, which stands for all at once.
ACTIVATORS: dict[type[Head], Callable[[Any, YoloLayer, list[Symbol]], None]] = {
    Yolo: lambda head, slot, logits: _by_plane(yolo.activate_plane, slot, logits),
    YoloV4: lambda head, slot, logits: _by_plane(yolov4.activate_plane, slot, head.options, logits),
    YoloV5: lambda head, slot, logits: _by_plane(yolov5.activate_plane, slot, logits),
    Region: _region,
}


class _Output:
    """Stands for `l.output`. Given one entry's index in every slot, it gives that entry's tensor."""

    def __init__(self, entries: list[Symbol], cells: int) -> None:
        self.entries, self.cells = entries, cells

    def __getitem__(self, indices: np.ndarray) -> Symbol:
        return self.entries[indices.flat[0] // self.cells]


def decode(head: Yolo, x: Input, image: Shape) -> tuple[Symbol, Symbol]:
    """Boxes (N, slots, 4) and scores (N, slots, classes), as `Head.decode` gives them with no threshold."""
    (h, w, c), anchors = x.shape, len(head.mask)
    slots = x.value.reshape(c, h * w).then("Transpose", perm=[0, 2, 1]).reshape(h * w * anchors, c // anchors)
    logits = [slots.slice(2, entry, entry + 1) for entry in range(FIRST_CLASS)]
    logits.append(slots.slice(2, FIRST_CLASS, FIRST_CLASS + head.classes))

    entries = list(logits)
    ACTIVATORS[type(head)](head, head.for_loss(1, 1, image.w, image.h, entries)._replace(classes=1), logits)
    locations: Any = (
        np.arange(anchors * h * w).reshape(anchors, -1).T.reshape(1, -1, 1)
    )  # by cell, then anchor
    box: Any = head.get_box(head.for_loss(h, w, image.w, image.h, _Output(entries, h * w)), locations)
    return slots.graph.concat(box, axis=2), entries[FIRST_CLASS] * entries[OBJECTNESS]
