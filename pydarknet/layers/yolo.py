"""[yolo]: YOLOv3's detection layer. This file reads its options; the loss is in `loss/yolo.py`."""

import math
from typing import Any

import numpy as np

from pydarknet.backends.reference import Array
from pydarknet.dialect import Dialect
from pydarknet.errors import log
from pydarknet.formats.cfg import Section
from pydarknet.formats.data import MAX_CLASSES
from pydarknet.layers.base import Context
from pydarknet.layers.detection_head import DetectionHead, HeadTensors
from pydarknet.layers.passes import Pass, Shape
from pydarknet.loss import yolo
from pydarknet.loss.boxes import Box
from pydarknet.loss.objectives import Objective, cross_entropy, squared_error


class Yolo(DetectionHead):
    name = "yolo"
    loss: Any = yolo
    loss_function = "forward_yolo_layer"
    loss_arguments: tuple[Any, ...] = ()  # what its functions take after the layer
    loss_options: tuple[str, ...] = ("ignore_thresh", "truth_thresh")
    first_class = yolo.FIRST_CLASS  # among a slot's entries. Objectness is the entry before it

    def __init__(self, section: Section, context: Context) -> None:
        if section.kind == "yolo":
            self.loss_reason = _why_this_loss(section, context.dialect)
        super().__init__(section, context)
        self.classes = section.integer("classes", 20, low=1, high=MAX_CLASSES)
        self.anchors = _read_anchors(section)
        self.jitter = section.number("jitter", 0.2, low=0, high=1)
        self.random = section.number("random", 0.0, low=0)
        self.max_boxes = section.integer("max", low=1) if "max" in section else None
        if context.dialect.crops:
            self.resize = section.number("resize", 1.0, low=0.01, high=100)
        self.prior = section.number("prior", 0.0, low=0, high=0.5)
        self.read_assignment(section)
        self.channels_per_class = len(self.mask)

    def read_assignment(self, section: Section) -> None:
        self.mask = section.integers("mask", tuple(range(len(self.anchors))))
        if not all(0 <= anchor < len(self.anchors) for anchor in self.mask):
            raise section.error(
                f"mask counts anchors from 0 to {len(self.anchors) - 1}; fix mask or num", "mask"
            )
        self.ignore_thresh = section.number("ignore_thresh", 0.5, low=0)
        self.truth_thresh = section.number("truth_thresh", 1.0, low=0)

    def start_logits(self, values: dict[str, np.ndarray]) -> None:
        """With `prior`, every slot starts with that objectness, and each class at 1 / classes."""
        if self.prior and "biases" in values:
            biases = values["biases"].reshape(len(self.mask), self.first_class + self.classes, -1)
            biases[:, self.first_class - 1] = math.log(self.prior / (1 - self.prior))
            biases[:, self.first_class :] = -math.log(max(self.classes - 1, 1))
            values["weights"] *= 0.1

    def wanted_channels(self, classes: int) -> int:
        return len(self.mask) * (self.first_class + classes)

    def objectives(self) -> tuple[Objective, Objective, Objective, Objective]:
        return cross_entropy(), squared_error(), cross_entropy(), cross_entropy()

    def activate_output(self, layer: yolo.YoloLayer, logits: Any) -> None:
        """Fill one anchor's output, as plain Python."""
        for plane in range(5 + layer.classes):
            self.loss.activate_plane(plane, layer, *self.loss_arguments, logits)

    def predict(self, run: Pass, tensors: HeadTensors) -> None:
        images, planes, _, _ = tensors.output.shape
        layer = self.on_device(run, tensors)
        run.ops.each(self.loss.activate_plane, images * planes, layer, tensors.logits.flat())
        if tensors.report:
            run.ops.each(self.loss.forward_yolo_layer, images, layer, self.truths(run), tensors.report)

    def entry_indices(self, shape: Shape) -> np.ndarray:
        locations: Any = np.arange(len(self.mask) * shape.h * shape.w)[:, None]
        entries: Any = np.arange(yolo.FIRST_CLASS + self.classes)
        return np.asarray(yolo.entry_index(self.for_loss(shape.h, shape.w, 1, 1), 0, locations, entries))

    def by_slot(self, output: np.ndarray) -> np.ndarray:
        """(anchor, entry, cell)"""
        return output.reshape(len(self.mask), self.first_class + self.classes, -1)

    def objectness(self, output: np.ndarray) -> np.ndarray:
        return self.by_slot(output)[:, self.first_class - 1].T

    def scores(self, output: np.ndarray, n: np.ndarray, cell: np.ndarray) -> np.ndarray:
        return self.by_slot(output)[n, self.first_class :, cell] * self.objectness(output)[cell, n, None]

    def boxes(self, output: np.ndarray, locations: Any, net_w: int, net_h: int) -> np.ndarray:
        """The scalar code takes all the locations at once."""
        _, h, w = output.shape
        return np.stack(
            self.get_box(self.for_loss(h, w, net_w, net_h, output.reshape(-1)), locations), axis=1
        )

    def get_box(self, layer: yolo.YoloLayer, location: int) -> Box:
        """What a slot of the first image predicts."""
        return self.loss.get_yolo_box(layer, *self.loss_arguments, 0, location)

    def on_device(self, run: Pass, tensors: HeadTensors) -> yolo.YoloLayer:
        _, _, h, w = tensors.output.shape
        delta = tensors.delta.flat() if tensors.delta else None
        layer = self.for_loss(h, w, run.key.size.w, run.key.size.h, tensors.output.flat(), delta)
        return layer._replace(
            biases=run.backend.from_host(layer.biases),
            mask=run.backend.from_host(layer.mask),
            record=tensors.record and tensors.record.flat(),
        )

    def for_loss(
        self, h: int, w: int, net_w: int, net_h: int, output: Array = None, delta: Array = None
    ) -> yolo.YoloLayer:
        """This layer on a grid of h × w cells, as the loss's functions take it."""
        return self.loss.YoloLayer(
            w=w,
            h=h,
            n=len(self.mask),
            classes=self.classes,
            net_w=net_w,
            net_h=net_h,
            total=len(self.anchors),
            biases=self.anchors.reshape(-1),
            mask=np.array(self.mask),
            ignore_thresh=self.ignore_thresh,
            truth_thresh=self.truth_thresh,
            output=output,
            delta=delta,
        )


def _why_this_loss(section: Section, dialect: Dialect) -> str:
    if "loss" in section:
        return f"{section.where('loss')} has loss={section.text('loss')}"
    other = "; loss=yolov3 in each [yolo] selects the original's yolo.py" * (dialect.loss != "yolov3")
    return f"that of the {dialect.name} dialect{other}"


def _read_anchors(section: Section) -> np.ndarray:
    total = section.integer("num", 1, low=1)
    sizes = section.numbers("anchors")
    found = f"num={total} needs {2 * total} numbers in anchors, and there are {len(sizes)}"
    if len(sizes) < 2 * total:
        raise section.error(f"{found}; fix anchors or num", "anchors")
    if len(sizes) > 2 * total:
        log.warning("%s: %s; the rest are not used", section.where("anchors"), found)
    if min(sizes[: 2 * total]) <= 0:
        raise section.error("anchors are widths and heights in pixels, and must be above 0", "anchors")
    return np.array(sizes[: 2 * total], np.float32).reshape(total, 2)
