"""Mean average precision, as the AlexeyAB fork's `validate_detector_map` defines it."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pydarknet.data.dataset import Dataset
from pydarknet.detection.find import Found, find_objects
from pydarknet.detection.pictures import read_ahead
from pydarknet.errors import DataError
from pydarknet.jit import compiled
from pydarknet.loss.boxes import Box, box_iou
from pydarknet.network import Network

log = logging.getLogger("pydarknet")

LOWEST_SCORE = 0.005  # detections above this enter the curves

# One detection. `iou` is its overlap with the truth that it claimed, and 0 for a false positive.
VERDICT = np.dtype([("class_id", np.int32), ("score", np.float32), ("iou", np.float32)])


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

    verdicts: np.ndarray
    truths: int

    def counts(self, thresh: float) -> Counts:
        ious = self.verdicts["iou"][self.verdicts["score"] > thresh]
        hits = int(np.count_nonzero(ious))
        return Counts(tp=hits, fp=len(ious) - hits, fn=self.truths - hits, iou_sum=float(ious.sum()))

    def curve(self) -> tuple[np.ndarray, np.ndarray]:
        """Recall after each detection, and the best precision at that recall or any higher."""
        hits = np.cumsum(self.verdicts["iou"] > 0)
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

    def mean_average_precision(self, points: int = 0) -> float:
        """A class without truths counts as 0."""
        return sum(ranking.average_precision(points) for ranking in self.classes) / len(self.classes)


def evaluate(
    network: Network,
    dataset: Dataset,
    *,
    letterbox: bool,
    iou_thresh: float = 0.5,
    difficult: Dataset | None = None,
    advance: Callable[[], None] = lambda: None,
) -> Evaluation:
    """Detect in every image, and judge the detections. `advance` is called once per image.

    Images are resized with C's dark last row, so that the figures compare with C's.
    `difficult` lists the same images with other labels: boxes that need not be found.
    """
    if difficult is not None and len(difficult) != len(dataset):
        raise DataError(
            f"the `difficult` list has {len(difficult)} images and the `valid` list {len(dataset)}; "
            "they must match line by line"
        )
    verdicts = [np.empty(0, VERDICT)]
    truth_counts = np.zeros(network.architecture.classes, np.int64)
    for index, pending in enumerate(read_ahead(dataset.paths, network.settings, letterbox, dark_row=True)):
        truths = dataset.truths(index)
        np.add.at(truth_counts, truths[:, 0].astype(int), 1)
        try:
            picture = pending.result()
        except DataError as error:
            if dataset.paths[index] not in dataset.unreadable:  # the scan has named those
                log.warning("%s; its %d boxes count as missed", error, len(truths))
        else:
            found = find_objects(network, picture, LOWEST_SCORE)
            excused = None if difficult is None else difficult.truths(index)
            verdicts.append(judge(found, truths, iou_thresh, excused))
        advance()
    return rank(np.concatenate(verdicts), truth_counts)


def judge(
    found: Found, truths: np.ndarray, iou_thresh: float, difficult: np.ndarray | None = None
) -> np.ndarray:
    """One image's verdicts.

    Each detection picks the truth of its class that it overlaps most, above `iou_thresh`. The most
    confident claim on a truth is right; later ones are wrong, and get no second choice. A detection
    that picks no truth but lies on a difficult box is left out.
    """
    picks, ious = _pick_truths(found, truths, iou_thresh)
    first_claims = np.unique(picks, return_index=True)[1]
    verdicts = np.zeros(len(picks), VERDICT)
    verdicts["class_id"], verdicts["score"] = found.classes, found.scores
    verdicts["iou"][first_claims] = ious[first_claims]
    if difficult is None:
        return verdicts
    return verdicts[(picks >= 0) | (_pick_truths(found, difficult, iou_thresh)[0] < 0)]


def rank(verdicts: np.ndarray, truth_counts: np.ndarray) -> Evaluation:
    verdicts = verdicts[np.argsort(-verdicts["score"], kind="stable")]
    classes = [Ranking(verdicts[verdicts["class_id"] == k], int(n)) for k, n in enumerate(truth_counts)]
    return Evaluation(Ranking(verdicts, int(truth_counts.sum())), classes)


def _pick_truths(found: Found, truths: np.ndarray, iou_thresh: float) -> tuple[np.ndarray, np.ndarray]:
    """Per detection, the index of its truth and their IoU; or −1 and 0."""
    detections = np.column_stack([found.classes, found.boxes]).astype(np.float32, order="C")
    picks, ious = np.full(len(detections), -1), np.zeros(len(detections), np.float32)
    _best_overlaps(detections, np.array(truths, np.float32, order="C"), np.float32(iou_thresh), picks, ious)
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
