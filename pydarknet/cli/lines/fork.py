"""The lines of the AlexeyAB fork, to the space. Its codes that clear the screen and ring are left out."""

import statistics
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pydarknet.cli.lines import original
from pydarknet.cli.lines.original import box_text, rate_text
from pydarknet.detection.find import Detections
from pydarknet.detection.names import numbered
from pydarknet.errors import log
from pydarknet.layers.gaussian import GaussianYolo
from pydarknet.layers.yolov4 import BOX_LOSSES, YoloV4
from pydarknet.network.network import Network

if TYPE_CHECKING:
    from pydarknet.detection.evaluate import Evaluation
    from pydarknet.training.loop import Report
    from pydarknet.training.run import Run
    from pydarknet.training.validation import Validation

LAYER_TYPES = {"region": 27, "yolo": 28, "gaussian_yolo": 29}  # in the fork's LAYER_TYPE
LOSS_NAMES = {BOX_LOSSES[name]: name for name in ("mse", "giou")}  # it calls the others "iou"
CLEAR_ADVICE = (
    "If you want to train from the beginning, then use flag in the end of training command: -clear "
)
POINTS_ADVICE = (
    "\nSet -points flag:",
    " `-points 101` for MS COCO ",
    " `-points 11` for PascalVOC 2007 (uncomment `difficult` in voc.data) ",
    " `-points 0` (AUC) for ImageNet, PascalVOC 2010-2012, your custom dataset",
)


def head_lines(network: Network) -> list[str]:
    kinds = {head.index: LAYER_TYPES.get(head.section.kind) for head in network.heads}
    return [f" Detection layer: {index} - type = {kind} " for index, kind in kinds.items() if kind]


def image_lines(
    network: Network, path: Path, seconds: float, found: Detections, names: Sequence[str], with_boxes: bool
) -> list[str]:
    """Boxes from left to right, each with its best class first. They may pass the image's edge."""
    lines = [*head_lines(network), f"{path}: Predicted in {1000 * seconds:f} milli-seconds."]
    for pixels, rows in _boxes(found):
        rounded = np.copysign(np.floor(np.abs(pixels) + 0.5), pixels)  # C's `round`
        box = box_text(*rounded) if with_boxes else ""
        lines += [_score(found, row, names) + box for row in [rows[0], *_by_class(found, rows[1:])]]
    return lines


def frame_lines(
    number: int, rates: str, found: Detections, names: Sequence[str], with_boxes: bool
) -> list[str]:
    """A line for each box, with all its classes. Here the corner is kept inside the image."""
    lines = ["Objects:", ""]
    for (left, top, width, height), rows in _boxes(found):
        box = box_text(np.floor(max(left, 0)), np.floor(max(top, 0)), width, height) if with_boxes else ""
        lines.append(", ".join(f"{_score(found, row, names)} " for row in _by_class(found, rows)) + box)
    return [*lines, "", rates]


def _boxes(found: Detections) -> Iterator[tuple[np.ndarray, list[int]]]:
    """Each box's left, top, width and height in pixels, and its rows, from left to right."""
    sizes = found.boxes[:, 2:]
    scale = np.array([found.width, found.height] * 2, np.float32)
    pixels = (np.hstack([found.boxes[:, :2] - sizes / 2, sizes]) * scale).astype(float)
    rows: dict[bytes, list[int]] = {}
    for row in np.argsort(pixels[:, 0], kind="stable"):
        rows.setdefault(found.boxes[row].tobytes(), []).append(row)
    return ((pixels[same[0]], same) for same in rows.values())


def _by_class(found: Detections, rows: list[int]) -> list[int]:
    return sorted(rows, key=lambda row: found.classes[row])


def _score(found: Detections, row: int, names: Sequence[str]) -> str:
    return f"{names[found.classes[row]]}: {100 * found.scores[row]:.0f}%"


def evaluation_lines(
    evaluation: "Evaluation", names: Sequence[str], thresh: float, iou_thresh: float, points: int = 0
) -> Iterator[str]:
    """The original has no `detector map`, so these serve every dialect."""
    overall = evaluation.overall
    yield f" detections_count = {len(overall.matches)}, unique_truth_count = {overall.truths}  "
    for class_id, ranking in enumerate(evaluation.classes):
        ap, counts = ranking.average_precision(points), ranking.counts(thresh)
        yield (
            f"class_id = {class_id}, name = {names[class_id]}, ap = {ap:.2%}   \t "
            f"(TP = {counts.tp}, FP = {counts.fp}) "
        )
    counts, above = overall.counts(thresh), f" for conf_thresh = {thresh:.2f},"
    method = f"{points} Recall-points" if points else "Area-Under-Curve for each unique Recall"
    mean = evaluation.mean_average_precision(points)
    yield (
        f"\n{above} precision = {counts.precision:.2f}, recall = {counts.recall:.2f}, "
        f"F1-score = {counts.f1:.2f} \n"
        f"{above} TP = {counts.tp}, FP = {counts.fp}, FN = {counts.fn}, "
        f"average IoU = {100 * counts.average_iou:.2f} % \n"
        f"\n IoU threshold = {100 * iou_thresh:2.0f} %, used {method} \n"
        f" mean average precision (mAP@{iou_thresh:.2f}) = {mean:f}, or {100 * mean:.2f} % "
    )


