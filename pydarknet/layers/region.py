"""[region]: YOLOv2's detection layer. This file reads its options; the loss is in `loss/region.py`."""

from typing import Any

import numpy as np

from pydarknet.backends.reference import Array
from pydarknet.backends.tape import Tensor
from pydarknet.formats.cfg import Section
from pydarknet.layers.base import Context
from pydarknet.layers.detection_head import HeadTensors
from pydarknet.layers.passes import Pass
from pydarknet.layers.yolo import Yolo
from pydarknet.loss import region
from pydarknet.loss.objectives import SOFTMAX, Objective, cross_entropy, squared_error
from pydarknet.loss.yolo import YoloLayer


class Region(Yolo):
    """Its `anchors` are in cells, not pixels."""

    name = "region"
    loss, loss_function = region, "forward_region_layer"
    loss_options = ("ignore_thresh",)

    def __init__(self, section: Section, context: Context) -> None:
        super().__init__(section, context)
        self.options = self.loss.Options(
            softmax=bool(section.integer("softmax", 0)),
            bias_match=bool(section.integer("bias_match", 0)),
            rescore=bool(section.integer("rescore", 0)),
            early=context.dialect.early_region,
            coord_scale=section.number("coord_scale", 1.0, low=0),
            object_scale=section.number("object_scale", 1.0, low=0),
            noobject_scale=section.number("noobject_scale", 1.0, low=0),
            class_scale=section.number("class_scale", 1.0, low=0),
        )
        section.refuse(coords=4, background=0, tree=None, focal_loss=0)
        section.ignore("absolute", "log", "sqrt", "mask_scale", "classfix")
        if self.options.early:
            section.refuse(classfix=0)
            if not self.options.softmax:
                raise section.error(
                    "without softmax the fork leaves the classes unsquashed, which is not supported; "
                    "set softmax=1, or use -dialect pjreddie",
                    "softmax",
                )

    def read_assignment(self, section: Section) -> None:
        self.mask = tuple(range(len(self.anchors)))
        self.ignore_thresh, self.truth_thresh = section.number("thresh", 0.5, low=0), 1.0

    def for_loss(
        self, h: int, w: int, net_w: int, net_h: int, output: Array = None, delta: Array = None
    ) -> YoloLayer:
        in_pixels = self.anchors * np.array([net_w / w, net_h / h], np.float32)
        return super().for_loss(h, w, net_w, net_h, output, delta)._replace(biases=in_pixels.reshape(-1))

    def objectives(self) -> tuple[Objective, Objective, Objective, Objective]:
        classes = SOFTMAX if self.options.softmax else cross_entropy()
        return squared_error(), squared_error(), squared_error(), classes

    def activate_output(self, layer: YoloLayer, logits: Any) -> None:
        self.loss.activate_anchor(
            0, layer, self.options._replace(softmax=False), logits
        )  # export adds a softmax

    def predict(self, run: Pass, tensors: HeadTensors) -> None:
        images, layer = run.key.images, self.on_device(run, tensors)
        run.ops.each(self.loss.activate_anchor, images * layer.n, layer, self.options, tensors.logits.flat())
        if tensors.report:
            run.ops.each(
                self.loss.forward_region_layer,
                images,
                layer,
                self.options,
                run.seen,
                self.truths(run),
                tensors.report,
            )

    def backward(self, run: Pass, delta: Tensor, *inputs: Tensor) -> None:
        if not self.options.early:
            tensors = run.saved[self.index]
            images, planes, _, _ = tensors.output.shape
            layer, logit_delta = self.on_device(run, tensors), run.new(tensors.output.shape)
            run.ops.each(self.loss.backward_plane, images * planes, layer, logit_delta.flat())
            delta = logit_delta.channels_last()
        super().backward(run, delta, *inputs)
