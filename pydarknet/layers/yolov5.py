"""[yolo] with loss=yolov5. This file reads its options; the loss is in `loss/yolov5.py`."""

from collections.abc import Sequence

import numpy as np

from pydarknet.formats.cfg import Section
from pydarknet.layers.base import Context
from pydarknet.layers.detection_head import HeadTensors, detection_heads
from pydarknet.layers.passes import Pass, Shape
from pydarknet.layers.yolo import Yolo
from pydarknet.loss import yolov5

# The weight of each scale's objectness, finest grid first. Further scales take the last.
BALANCE_OF_THREE = (4.0, 1.0, 0.4)
BALANCE = (4.0, 1.0, 0.25, 0.06)


class YoloV5(Yolo):
    loss, loss_function = yolov5, "forward_yolov5_layer"
    loss_arguments = (False,)  # `darknet`
    loss_options = ("anchor_t",)
    cost_is, last_owns_box, box_loss = "the loss itself", False, "gain · mean of 1 − CIoU"

    def __init__(self, section: Section, context: Context) -> None:
        super().__init__(section, context)
        self.matches_per_truth = self.loss.SIDES * len(self.mask)
        self.layers = context.earlier  # the network's list, which the later layers will join
        self.anchor_t = section.number("anchor_t", yolov5.ANCHOR_T, low=1)
        keys = "box_gain", "obj_gain", "cls_gain", "balance"
        self.gains = {key: section.number(key, low=0) for key in keys if section.text(key, None) is not None}

    def details(self) -> str:
        return f"{self.classes} classes, yolov5"

    def predict(self, run: Pass, tensors: HeadTensors) -> None:
        images, planes, _, _ = tensors.output.shape
        layer, logits, report = self.on_device(run, tensors), tensors.logits.flat(), tensors.report
        run.ops.each(self.loss.activate_plane, images * planes, layer, *self.loss_arguments, logits)
        if report:
            gains = self.gains_among(run.shapes, run.key.size)
            counts = run.new((images,), np.int32)
            run.ops.each(self.loss.count_matches, images, layer, self.anchor_t, self.truths(run), counts)
            options = gains, self.anchor_t, images // run.key.subdivisions, counts
            run.ops.each(
                self.loss.forward_yolov5_layer,
                images,
                layer,
                *self.loss_arguments,
                logits,
                *options,
                self.truths(run),
                report,
            )

    def gains_among(self, shapes: Sequence[Shape], image: Shape) -> yolov5.Gains:
        """Unless the cfg says otherwise, YOLOv5's for this many scales, classes and pixels."""
        cells = {at.index: shapes[at.index].h * shapes[at.index].w for at in detection_heads(self.layers)}
        finer = sum(count > cells[self.index] for count in cells.values())
        balance = BALANCE_OF_THREE if len(cells) == 3 else BALANCE
        share = 3 / len(cells)
        gains = {
            "box_gain": 0.05 * share,
            "obj_gain": image.w * image.h / 640**2 * share,
            "cls_gain": 0.5 * self.classes / 80 * share,
            "balance": balance[min(finer, len(balance) - 1)],
        } | self.gains
        return self.loss.Gains(gains["box_gain"], gains["obj_gain"] * gains["balance"], gains["cls_gain"])


class YoloV5Darknet(YoloV5):
    """YOLOv5's targets and loss, on boxes that the AlexeyAB fork can decode."""

    loss_arguments = (True,)

    def __init__(self, section: Section, context: Context) -> None:
        super().__init__(section, context)
        if section.number("scale_x_y", 1.0) != 2:
            raise section.error("loss=yolov5-darknet needs the line scale_x_y=2", "scale_x_y")

    def details(self) -> str:
        return f"{super().details()}-darknet"
