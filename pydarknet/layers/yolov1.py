"""[detection]: YOLOv1's detection layer. This file reads its options; the loss is in `loss/yolov1.py`."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from pydarknet.formats.cfg import Section
from pydarknet.formats.data import MAX_CLASSES
from pydarknet.layers.base import Context
from pydarknet.layers.detection_head import DetectionHead, HeadTensors
from pydarknet.layers.head import Read
from pydarknet.layers.passes import Pass, Shape
from pydarknet.loss import yolov1
from pydarknet.loss.objectives import SOFTMAX, Objective, squared_error
from pydarknet.loss.report import RESPONSIBLE
from pydarknet.loss.stats import Stats
from pydarknet.loss.yolo import FIRST_CLASS, OBJECTNESS


@dataclass(frozen=True)
class DetectionStats(Stats):
    all_classes: float  # over the cells with a truth, the sum of each one's mean class output

    def __str__(self) -> str:
        return (
            f"Detection Avg IOU: {self.avg_iou:f}, Pos Cat: {self.avg_class:f}, "
            f"All Cat: {self.all_classes / max(self.count, 1):f}, Pos Obj: {self.avg_obj:f}, "
            f"Any Obj: {self.avg_no_obj:f}, count: {self.count}"
        )


class YoloV1(DetectionHead):
    """It has no anchors, and its `mask` only counts a cell's boxes."""

    name = "detection"
    fixes_size = True
    loss: Any = yolov1
    loss_function = "forward_detection_layer"
    loss_options = ()
    anchors = np.zeros((0, 2), np.float32)
    max_boxes = None

    def __init__(self, section: Section, context: Context) -> None:
        super().__init__(section, context)
        self.classes = section.integer("classes", 1, low=1, high=MAX_CLASSES)
        self.side, n = section.integer("side", 7, low=1), section.integer("num", 1, low=1, high=1000)
        self.mask, self.channels_per_class = tuple(range(n)), self.side**2
        self.jitter = section.number("jitter", 0.2, low=0, high=1)
        flags = {key: section.integer(key, 0) for key in ("sqrt", "rescore", "softmax")}
        scales = {
            f"{part}_scale": section.number(f"{part}_scale", 1.0, low=0)
            for part in ("coord", "object", "noobject", "class")
        }
        self.layer = self.loss.DetectionLayer(self.side, n, self.classes, **flags, **scales)
        section.refuse(coords=4)
        section.ignore("max", "reorg")

    def shape(self, *inputs: Shape) -> Shape:
        if math.prod(inputs[0]) != (wanted := self.loss.outputs(self.layer)):
            raise self.section.error(
                f"side={self.side}, num={len(self.mask)} and {self.classes} classes need {wanted} inputs, "
                f"got {math.prod(inputs[0])}; set output={wanted} in the [connected] above"
            )
        return inputs[0]

    def grid(self, shape: Shape) -> tuple[int, int]:
        return self.side, self.side

    def objectives(self) -> tuple[Objective, Objective, Objective, Objective]:
        return (
            squared_error(),
            squared_error(),
            squared_error(),
            SOFTMAX if self.layer.softmax else squared_error(),
        )

    def predict(self, run: Pass, tensors: HeadTensors) -> None:
        arrays = {name: getattr(tensors, name) for name in ("output", "delta", "record")}
        layer = self.layer._replace(**{name: tensor and tensor.flat() for name, tensor in arrays.items()})
        run.ops.each(self.loss.activate_image, run.key.images, layer, tensors.logits.flat())
        if tensors.report:
            run.ops.each(
                self.loss.forward_detection_layer, run.key.images, layer, self.truths(run), tensors.report
            )

    def entry_indices(self, shape: Shape) -> np.ndarray:
        locations = np.arange(len(self.mask) * self.side**2)
        entries = range(FIRST_CLASS + self.classes)
        return np.stack([self.loss.entry_index(self.layer, 0, locations, entry) for entry in entries], axis=1)

    def boxes(self, output: np.ndarray, locations: np.ndarray, net_w: int, net_h: int) -> np.ndarray:
        return np.stack(
            self.loss.get_box(self.layer._replace(output=output.reshape(-1)), 0, locations), axis=1
        )

    def objectness(self, output: np.ndarray) -> np.ndarray:
        return self._entries(output)[:, OBJECTNESS].reshape(len(self.mask), -1).T

    def candidates(self, output: np.ndarray, thresh: float) -> np.ndarray:
        """Every slot. An output may be above 1, so a low objectness does not rule a high score out."""
        return np.ones_like(self.objectness(output), bool)

    def scores(self, output: np.ndarray, n: np.ndarray, cell: np.ndarray) -> np.ndarray:
        entries = self._entries(output)[n * self.side**2 + cell]
        return entries[:, FIRST_CLASS:] * entries[:, OBJECTNESS, None]

    def _entries(self, output: np.ndarray) -> np.ndarray:
        return output.reshape(-1)[self.entry_indices(self.input_shape)]

    def stats(self, run: Pass, read: Read) -> list[Stats]:
        tensors, images = run.saved[self.index], run.key.images
        classes = read(tensors.output).reshape(images, -1)[
            :, self.entry_indices(self.input_shape)[:, FIRST_CLASS:]
        ]
        responsible = read(tensors.report.roles).reshape(images, -1) == RESPONSIBLE
        sums = (classes.mean(axis=2) * responsible).reshape(run.key.subdivisions, -1).sum(axis=1).tolist()
        return [
            DetectionStats(**vars(stats), all_classes=total)
            for stats, total in zip(super().stats(run, read), sums, strict=True)
        ]
