"""What `detector map` prints, as values."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from pydarknet.detection.evaluate import Evaluation


class ClassMetrics(NamedTuple):
    name: str
    ap: float
    tp: int
    fp: int
    fn: int


@dataclass(frozen=True)
class Metrics:
    """Fractions are in 0..1. All but the APs count the detections above one confidence."""

    mean_ap: float
    precision: float
    recall: float
    f1: float
    average_iou: float
    tp: int
    fp: int
    fn: int
    classes: list[ClassMetrics] = field(repr=False)
    coco: dict[str, float | None] | None = None  # AP50:95 and COCO's other figures, if they were asked for

    @classmethod
    def of(cls, evaluation: Evaluation, names: Sequence[str], thresh: float, points: int) -> Self:
        classes = []
        for name, ranking in zip(names, evaluation.classes, strict=True):
            counts = ranking.counts(thresh)
            classes.append(
                ClassMetrics(name, ranking.average_precision(points), counts.tp, counts.fp, counts.fn)
            )
        total = evaluation.overall.counts(thresh)
        fractions = total.precision, total.recall, total.f1, total.average_iou
        return cls(
            evaluation.mean_average_precision(points), *fractions, total.tp, total.fp, total.fn, classes
        )
