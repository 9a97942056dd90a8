"""One head's loss on one image, slot by slot."""

from functools import cached_property
from typing import Any

import numpy as np

from pydarknet.detection.evaluate import best_overlaps
from pydarknet.layers.detection_head import DetectionHead, HeadLoss
from pydarknet.layers.passes import Shape
from pydarknet.layers.yolo import Yolo
from pydarknet.loss import report
from pydarknet.loss.boxes import Box
from pydarknet.loss.record import FIELDS, HAS_TARGET, TARGET, WEIGHT
from pydarknet.loss.yolo import FIRST_CLASS, YoloLayer

ROLES = {
    report.BACKGROUND: "background",
    report.IGNORED: "ignored",
    report.PROMOTED: "promoted",
    report.RESPONSIBLE: "responsible",
}
LIKELIEST = 3  # classes listed for a slot that trains none. All of yolov3's would take 30 MB


class Slots:
    """`logits`, `output` and `delta` are (location, entry), in float64. `record` has one more axis."""

    def __init__(self, head: DetectionHead, size: Shape, loss: HeadLoss, truths: np.ndarray) -> None:
        assert loss.record is not None
        self.head, self.size, self.loss, self.truths = head, size, loss, truths
        self.h, self.w = loss.roles.shape[2:]
        self.options = {key: getattr(head, key) for key in head.loss_options}
        self.roles, self.matches = loss.roles.reshape(-1), loss.assignments[0]

        c, h, w = loss.output.shape[1:]
        self.indices = head.entry_indices(Shape(h, w, c))
        self.logits, self.output, self.delta = (
            array.reshape(-1)[self.indices].astype(np.float64)
            for array in (loss.logits, loss.output, loss.delta)
        )
        self.record = loss.record.reshape(-1, FIELDS)[self.indices].astype(np.float64)
        if (
            not self.has_anchors
        ):  # YOLOv1's classes belong to a cell. Count them once, for its responsible slot
            others = np.s_[self.roles != report.RESPONSIBLE, FIRST_CLASS:]
            self.record[others] = self.delta[others] = 0
        with np.errstate(over="ignore"):
            self.boxes = head.boxes(loss.output[0], np.arange(len(self.roles)), size.w, size.h)
        predicted, true = (np.insert(boxes, 0, 0, axis=1) for boxes in (self.boxes, truths[:, 1:]))  # class 0
        self.best_truth, self.best_iou = best_overlaps(predicted, true, 0)  # −1 if it touches none

    @property
    def has_anchors(self) -> bool:
        return isinstance(self.head, Yolo)

    @cached_property
    def layer(self) -> YoloLayer:
        """Only for a head that has anchors."""
        assert isinstance(self.head, Yolo)
        return self.head.for_loss(self.h, self.w, self.size.w, self.size.h, self.loss.output.reshape(-1))

    def truth(self, t: int) -> Box:
        return Box(*self.truths[t, 1:])


def list_slots(slots: Slots) -> list[dict[str, Any]]:
    """A record for each location. The lists in it run over its `entries`."""
    targets = np.where(slots.record[..., HAS_TARGET], slots.record[..., TARGET], np.nan)
    likeliest = np.sort(np.argsort(-slots.output[:, FIRST_CLASS:], axis=1)[:, :LIKELIEST], axis=1)
    trains_classes = slots.delta[:, FIRST_CLASS:].any(axis=1) | (slots.roles >= report.PROMOTED)
    records = []
    for location, role in enumerate(slots.roles.tolist()):
        classes = range(slots.head.classes) if trains_classes[location] else likeliest[location].tolist()
        entries = [*range(FIRST_CLASS), *(FIRST_CLASS + k for k in classes)]
        best_truth = int(slots.best_truth[location])
        records.append(
            {
                "role": ROLES[role],
                "box": _numbers(slots.boxes[location]),
                "best_truth": best_truth if best_truth >= 0 else None,
                "best_iou": _numbers(slots.best_iou[location, None])[0],
                "entries": entries,
                "entry_index": slots.indices[location, entries].tolist(),
                "output": _numbers(slots.output[location, entries]),
                "target": _numbers(targets[location, entries]),
                "weight": _numbers(slots.record[location, entries, WEIGHT]),
                "delta": _numbers(slots.delta[location, entries]),
            }
        )
    return records


def _numbers(values: np.ndarray) -> list[float | None]:
    """To float32's seven digits. JSON has no nan or inf."""
    return [float(f"{value:.7g}") if abs(value) < np.inf else None for value in values.tolist()]
