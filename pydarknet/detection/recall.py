"""How many truths the network proposes a box for, of whatever class: C's `validate_detector_recall`."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pydarknet.data.dataset import Dataset
from pydarknet.detection.evaluate import best_overlaps, prepare_all
from pydarknet.detection.find import decode_heads
from pydarknet.detection.inputs import PreparedImage
from pydarknet.detection.nms import suppress
from pydarknet.layers.detection_head import detection_heads
from pydarknet.network.network import Network

LEAST_OBJECTNESS = 0.001
NMS_THRESH = 0.4
IOU_THRESH = 0.5


class Tally(NamedTuple):
    """Sums over the images so far."""

    images: int = 0
    proposals: int = 0
    truths: int = 0
    recalled: int = 0
    iou_sum: float = 0.0  # of each truth with its best proposal


def tally_recall(
    network: Network, dataset: Dataset, letterbox: bool, nms: float = NMS_THRESH
) -> Iterator[Tally]:
    """The tally after each image."""
    tally = Tally()
    for index, prepared in enumerate(prepare_all(dataset.paths, network, letterbox, dataset.unreadable)):
        boxes = np.empty((0, 4)) if prepared is None else _proposals(network, prepared, nms)
        truths = dataset.truths(index)
        truths[:, 0] = 0
        _, ious = best_overlaps(truths, np.insert(boxes, 0, 0, axis=1), 0)
        tally = Tally(
            index + 1,
            tally.proposals + len(boxes),
            tally.truths + len(truths),
            tally.recalled + int(np.count_nonzero(ious > IOU_THRESH)),
            tally.iou_sum + float(ious.sum()),
        )
        yield tally


def _proposals(network: Network, prepared: PreparedImage, nms: float) -> np.ndarray:
    """The boxes that survive suppression by objectness alone: C's `do_nms_obj`."""
    outputs = network.forward(prepared.input)
    boxes, _ = decode_heads(network, outputs, prepared, LEAST_OBJECTNESS)
    objectness = np.concatenate(
        [
            head.objectness(output[0])[head.candidates(output[0], LEAST_OBJECTNESS)]
            for head, output in zip(detection_heads(network.heads), outputs, strict=True)
        ]
    )
    rows, _ = suppress(boxes, np.where(objectness > LEAST_OBJECTNESS, objectness, 0)[:, None], nms)
    return boxes[rows]
