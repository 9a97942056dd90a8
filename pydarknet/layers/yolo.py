"""[yolo]: YOLOv3's detection layer. This file reads its options; the loss is in `loss/yolo.py`."""

from typing import Any

import numpy as np

from pydarknet.backends.reference import Array
from pydarknet.dialect import Dialect
from pydarknet.errors import log
from pydarknet.formats.cfg import Section
from pydarknet.formats.data import MAX_CLASSES
from pydarknet.layers.base import Context
from pydarknet.layers.detection_head import DetectionHead, HeadTensors
from pydarknet.layers.passes import Pass
from pydarknet.loss import yolo
from pydarknet.loss.boxes import Box
from pydarknet.loss.objectives import Objective, cross_entropy, squared_error


class Yolo(DetectionHead):
    name = "yolo"
    loss: Any = yolo
    loss_function = "forward_yolo_layer"
    loss_arguments: tuple[Any, ...] = ()  # what its functions take after the layer
    loss_options: tuple[str, ...] = ("ignore_thresh", "truth_thresh")
    cost_is = "the sum of squared deltas"  # these three are for `explain`
    last_owns_box = True  # of several truths in one slot. Otherwise their deltas add up
    box_loss: str | None = None  # the formula of a loss on IoU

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
        section.refuse(map=None)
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

    def details(self) -> str:
        return f"{self.classes} classes"

    def objectives(self) -> tuple[Objective, Objective, Objective, Objective]:
        """What a delta descends in x and y, in w and h, in objectness, and in a class."""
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

    def decode(
        self, output: np.ndarray, thresh: float, net_w: int, net_h: int
    ) -> tuple[np.ndarray, np.ndarray]:
        _, h, w = output.shape
        entries = output.reshape(len(self.mask), 5 + self.classes, h * w)
        cell, n = np.nonzero(thresh < entries[:, yolo.OBJECTNESS].T)  # in C's order: by cell, then anchor
        scores = entries[n, yolo.FIRST_CLASS :, cell] * entries[n, yolo.OBJECTNESS, cell][:, None]
        scores[scores <= thresh] = 0
        locations: Any = n * h * w + cell  # the scalar code takes all of them at once
        with np.errstate(over="ignore"):
            box = self.get_box(self.for_loss(h, w, net_w, net_h, output.reshape(-1)), locations)
            return np.stack(box, axis=1).astype(np.float32), scores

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
