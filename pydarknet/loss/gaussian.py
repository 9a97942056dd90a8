"""Gaussian YOLOv3's loss (Choi et al., 2019): the fork's `gaussian_yolo_layer.c`.

Read `yolov4.py` first. Here each of a box's four outputs is the mean of a normal distribution, whose
deviation the slot predicts too. Training raises the likelihood of the truth's value. So a slot can
admit that it is unsure, and detection lowers its score for that.

The layer hands this file its entries as a [yolo] layer has them, and the deviations apart.
"""

import math
from typing import NamedTuple

from pydarknet.activations import logistic
from pydarknet.jit import Floats, exp, prange, scalar
from pydarknet.loss import yolo, yolov4
from pydarknet.loss.boxes import Box, Truths, truth_box, truth_class
from pydarknet.loss.report import Report
from pydarknet.loss.yolo import FIRST_CLASS, OBJECTNESS, YoloLayer, entry_index
from pydarknet.loss.yolov4 import MSE, Options, activate_plane, get_yolo_box, limit

__all__ = ["Options", "YoloLayer", "activate_plane", "get_yolo_box"]  # as every [yolo] loss has them

WIDENING = 0.3  # added to the deviation in the density's divisor, but not in its exponent
ROOT_2_PI = math.sqrt(2 * math.pi)


class Deviations(NamedTuple):
    normalizer: float  # the cfg's uc_normalizer
    output: Floats  # (image, anchor, 4, row, column), flat
    delta: Floats  # likewise


@scalar
def activate_deviations(plane: int, l: YoloLayer, d: Deviations, logits: Floats) -> None:
    for index in prange(plane * l.w * l.h, (plane + 1) * l.w * l.h):
        d.output[index] = logistic(logits[index])


@scalar
def deviation_index(l: YoloLayer, b: int, location: int, entry: int) -> int:
    plane = l.w * l.h
    return ((b * l.n + location // plane) * 4 + entry) * plane + location % plane


@scalar
def delta_box(
    l: YoloLayer, o: Options, d: Deviations, b: int, location: int, truth: Box, weight: float
) -> None:
    """Add the negative gradient of −½ ln(density + 10⁻⁹), by each mean and by each deviation.

    With an IoU loss, the means follow that instead.
    """
    t = yolov4.box_targets(l, o, location, truth)
    for entry in range(OBJECTNESS):
        target = t.x if entry == yolo.X else t.y if entry == yolo.Y else t.w if entry == yolo.W else t.h
        index, at = entry_index(l, b, location, entry), deviation_index(l, b, location, entry)
        deviation = d.output[at]
        z = (target - l.output[index]) / deviation
        density = exp(-z * z / 2) / (ROOT_2_PI * (deviation + WIDENING))
        scale = (2 - truth.w * truth.h) / 2 * density / (density + 1e-9)
        d.delta[at] += limit(
            d.normalizer * scale * (z * z / deviation - 1 / (deviation + WIDENING)), o.max_delta
        )
        if o.iou_loss == MSE:
            l.delta[index] += limit(weight * scale * z / deviation, o.max_delta)
    if o.iou_loss != MSE:
        yolov4.delta_box(l, o, b, location, truth, weight)


@scalar
def assign_truth(
    l: YoloLayer, o: Options, d: Deviations, b: int, truths: Truths, t: int, report: Report
) -> None:
    truth, true_class = truth_box(truths, b, t), truth_class(truths, b, t)
    best, rarity = yolo.best_anchor(l, truth), o.multipliers[true_class]
    for n in range(l.n):
        if l.mask[n] == best or yolov4.suits(l, o, l.mask[n], truth):
            location = yolo.slot_under(l, truth, n)
            delta_box(l, o, d, b, location, truth, o.iou_normalizer * rarity)
            yolo.set_delta(l, entry_index(l, b, location, OBJECTNESS), 1, rarity * o.obj_normalizer)
            yolov4.delta_class(l, o, b, location, true_class)
            yolo.log_responsible(report, l, b, location, get_yolo_box(l, o, b, location), truths, t)


@scalar
def average_box(l: YoloLayer, d: Deviations, b: int, location: int) -> None:
    """Divide a slot's box deltas by the number of its classes whose delta is positive."""
    positive = 0
    for k in range(l.classes):
        positive += int(l.delta[entry_index(l, b, location, FIRST_CLASS + k)] > 0)
    for entry in range(OBJECTNESS if positive > 1 else 0):
        l.delta[entry_index(l, b, location, entry)] /= positive
        d.delta[deviation_index(l, b, location, entry)] /= positive


@scalar
def forward_gaussian_yolo_layer(
    b: int, l: YoloLayer, o: Options, d: Deviations, truths: Truths, report: Report
) -> None:
    """Write delta and the cost for image b. Both deltas start as zeros."""
    yolo.begin_report(report, l, b)
    slots = l.n * l.h * l.w
    for location in prange(slots):
        report.roles[b * slots + location] = yolov4.judge_slot(l, o, b, location, truths)
    for t in range(truths.counts[b]):
        assign_truth(l, o, d, b, truths, t, report)
    for location in prange(slots):
        average_box(l, d, b, location)

    cost = yolo.sum_squared_deltas(l, entry_index(l, b, 0, 0), entry_index(l, b + 1, 0, 0), 1.0)
    for index in prange(4 * b * slots, 4 * (b + 1) * slots):
        cost += float(d.delta[index]) ** 2
    report.costs[b] = cost
