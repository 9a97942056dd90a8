"""The lines of the original Darknet, with the fork's for what the original lacks."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydarknet.detection.find import Detections
from pydarknet.network.network import Network

if TYPE_CHECKING:
    from pydarknet.training.loop import Report
    from pydarknet.training.run import Run


def image_lines(
    network: Network, path: Path, seconds: float, found: Detections, names: Sequence[str], with_boxes: bool
) -> list[str]:
    return [f"{path}: Predicted in {seconds:f} seconds.", *_objects(found, names, with_boxes)]


def frame_lines(
    number: int, rates: str, found: Detections, names: Sequence[str], with_boxes: bool
) -> list[str]:
    return [f"\nFrame {number} \t {rates}", *_objects(found, names, with_boxes)]


def _objects(found: Detections, names: Sequence[str], with_boxes: bool) -> Iterator[str]:
    """Most confident first. As in the fork, a box may pass the image's edge."""
    boxes = found.boxes * (found.width, found.height, found.width, found.height)
    for (class_id, score, _), (x, y, w, h) in zip(found.rows(), boxes.tolist(), strict=True):
        box = box_text(round(x - w / 2, 0) + 0.0, round(y - h / 2, 0) + 0.0, w, h)  # adding 0 turns -0 into 0
        yield f"{names[class_id]}: {score:.0%}{box if with_boxes else ''}"


def box_text(left: float, top: float, width: float, height: float) -> str:
    return f"\t(left_x: {left:4.0f}   top_y: {top:4.0f}   width: {width:4.0f}   height: {height:4.0f})"


def rate_text(rate: float) -> str:
    """C's six decimals show the warm-up rate as 0, so it gets as many as three digits need."""
    decimals = max(6, 2 - math.floor(math.log10(rate))) if rate > 0 else 6
    return f"{rate:.{decimals}f}"


class TrainingLog:
    """Gives the lines for the start of a run, and then for each iteration."""

    def __init__(self, run: "Run", *, verbose: bool, thresh: float) -> None:
        self.run, self.settings, self.verbose, self.thresh = run, run.network.settings, verbose, thresh
        self.size = (self.settings.width, self.settings.height)

    def start(self) -> Iterator[str]:
        net = self.settings
        yield f"Learning Rate: {net.learning_rate:g}, Momentum: {net.momentum:g}, Decay: {net.decay:g}"

    def iteration(self, report: "Report") -> Iterator[str]:
        step = report.step
        if report.size != self.size:
            self.size = report.size
            yield f"Resizing to {self.size[0]} x {self.size[1]}"
        if self.verbose:
            yield f"Loaded: {report.waited:f} seconds"
        yield from map(str, self.head_stats(report))
        yield (
            f"{step.iteration}: {step.loss:f}, {report.average:f} avg, {rate_text(step.rate)} rate, "
            f"{report.seconds:f} seconds, {step.iteration * self.settings.batch} images"
        )
        if report.validation and self.run.validator:
            iou_thresh = self.run.validator.iou_thresh
            yield f" mean_average_precision (mAP@{iou_thresh:.2f}) = {report.validation.mean_ap:f}"
            yield f" validation loss = {report.validation.loss:.7g}"
            yield from ["New best mAP!"] * report.validation.is_best

    def head_stats(self, report: "Report") -> list[Any]:
        """C prints a line for each head and subdivision. Without -verbose, the subdivisions are summed."""
        return [head for heads in report.step.stats for head in heads] if self.verbose else report.step.heads
