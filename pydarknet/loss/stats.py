"""The statistics of Darknet's `Region` log line."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pydarknet.loss.report import Match


@dataclass(frozen=True)
class Stats:
    """One head's sums over some images, so that `a + b` merges two. A mean of nothing is 0."""

    layer: int
    cost: float
    slots: int
    any_objectness: float
    count: int
    iou: float
    class_probability: float
    objectness: float
    above_50: int
    above_75: int

    @classmethod
    def of(cls, layer: int, cost: float, slots: int, any_objectness: float, matches: np.ndarray) -> Self:
        """`matches` has a row for each `Match`."""
        column = dict(zip(Match._fields, matches.T.astype(np.float64), strict=True))
        return cls(
            layer,
            cost,
            slots,
            any_objectness,
            count=len(matches),
            iou=float(column["iou"].sum()),
            class_probability=float(column["class_probability"].sum()),
            objectness=float(column["objectness"].sum()),
            above_50=int((column["iou"] > 0.5).sum()),
            above_75=int((column["iou"] > 0.75).sum()),
        )

    def __add__(self, other: Self) -> Self:
        sums = {name: value + getattr(other, name) for name, value in vars(self).items()}
        return type(self)(**sums | {"layer": self.layer})

    def __str__(self) -> str:
        return (
            f"Region {self.layer} Avg IOU: {self.avg_iou:f}, Class: {self.avg_class:f}, "
            f"Obj: {self.avg_obj:f}, No Obj: {self.avg_no_obj:f}, "
            f".5R: {self.recall50:f}, .75R: {self.recall75:f},  count: {self.count}"
        )

    @property
    def avg_iou(self) -> float:
        return self.iou / max(self.count, 1)

    @property
    def avg_class(self) -> float:
        return self.class_probability / max(self.count, 1)

    @property
    def avg_obj(self) -> float:
        return self.objectness / max(self.count, 1)

    @property
    def avg_no_obj(self) -> float:
        """Despite its name, C's mean is over every slot, responsible ones included."""
        return self.any_objectness / self.slots

    @property
    def recall50(self) -> float:
        return self.above_50 / max(self.count, 1)

    @property
    def recall75(self) -> float:
        return self.above_75 / max(self.count, 1)
