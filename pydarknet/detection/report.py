"""Where a detector fails, as plain data for JSON. docs/report.md describes the keys."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pydarknet.data.dataset import Dataset
from pydarknet.data.images import letterbox_size
from pydarknet.detection.evaluate import Evaluation, Ranking
from pydarknet.detection.mistakes import Judged, Kind, judge

FORMAT = 1
THRESHOLDS = [n / 100 for n in range(1, 100)]
RECALLS = np.arange(51) / 50
SIDES = (0, 8, 16, 32, 64, 128)  # where each range of sizes starts, in pixels of the network's input
WORST_IMAGES = 12
BOXES_PER_IMAGE = 300
EXAMPLES = 24

FALSE_POSITIVES = (Kind.WRONG_CLASS, Kind.LOOSE_BOX, Kind.DUPLICATE, Kind.BACKGROUND)
MISSES = (Kind.WRONG_CLASS, Kind.LOOSE_BOX, Kind.LOW_SCORE, Kind.UNDETECTED)

Json = dict[str, Any]


def make_report(
    evaluation: Evaluation,
    dataset: Dataset,
    names: Sequence[str],
    input_size: tuple[int, int],
    *,
    letterbox: bool = False,
    thresh: float = 0.25,
    iou_thresh: float = 0.5,
    points: int = 0,
    difficult: Dataset | None = None,
) -> Json:
    """`evaluation` is of `dataset`, with the same `letterbox`, `iou_thresh` and `difficult`."""
    judged = detections, truths = _judge_all(evaluation, dataset, thresh, iou_thresh, difficult)
    by_class = _counts(judged, [boxes["class_id"] for boxes in judged], len(names))
    sizes = _size_ranges(judged, evaluation, input_size, letterbox)
    by_size = _counts(judged, sizes, len(SIDES))
    by_threshold = _by_threshold(evaluation.overall)
    return {
        "format": FORMAT,
        "map": evaluation.mean_average_precision(points),
        "thresh": thresh,
        "iou_thresh": iou_thresh,
        "images": len(dataset),
        "unreadable": sum(found is None for found in evaluation.findings),
        **_counts(judged, [np.zeros(len(boxes), int) for boxes in judged], 1)[0],
        "best": _best(by_threshold),
        "thresholds": by_threshold,
        "classes": [
            {"name": name, **_curves(ranking, points), **counts}
            for name, ranking, counts in zip(names, evaluation.classes, by_class, strict=True)
        ],
        "sizes": [{"side": side, **counts} for side, counts in zip(SIDES, by_size, strict=True)],
        "confusion": _confusion(judged),
        "largest_group": _largest_group(detections, dataset),
        "missing_labels": _examples(_most_confident(detections, Kind.BACKGROUND)[:EXAMPLES], dataset),
        "wrong_labels": _examples(_most_confident(truths, Kind.WRONG_CLASS)[:EXAMPLES], dataset),
        "worst_images": _worst_images(judged, dataset),
    }


def _judge_all(
    evaluation: Evaluation, dataset: Dataset, thresh: float, iou_thresh: float, difficult: Dataset | None
) -> Judged:
    images = []
    for index, found in enumerate(evaluation.findings):
        excused = None if difficult is None else difficult.truths(index)
        image = judge(found, dataset.truths(index), thresh, iou_thresh, excused)
        image.detections["image"] = image.truths["image"] = index
        images.append(image)
    return Judged(*map(np.concatenate, zip(*images, strict=True)))


def _counts(judged: Judged, groups: Sequence[np.ndarray], count: int) -> list[Json]:
    """The outcomes in each of `count` groups. `groups` has each detection's group, then each truth's."""
    detections, truths = (
        np.bincount(group.astype(int) * len(Kind) + boxes["kind"], minlength=count * len(Kind))
        .reshape(count, len(Kind))
        .tolist()
        for boxes, group in zip(judged, groups, strict=True)
    )
    return [
        {
            "truths": sum(labelled),
            "correct": labelled[Kind.CORRECT],
            "false_positives": {kind.name.lower(): detected[kind] for kind in FALSE_POSITIVES},
            "missed": {kind.name.lower(): labelled[kind] for kind in MISSES},
        }
        for detected, labelled in zip(detections, truths, strict=True)
    ]


def _size_ranges(
    judged: Judged, evaluation: Evaluation, input_size: tuple[int, int], letterbox: bool
) -> list[np.ndarray]:
    """Each box's place in SIDES, by the side of a square of its area as the network sees it."""
    filled = [
        letterbox_size(found.width, found.height, *input_size) if found and letterbox else input_size
        for found in evaluation.findings
    ]
    pixels = np.prod(filled, axis=1)
    areas = [boxes["box"][:, 2:].prod(axis=1, dtype=float) * pixels[boxes["image"]] for boxes in judged]
    return [np.digitize(area, np.square(SIDES[1:])) for area in areas]


