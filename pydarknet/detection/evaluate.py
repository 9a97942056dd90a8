"""Mean average precision, as the AlexeyAB fork's `validate_detector_map` defines it."""

import math
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

import numpy as np

from pydarknet.data.dataset import Dataset, scan
from pydarknet.data.images import fit_truths, is_io_error
from pydarknet.detection.find import Detections, objects_in
from pydarknet.detection.inputs import PreparedImage, read_ahead
from pydarknet.detection.nms import NMS_THRESH
from pydarknet.errors import DataError, log
from pydarknet.formats.data import DataFile
from pydarknet.jit import compiled
from pydarknet.loss.boxes import Box, box_iou
from pydarknet.network.network import Network

LOWEST_SCORE = 0.005  # detections above this enter the curves

# One detection. `iou` is its overlap with the truth that it claimed, and 0 for a false positive.
MATCH = np.dtype([("class_id", np.int32), ("score", np.float32), ("iou", np.float32)])


@dataclass(frozen=True)
class Counts:
    """Outcomes of the detections above one confidence."""

    tp: int
    fp: int
    fn: int
    iou_sum: float

    @property
    def precision(self) -> float:
        return self.tp / max(1, self.tp + self.fp)

    @property
    def recall(self) -> float:
        return self.tp / max(1, self.tp + self.fn)

    @property
    def f1(self) -> float:
        return 2 * self.tp / max(1, 2 * self.tp + self.fp + self.fn)

    @property
    def average_iou(self) -> float:
        """False positives count as 0."""
        return self.iou_sum / max(1, self.tp + self.fp)


@dataclass(frozen=True)
class Ranking:
    """Detections, best score first, and the number of truths that they should have found."""

    matches: np.ndarray
    truths: int

    def counts(self, thresh: float) -> Counts:
        ious = self.matches["iou"][self.matches["score"] > thresh]
        hits = int(np.count_nonzero(ious))
        return Counts(tp=hits, fp=len(ious) - hits, fn=self.truths - hits, iou_sum=float(ious.sum()))

    def curve(self) -> tuple[np.ndarray, np.ndarray]:
        """Recall after each detection, and the best precision at that recall or any higher."""
        hits = np.cumsum(self.matches["iou"] > 0)
        precision = hits / np.arange(1, len(hits) + 1)
        return hits / max(1, self.truths), np.maximum.accumulate(precision[::-1])[::-1]

    def average_precision(self, points: int = 0) -> float:
        """The area under the curve, or its mean height at `points` evenly spaced recalls."""
        recall, precision = self.curve()
        if points == 0:
            return float(np.sum(np.diff(recall, prepend=0) * precision))
        reached = np.searchsorted(recall, np.arange(points) / (points - 1))
        return float(np.append(precision, 0)[reached].mean())


@dataclass(frozen=True)
class Evaluation:
    overall: Ranking
    classes: list[Ranking]
    findings: Sequence[Detections | None] = ()  # for each image; None for an unreadable one
    loss: float = math.nan  # per image, if it was asked for

    def mean_average_precision(self, points: int = 0) -> float:
        """A class without truths counts as 0."""
        return sum(ranking.average_precision(points) for ranking in self.classes) / len(self.classes)


def scan_validation(data: DataFile, classes: int) -> tuple[Dataset, Dataset | None]:
    """The `valid` list, and the `difficult` one: the same images, with boxes that need not be found.

    As in the fork, `train` stands in for a missing `valid`.
    """
    stands_in = data.valid is None and data.train is not None
    if stands_in:
        message = "%s has no `valid` list, so the training images are measured, which flatters the result"
        log.warning(message, data.path)
    dataset = scan(data.require("train" if stands_in else "valid"), classes)
    difficult = scan(data.difficult, classes, labels_only=True) if data.difficult else None
    if difficult is not None and len(difficult) != len(dataset):
        raise DataError(
            f"the `difficult` list has {len(difficult)} images and the `valid` list {len(dataset)}; "
            "they must match line by line"
        )
    return dataset, difficult


