"""From a detection layer's logits to its boxes and scores, by tracing the layer's own functions."""

from typing import Any

import numpy as np

from pydarknet.export.graph import Symbol
from pydarknet.export.layers import Input
from pydarknet.layers.passes import Shape
from pydarknet.layers.region import Region
from pydarknet.layers.yolo import Yolo
from pydarknet.loss.yolo import FIRST_CLASS, OBJECTNESS


class _Output:
    """Stands for `l.output`. Given one entry's index in every slot, it gives that entry's tensor."""

    def __init__(self, entries: list[Symbol], cells: int) -> None:
        self.entries, self.cells = entries, cells

    def __getitem__(self, indices: np.ndarray) -> Symbol:
        return self.entries[indices.flat[0] // self.cells]


def decode(head: Yolo, x: Input, image: Shape) -> tuple[Symbol, Symbol]:
    """Boxes (N, slots, 4) and scores (N, slots, classes), as `head.decode` gives them with no threshold."""
    (h, w, c), anchors = x.shape, len(head.mask)
    slots = x.value.reshape(c, h * w).then("Transpose", perm=[0, 2, 1]).reshape(h * w * anchors, c // anchors)
    logits = [slots.slice(2, entry, entry + 1) for entry in range(FIRST_CLASS)]
    logits.append(slots.slice(2, FIRST_CLASS, FIRST_CLASS + head.classes))

    entries = list(logits)
    # A layer of one slot and one class stands for all of them at once.
    head.activate_output(head.for_loss(1, 1, image.w, image.h, entries)._replace(classes=1), logits)
    if isinstance(head, Region) and head.options.softmax:
        entries[FIRST_CLASS] = logits[FIRST_CLASS].then("Softmax", axis=2)
    locations: Any = (
        np.arange(anchors * h * w).reshape(anchors, -1).T.reshape(1, -1, 1)
    )  # by cell, then anchor
    box: Any = head.get_box(head.for_loss(h, w, image.w, image.h, _Output(entries, h * w)), locations)
    return slots.graph.concat(box, axis=2), entries[FIRST_CLASS] * entries[OBJECTNESS]
