"""[yolo] with loss=yolov5. This file reads its options; the loss is in `loss/yolov5.py`."""

from pydarknet.formats.cfg import Section
from pydarknet.layers.base import Context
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
    def __init__(self, section: Section, context: Context) -> None:
        super().__init__(section, context)
        self.matches_per_truth = yolov5.SIDES * len(self.mask)
        self.anchor_t = section.number("anchor_t", 4.0, low=1)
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
            gains, subdivision = self.gains_in(run), images // run.job.subdivisions
            run.ops.each(yolov5.assign_truths, images, layer, self.anchor_t, run.truths, report)
            run.ops.each(yolov5.forward_layer, images, layer, logits, gains, subdivision, run.truths, report)

    def gains_in(self, run: Pass) -> yolov5.Gains:
        """Unless the cfg says otherwise, YOLOv5's for this many scales, classes and pixels."""
        cells = [run.shapes[at.index].h * run.shapes[at.index].w for at in run.layers if isinstance(at, Head)]
        own = run.shapes[self.index]
        finer = sum(count > own.h * own.w for count in cells)
        balance = BALANCE_OF_THREE if len(cells) == 3 else BALANCE
        share = 3 / len(cells)
        gains = {
            "box_gain": 0.05 * share,
            "obj_gain": run.job.size.w * run.job.size.h / 640**2 * share,
            "cls_gain": 0.5 * self.classes / 80 * share,
            "balance": balance[min(finer, len(balance) - 1)],
        } | self.gains
        return yolov5.Gains(gains["box_gain"], gains["obj_gain"] * gains["balance"], gains["cls_gain"])