def prepare_all(
    paths: Sequence[Path], network: Network, letterbox: bool, known_bad: Container[Path] | None = None
) -> Iterator[PreparedImage | None]:
    """Each image as the network takes it, or None if it is unreadable.

    `known_bad` is what a scan could not read. An I/O error on any other image is then raised:
    counting its boxes as missed would give a score that is not the network's.
    """
    pendings = read_ahead(paths, network.settings, letterbox)
    for path, pending in zip(paths, pendings, strict=True):
        try:
            yield pending.result()
        except DataError as error:
            if known_bad is None or path not in known_bad:
                if known_bad is not None and is_io_error(error):
                    raise
                log.warning("%s; its boxes count as missed", error)
            yield None


def evaluate(
    network: Network,
    dataset: Dataset,
    *,
    letterbox: bool,
    iou_thresh: float = 0.5,
    nms: float = NMS_THRESH,
    difficult: Dataset | None = None,
    with_loss: bool = False,
    advance: Callable[[], None] = lambda: None,
) -> Evaluation:
    """Detect in every image, and judge the detections. `advance` is called once per image."""
    matches = [np.empty(0, MATCH)]
    findings: list[Detections | None] = []
    losses = []
    for index, prepared in enumerate(prepare_all(dataset.paths, network, letterbox, dataset.unreadable)):
        found = None
        if prepared:
            truths = dataset.truths(index)
            if with_loss:
                fitted = fit_truths(truths, prepared.image, prepared.input[0], letterbox)
                heads = network.loss(prepared.input, [fitted], training=False)
                losses.append(sum(head.cost for head in heads) / len(heads))
            outputs = [head.output for head in heads] if with_loss else network.forward(prepared.input)
            found = objects_in(network, outputs, prepared, LOWEST_SCORE, nms)
            excused = None if difficult is None else difficult.truths(index)
            matches.append(match_detections(found, truths, iou_thresh, excused))
        findings.append(found)
        advance()
    evaluation = rank(np.concatenate(matches), dataset.boxes_per_class())
    return replace(evaluation, findings=findings, loss=fmean(losses or [math.nan]))


def match_detections(
    found: Detections, truths: np.ndarray, iou_thresh: float, difficult: np.ndarray | None = None
) -> np.ndarray:
    """One image's verdicts.

    Each detection picks the truth of its class that it overlaps most, above `iou_thresh`. The most
    confident claim on a truth is right; later ones are wrong, and get no second choice. A detection
    that picks no truth but lies on a difficult box is left out.
    """
    detections = np.column_stack([found.classes, found.boxes])
    picks, ious = best_overlaps(detections, truths, iou_thresh)
    first_claims = np.unique(picks, return_index=True)[1]
    matches = np.zeros(len(picks), MATCH)
    matches["class_id"], matches["score"] = found.classes, found.scores
    matches["iou"][first_claims] = ious[first_claims]
    if difficult is None:
        return matches
    return matches[(picks >= 0) | (best_overlaps(detections, difficult, iou_thresh)[0] < 0)]


def rank(matches: np.ndarray, truth_counts: np.ndarray) -> Evaluation:
    matches = matches[np.argsort(-matches["score"], kind="stable")]
    classes = [Ranking(matches[matches["class_id"] == k], int(n)) for k, n in enumerate(truth_counts)]
    return Evaluation(Ranking(matches, int(truth_counts.sum())), classes)


def best_overlaps(boxes: np.ndarray, others: np.ndarray, iou_thresh: float) -> tuple[np.ndarray, np.ndarray]:
    """Per box, the index of the other of its class that it overlaps most, and their IoU; or −1 and 0."""
    boxes, others = (np.array(rows, np.float32, order="C") for rows in (boxes, others))
    picks, ious = np.full(len(boxes), -1), np.zeros(len(boxes), np.float32)
    _best_overlaps(boxes, others, np.float32(iou_thresh), picks, ious)
    return picks, ious


@compiled
def _best_overlaps(
    detections: np.ndarray, truths: np.ndarray, iou_thresh: np.float32, picks: np.ndarray, ious: np.ndarray
) -> None:
    """Rows of `detections` and of `truths` are class, x, y, w, h."""
    for i in range(len(detections)):
        box = Box(detections[i, 1], detections[i, 2], detections[i, 3], detections[i, 4])
        for j in range(len(truths)):
            if truths[j, 0] == detections[i, 0]:
                iou = box_iou(box, Box(truths[j, 1], truths[j, 2], truths[j, 3], truths[j, 4]))
                if iou > iou_thresh and iou > ious[i]:
                    picks[i], ious[i] = j, iou
