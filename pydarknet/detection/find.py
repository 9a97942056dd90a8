"""Run the network on a picture, and give its objects in the image's own coordinates."""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pydarknet.data.images import letterbox_size
from pydarknet.detection.inputs import PreparedImage
from pydarknet.detection.nms import NMS_THRESH, suppress
from pydarknet.formats.tree import read_map
from pydarknet.layers.detection_head import detection_heads
from pydarknet.layers.region import Region
from pydarknet.network.network import Network


class Detection(NamedTuple):
    """One object."""

    name: str
    class_id: int
    confidence: float  # objectness × class probability
    box: tuple[float, float, float, float]  # left, top, right, bottom in pixels, clipped to the image


class Detections(NamedTuple):
    """An image's objects as arrays, most confident first. A box appears once for each of its classes."""

    boxes: np.ndarray  # (n, 4) centre x, y, w, h relative to the image, not clipped
    classes: np.ndarray
    scores: np.ndarray
    width: int  # of the image
    height: int

    def corners(self) -> np.ndarray:
        """(n, 4) left, top, right, bottom in pixels, clipped to the image."""
        centres, halves = self.boxes[:, :2], self.boxes[:, 2:] / 2
        relative = np.hstack([centres - halves, centres + halves]).clip(0, 1)
        return relative * (self.width, self.height, self.width, self.height)

    def rows(self) -> Iterator[tuple[int, float, Any]]:
        """Each object's class, score and corners."""
        return zip(self.classes.tolist(), self.scores.tolist(), self.corners().tolist(), strict=True)

    def detections(self, names: Sequence[str]) -> list[Detection]:
        return [
            Detection(names[class_id], class_id, score, tuple(box)) for class_id, score, box in self.rows()
        ]


def find_objects(
    network: Network, prepared: PreparedImage, thresh: float, nms: float = NMS_THRESH
) -> Detections:
    """C's `network_predict`, `get_network_boxes` and `do_nms_sort`."""
    return objects_in(network, network.forward(prepared.input), prepared, thresh, nms)


def forward_batches(
    network: Network, pictures: Iterable[PreparedImage]
) -> Iterator[tuple[PreparedImage, list[np.ndarray]]]:
    """Each picture with its heads' outputs. A pass takes as many pictures as suit the device."""
    waiting = iter(pictures)
    while batch := list(islice(waiting, network.ops.inference_batch)):
        outputs = network.forward(np.concatenate([picture.input for picture in batch]))
        for index, picture in enumerate(batch):
            yield picture, [output[index : index + 1] for output in outputs]


def objects_in(
    network: Network,
    outputs: Sequence[np.ndarray],
    prepared: PreparedImage,
    thresh: float,
    nms: float = NMS_THRESH,
    hier: float | None = None,
) -> Detections:
    """The same, from the heads' outputs for this picture."""
    height, width = prepared.image.shape[:2]
    boxes, scores = decode_heads(network, outputs, prepared, thresh, hier)
    rows, classes = suppress(boxes, scores, nms, detection_heads(network.heads)[-1].nms_beta)
    return Detections(boxes[rows], classes, scores[rows, classes], width, height)


def decode_heads(
    network: Network,
    outputs: Sequence[np.ndarray],
    prepared: PreparedImage,
    thresh: float,
    hier: float | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """`decode_outputs` for one picture, with the boxes relative to the image."""
    net_h, net_w = prepared.input.shape[2:]
    height, width = prepared.image.shape[:2]
    boxes, scores = decode_outputs(network, [output[0] for output in outputs], net_w, net_h, thresh, hier)
    if prepared.letterbox:
        boxes = undo_letterbox(boxes, width, height, net_w, net_h)
    return boxes, scores


def decode_outputs(
    network: Network, outputs: Sequence[np.ndarray], net_w: int, net_h: int, thresh: float, hier: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """Every head's `decode` of its (C, H, W) output, joined. `hier` holds for this call only."""
    network.architecture.require("detector")
    decoded = []
    for head, output in zip(detection_heads(network.heads), outputs, strict=True):
        if hier is not None and isinstance(head, Region):
            head = copy(head)
            head.hier = hier
        decoded.append(head.decode(output, thresh, net_w, net_h))
    boxes, scores = (np.concatenate(parts) for parts in zip(*decoded, strict=True))
    return boxes, scores


def set_hierarchy(network: Network, hier: float | None = None, map_file: Path | None = None) -> None:
    """For YOLO9000: `-hier`, and the `map` of a .data file. As in C, a net without a tree ignores both."""
    for head in network.heads:
        if isinstance(head, Region) and head.tree:
            head.hier = head.hier if hier is None else hier
            head.class_map = None if map_file is None else read_map(map_file, head.classes)


def undo_letterbox(boxes: np.ndarray, image_w: int, image_h: int, net_w: int, net_h: int) -> np.ndarray:
    """Boxes relative to the network's input, made relative to the image: C's `correct_yolo_boxes`.

    As in C, the margin is exactly half of what is left over, though `letterbox_image` rounds it down.
    """
    filled = np.divide(letterbox_size(image_w, image_h, net_w, net_h), (net_w, net_h))
    centres = (boxes[:, :2] - (1 - filled) / 2) / filled
    return np.hstack([centres, boxes[:, 2:] / filled]).astype(np.float32)
