"""`pydarknet explain`: the loss of one labelled image, taken apart.

`explain` gives plain data, which is the JSON file. `text` and `page` only show that data.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pydarknet.errors import DarknetError
from pydarknet.layers.detection_head import detection_heads
from pydarknet.layers.passes import Shape
from pydarknet.network.network import Network
from pydarknet.study.explain.parts import list_parts
from pydarknet.study.explain.slots import Slots, list_slots
from pydarknet.study.explain.truths import list_anchors, list_truths

FORMAT = 1


def explain(
    network: Network,
    image: np.ndarray,
    truths: np.ndarray,
    names: Sequence[str],
    *,
    training: bool,
    anchor_t: float,
) -> dict[str, Any]:
    """Run `network.loss` on one (C, H, W) input and its (n, 5) truths. docs/explain.md lists the result.

    `anchor_t` is for the comparison with YOLOv5's assignment, at heads that have none of their own.
    """
    size = Shape(h=image.shape[1], w=image.shape[2], c=image.shape[0])
    losses = network.loss(image[None], [truths], training=training, record=True)
    if not all(math.isfinite(loss.cost) for loss in losses):
        raise DarknetError(
            "the loss of this image is not finite; are these weights from a run that diverged?"
        )
    heads = [
        Slots(head, size, loss, truths)
        for head, loss in zip(detection_heads(network.heads), losses, strict=True)
    ]
    anchors = list_anchors(heads)
    return {
        "format": FORMAT,
        "width": size.w,
        "height": size.h,
        "names": list(names),
        "training": training,
        "anchor_t": heads[0].options.get("anchor_t", anchor_t),
        "loss": sum(loss.cost for loss in losses) / len(losses),
        "anchors": [anchor._asdict() for anchor in anchors],
        "heads": [
            {
                "layer": slots.head.index,
                "rows": slots.h,
                "columns": slots.w,
                "mask": list(slots.head.mask),
                "options": slots.options,
                "cost": slots.loss.cost,
                "cost_is": slots.head.cost_is,
                "parts": list_parts(slots),
                "slots": list_slots(slots),
            }
            for slots in heads
        ],
        "truths": list_truths(heads, anchors, anchor_t),
    }
