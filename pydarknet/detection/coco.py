"""COCO's twelve figures, from the faster-coco-eval package: the `coco` extra."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

from pydarknet.data.dataset import Dataset
from pydarknet.detection.find import Detections

FIGURES = (
    *("AP50:95", "AP50", "AP75", "AP small", "AP medium", "AP large"),
    *("AR at 1", "AR at 10", "AR at 100", "AR small", "AR medium", "AR large"),
)
UNKNOWN_SIZE = (640, 480)  # of an unreadable image, whose boxes count as missed


def coco_figures(
    findings: Sequence[Detections | None], dataset: Dataset, difficult: Dataset | None = None
) -> dict[str, float | None]:
    """A figure is None if no truth is of its size. Difficult boxes are crowds, and an area is a box's."""
    truths: list[dict[str, Any]] = []
    detections: list[dict[str, Any]] = []
    for image, found in enumerate(findings):
        size = UNKNOWN_SIZE if found is None else (found.width, found.height)
        truths += _truths(dataset, image, size, crowd=False)
        if difficult is not None:
            truths += _truths(difficult, image, size, crowd=True)
        if found is not None:
            detections += _detections(found, image)

    labelled = COCO(
        {
            "images": [{"id": image} for image in range(len(findings))],
            "categories": [{"id": class_id} for class_id in range(dataset.classes)],
            "annotations": [truth | {"id": number} for number, truth in enumerate(truths, 1)],
        }
    )
    evaluator = COCOeval_faster(labelled, labelled.loadRes(detections), "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    values = [float(value) if value >= 0 else None for value in evaluator.stats]
    return dict(zip(FIGURES, values, strict=False))


def _truths(dataset: Dataset, image: int, size: tuple[int, int], crowd: bool) -> Iterator[dict[str, Any]]:
    for class_id, x, y, w, h in (dataset.truths(image) * np.array([1, *size, *size])).tolist():
        box = [x - w / 2, y - h / 2, w, h]
        yield {
            "image_id": image,
            "category_id": int(class_id),
            "bbox": box,
            "area": w * h,
            "iscrowd": int(crowd),
        }


def _detections(found: Detections, image: int) -> Iterator[dict[str, Any]]:
    for class_id, score, (left, top, right, bottom) in found.rows():
        box = [left, top, right - left, bottom - top]
        yield {"image_id": image, "category_id": class_id, "bbox": box, "score": score}
