"""[yolo] as the AlexeyAB fork reads it. This file reads its options; the loss is in `loss/yolov4.py`."""

import math

import numpy as np

from pydarknet.backends.tape import Tensor
from pydarknet.formats.cfg import Section
from pydarknet.layers.base import Context
from pydarknet.layers.detection_head import HeadTensors
from pydarknet.layers.head import Read
from pydarknet.layers.passes import Pass
from pydarknet.layers.yolo import Yolo
from pydarknet.loss import overlaps, yolov4
from pydarknet.loss.objectives import Objective, cross_entropy, squared_error
from pydarknet.loss.squares import SplitStats, sum_plane
from pydarknet.loss.stats import Stats

OVERLAPS = {"iou": overlaps.IOU, "giou": overlaps.GIOU, "diou": overlaps.DIOU, "ciou": overlaps.CIOU}
BOX_LOSSES = {"mse": yolov4.MSE, **OVERLAPS}
TRACKING_KEYS = ("track_history_size", "sim_thresh", "dets_for_track", "dets_for_show", "track_ciou_norm")


class YoloV4(Yolo):
    loss, loss_function = yolov4, "forward_yolov4_layer"
    last_owns_box = False

    def __init__(self, section: Section, context: Context) -> None:
        super().__init__(section, context)
        self.matches_per_truth = len(self.mask)
        max_delta = section.number("max_delta", math.inf, low=0)
        counters = self._read_counters()
        self.options = self.loss.Options(
            scale_x_y=section.number("scale_x_y", 1.0, low=0),
            new_coords=bool(section.integer("new_coords", 0)),
            iou_loss=BOX_LOSSES[section.choice("iou_loss", BOX_LOSSES, "mse")],
            iou_thresh=section.number("iou_thresh", 1.0),
            iou_thresh_kind=OVERLAPS[section.choice("iou_thresh_kind", OVERLAPS, "iou")],
            iou_normalizer=section.number("iou_normalizer", 0.75, low=0),
            obj_normalizer=section.number("obj_normalizer", 1.0, low=0),
            cls_normalizer=section.number("cls_normalizer", 1.0, low=0),
            max_delta=max_delta,
            objectness_smooth=bool(section.integer("objectness_smooth", 0)),
            label_smooth_eps=section.number("label_smooth_eps", 0.0, low=0, high=1),
            focal_loss=bool(section.integer("focal_loss", 0)),
            show_details=bool(section.integer("show_details", 1)),
            multipliers=np.ones(self.classes, np.float32),
        )
        if counters is None:  # the fork then never looks at cls_normalizer
            self.options = self.options._replace(cls_normalizer=1.0)
        else:
            self.options.multipliers[:] = np.minimum(counters.max() / counters, max_delta)
        self.loss_arguments = (self.options,)
        if self.options.iou_loss != yolov4.MSE:
            self.box_loss = "normalizer · (1 − iou_loss), which the fork's deltas follow only roughly"
            if self.options.show_details:
                self.cost_is = "the mean of 1 − IoU plus the other squared deltas, each times its normalizer"
        self.delta_normalizer = section.number("delta_normalizer", 1.0, low=0)

        betas = {"default": None, "greedynms": 0.6, "diounms": section.number("beta_nms", 0.6, low=0)}
        self.nms_beta = betas[section.choice("nms_kind", betas, "default")]
        section.refuse(embedding_layer=None)
        section.ignore(*TRACKING_KEYS, "uc_normalizer")

    def _read_counters(self) -> np.ndarray | None:
        counters = self.section.integers("counters_per_class", None)
        if counters is None:
            return None
        if len(counters) != self.classes:
            raise self.section.error(
                f"counters_per_class has {len(counters)} numbers, for {self.classes} classes; give one each",
                "counters_per_class",
            )
        return np.maximum(counters, 1)

    def objectives(self) -> tuple[Objective, Objective, Objective, Objective]:
        term = squared_error if self.options.new_coords else cross_entropy
        return term(self.options.scale_x_y), squared_error(), term(), term()

    def forward(self, run: Pass, *inputs: Tensor) -> Tensor:
        output = super().forward(run, *inputs)
        tensors = run.saved[self.index]
        if tensors.delta:
            images, planes, h, w = tensors.delta.shape
            squares = run.new((images * planes,))
            run.ops.each(sum_plane, images * planes, h * w, tensors.delta.flat(), squares)
            run.saved[self.index] = tensors._replace(squares=squares)
        return output

    def stats(self, run: Pass, read: Read) -> list[Stats]:
        groups, objectness = run.key.subdivisions, self.first_class - 1
        planes = read(run.saved[self.index].squares).reshape(groups, -1, self.first_class + self.classes)
        sums = [
            part.sum(axis=(1, 2), dtype=np.float64).tolist()
            for part in np.split(planes, [4, objectness], axis=2)
        ]
        return [
            SplitStats(
                **vars(stats),
                images=run.key.images // groups,
                box_squares=box,
                uncertainty_squares=uncertainty,
                class_squares=classes,
            )
            for stats, box, uncertainty, classes in zip(super().stats(run, read), *sums, strict=True)
        ]

    def predict(self, run: Pass, tensors: HeadTensors) -> None:
        images, planes, _, _ = tensors.output.shape
        layer, report = self.on_device(run, tensors), tensors.report
        options = self.options._replace(multipliers=run.backend.from_host(self.options.multipliers))
        run.ops.each(self.loss.activate_plane, images * planes, layer, options, tensors.logits.flat())
        if report:
            run.ops.each(self.loss.forward_yolov4_layer, images, layer, options, self.truths(run), report)
            subdivision = images // run.key.subdivisions
            run.ops.each(self.loss.write_cost, images, layer, options, subdivision, self.truths(run), report)