def _by_threshold(ranking: Ranking) -> list[Json]:
    return [
        {"thresh": thresh, "precision": counts.precision, "recall": counts.recall, "f1": counts.f1}
        for thresh, counts in zip(THRESHOLDS, map(ranking.counts, THRESHOLDS), strict=True)
    ]


def _best(by_threshold: list[Json]) -> Json | None:
    """Of several thresholds with the best F1, the middle one. None if nothing is ever found."""
    f1 = max(row["f1"] for row in by_threshold)
    ties = [row for row in by_threshold if row["f1"] == f1]
    return ties[len(ties) // 2] if f1 else None


def _curves(ranking: Ranking, points: int) -> Json:
    recall, precision = ranking.curve()
    return {
        "ap": ranking.average_precision(points),
        "precisions": np.append(precision, 0)[np.searchsorted(recall, RECALLS)].round(3).tolist(),
        "best": _best(_by_threshold(ranking)),
    }


def _confusion(judged: Judged) -> list[list[int | None]]:
    """Rows of labelled class, detected class and count. Each truth and each detection is in one row."""
    unpaired = judged.detections[judged.detections["other_class"] < 0]
    labelled = np.concatenate([judged.truths["class_id"], unpaired["other_class"]])
    detected = np.concatenate([judged.truths["other_class"], unpaired["class_id"]])
    cells, counts = np.unique(np.column_stack([labelled, detected]), axis=0, return_counts=True)
    return [[n if n >= 0 else None for n in row] for row in np.column_stack([cells, counts]).tolist()]


def _most_confident(boxes: np.ndarray, kind: int) -> np.ndarray:
    boxes = boxes[boxes["kind"] == kind]
    return boxes[np.argsort(-boxes["score"], kind="stable")]


def _largest_group(detections: np.ndarray, dataset: Dataset) -> Json | None:
    """The class and kind with the most false positives, and examples spread evenly over their ranking."""
    wrong = detections[detections["kind"] != Kind.CORRECT]
    if not len(wrong):
        return None
    class_id, kind = divmod(
        int(np.bincount(wrong["class_id"] * len(Kind) + wrong["kind"]).argmax()), len(Kind)
    )
    group = _most_confident(wrong[wrong["class_id"] == class_id], kind)
    spread = np.linspace(0, len(group) - 1, min(EXAMPLES, len(group))).round().astype(int)
    examples = _examples(group[spread], dataset)
    return {"class": class_id, "kind": Kind(kind).name.lower(), "count": len(group), "examples": examples}


def _worst_images(judged: Judged, dataset: Dataset) -> list[Json]:
    """The readable images with the most false positives and misses together."""
    false_positives, missed = (
        np.bincount(boxes["image"][boxes["kind"] != Kind.CORRECT], minlength=len(dataset)) for boxes in judged
    )
    errors = (false_positives + missed) * [path not in dataset.unreadable for path in dataset.paths]

    def boxes_in(boxes: np.ndarray, index: int) -> list[Json]:
        boxes = boxes[boxes["image"] == index]
        errors_first = np.argsort(boxes["kind"] == Kind.CORRECT, kind="stable")
        return [_box(box) for box in boxes[errors_first[:BOXES_PER_IMAGE]]]

    return [
        {
            "image": str(dataset.paths[index]),
            "false_positives": int(false_positives[index]),
            "missed": int(missed[index]),
            "truths": boxes_in(judged.truths, index),
            "detections": boxes_in(judged.detections, index),
        }
        for index in np.argsort(-errors, kind="stable")[:WORST_IMAGES]
        if errors[index]
    ]


def _examples(boxes: np.ndarray, dataset: Dataset) -> list[Json]:
    return [{"image": str(dataset.paths[box["image"]]), **_box(box)} for box in boxes]


def _box(box: np.void) -> Json:
    return {
        "class": int(box["class_id"]),
        "box": np.nan_to_num(box["box"]).astype(float).round(5).tolist(),
        "kind": Kind(box["kind"]).name.lower(),
        "score": round(float(box["score"]), 4) or None,
        "other_class": int(box["other_class"]) if box["other_class"] >= 0 else None,
    }