def head_line(head: Any, stats: Any) -> str:
    """The losses are per image. Unlike the fork, an empty head counts 0 boxes, not 1."""
    if head.section.kind == "region":
        return (
            f"Region Avg IOU: {stats.avg_iou:f}, Class: {stats.avg_class:f}, Obj: {stats.avg_obj:f}, "
            f"No Obj: {stats.avg_no_obj:f}, Avg Recall: {stats.recall50:f},  count: {stats.count}"
        )
    if not isinstance(head, YoloV4):
        return str(stats)
    sums = stats.box_squares, stats.uncertainty_squares, stats.class_squares
    box, uncertainty, classes = (value / stats.images for value in sums)
    total, options = box + uncertainty + classes, head.options
    if isinstance(head, GaussianYolo):
        parts = f"class_loss = {classes:.2f}, iou_loss = {box:.2f}, uc_loss = {uncertainty:.2f}"
        return f"{stats}, {parts}, total_loss = {total:.2f} "
    classes *= options.obj_normalizer
    details = f"class_loss = {classes:f}, iou_loss = {total - classes:f}, " if options.show_details else ""
    return (
        f"v3 ({LOSS_NAMES.get(options.iou_loss, 'iou')} loss, "
        f"Normalizer: (iou: {options.iou_normalizer:.2f}, obj: {options.obj_normalizer:.2f}, "
        f"cls: {head.section.number('cls_normalizer', 1.0):.2f}) "
        f"Region {head.index} Avg (IOU: {stats.avg_iou:f}), count: {stats.count}, "
        f"{details}total_loss = {total:f} "
    )


class TrainingLog(original.TrainingLog):
    """As in the fork, the [yolo] heads' lines go to standard error."""

    def __init__(self, run: "Run", *, verbose: bool, thresh: float) -> None:
        super().__init__(run, verbose=verbose, thresh=thresh)
        scores = run.history.columns().get(run.task.metric, np.empty(0))
        self.scores = scores[np.isfinite(scores)].tolist()
        self.due = 0  # the iteration of the next validation
        self.seconds: list[float] = []  # of the latest iterations

    def start(self) -> Iterator[str]:
        from pydarknet.training.loop import backup_interval
        from pydarknet.training.task import fork_interval

        numbered_every = self.run.task.data.save_weights or fork_interval(self.settings.max_batches)
        yield self.run.checkpoints.name
        yield (
            f"Weights are saved after: {numbered_every} iterations. "
            f"Last weights (*_last.weight) are stored every {backup_interval(self.run)} iterations. "
        )
        yield from super().start()
        yield from head_lines(self.run.network)

    def iteration(self, report: "Report") -> Iterator[str]:
        step, net, validator = report.step, self.settings, self.run.validator
        if report.size != self.size:
            self.size = report.size
            random = self.run.network.heads[-1].section.number("random", 0.0)
            yield f"Resizing, random_coef = {1.4 if random == 1 else random:.2f} "
            yield f"\n {self.size[0]} x {self.size[1]} "
        yield f"Loaded: {report.waited:f} seconds"
        for stats in self.head_stats(report):
            head = self.run.network.architecture.layers[stats.layer]
            if isinstance(head, YoloV4):
                log.info("%s", head_line(head, stats))
            else:
                yield head_line(head, stats)

        self.seconds = [*self.seconds[-99:], report.seconds]
        hours = (net.max_batches - step.iteration) * statistics.median(self.seconds) / 3600
        outlook = accuracy = ""
        if validator:
            self.due = next(filter(validator.is_due, count(max(self.due, step.iteration))))
            outlook = f"\n (next mAP calculation at {self.due} iterations) "
        if validator and self.scores and (last := self.scores[-1]) > 0:
            best = max(self.scores)
            outlook += (
                f"\n Last accuracy mAP@{validator.iou_thresh:.2f} = {100 * last:.2f} %, "
                f"best = {100 * best:.2f} % "
            )
            accuracy = f"map={last:.2f} best={best:.2f} "
        yield (
            f"{outlook}{step.iteration}/{net.max_batches}: "
            f"loss={step.loss:.1f} {accuracy}hours left={hours:.1f}"
        )
        yield (
            f" {step.iteration}: {step.loss:f}, {report.average:f} avg loss, {rate_text(step.rate)} rate, "
            f"{report.seconds:f} seconds, {step.iteration * net.batch} images, {hours:f} hours left"
        )
        if validator and report.validation:
            yield from self._validation(report.validation, validator.iou_thresh)
        if step.iteration == net.max_batches:
            yield CLEAR_ADVICE

    def _validation(self, validation: "Validation", iou_thresh: float) -> Iterator[str]:
        task, net = self.run.task, self.settings
        self.scores.append(validation.mean_ap)
        log.info(" validation loss = %.7g", validation.loss)
        resized = self.size != (net.width, net.height)
        yield f"Resizing to initial size: {net.width} x {net.height} " if resized else ""
        yield " calculation mAP (mean average precision)..."
        yield from [*head_lines(self.run.network), ""]
        if evaluation := getattr(task, "evaluation", None):
            names = task.names or numbered(len(evaluation.classes))
            yield from evaluation_lines(evaluation, names, self.thresh, iou_thresh)
        yield from POINTS_ADVICE
        yield f"\n mean_average_precision (mAP@{iou_thresh:.2f}) = {validation.mean_ap:f} "
        yield from ["New best mAP!"] * validation.is_best
