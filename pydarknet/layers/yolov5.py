"""[yolo] with loss=yolov5. This file reads its options; the loss is in `loss/yolov5.py`."""

from collections.abc import Sequence

from pydarknet.formats.cfg import Section
from pydarknet.layers.base import Context, Layer, Shape
from pydarknet.layers.head import Head, HeadTensors
from pydarknet.layers.passes import Pass
from pydarknet.layers.yolo import Yolo
from pydarknet.loss import yolov5
from pydarknet.loss.boxes import Box
from pydarknet.loss.yolo import YoloLayer

# The weight of each scale's objectness, finest grid first. Further scales take the last.
BALANCE_OF_THREE = (4.0, 1.0, 0.4)
BALANCE = (4.0, 1.0, 0.25, 0.06)


class YoloV5(Yolo):
    loss_options = ("anchor_t",)

    def __init__(self, section: Section, context: Context) -> None:
        super().__init__(section, context)
        self.matches_per_truth = yolov5.SIDES * len(self.mask)
        self.anchor_t = section.number("anchor_t", yolov5.ANCHOR_T, low=1)
        keys = "box_gain", "obj_gain", "cls_gain", "balance"
        self.gains = {key: section.number(key, low=0) for key in keys if section.text(key, None) is not None}

    def details(self) -> str:
        return f"{self.classes} classes, yolov5"

    def get_box(self, layer: YoloLayer, location: int) -> Box:
        return yolov5.get_box(layer, 0, location)

    def predict(self, run: Pass, tensors: HeadTensors) -> None:
        images, planes, _, _ = tensors.output.shape
        layer, logits, report = self.on_device(run, tensors), tensors.logits.flat(), tensors.report
        run.ops.each(yolov5.activate_plane, images * planes, layer, logits)
        if report:
            gains = self.gains_among(run.layers, run.shapes, run.key.size)
            subdivision = images // run.key.subdivisions
            run.ops.each(yolov5.assign_truths, images, layer, self.anchor_t, run.truths, report)
            run.ops.each(yolov5.forward_layer, images, layer, logits, gains, subdivision, run.truths, report)

    def gains_among(self, layers: Sequence[Layer], shapes: Sequence[Shape], image: Shape) -> yolov5.Gains:
        """Unless the cfg says otherwise, YOLOv5's for this many scales, classes and pixels."""
        cells = {at.index: shapes[at.index].h * shapes[at.index].w for at in layers if isinstance(at, Head)}
        finer = sum(count > cells[self.index] for count in cells.values())
        balance = BALANCE_OF_THREE if len(cells) == 3 else BALANCE
        share = 3 / len(cells)
        gains = {
            "box_gain": 0.05 * share,
            "obj_gain": image.w * image.h / 640**2 * share,
            "cls_gain": 0.5 * self.classes / 80 * share,
            "balance": balance[min(finer, len(balance) - 1)],
        } | self.gains
        return yolov5.Gains(gains["box_gain"], gains["obj_gain"] * gains["balance"], gains["cls_gain"])
