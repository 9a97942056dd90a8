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

    avg_iou = property(lambda self: self.iou / max(self.count, 1))
    avg_class = property(lambda self: self.class_probability / max(self.count, 1))
    avg_obj = property(lambda self: self.objectness / max(self.count, 1))
    avg_no_obj = property(lambda self: self.any_objectness / self.slots)  # as in C, over every slot
    recall50 = property(lambda self: self.above_50 / max(self.count, 1))
    recall75 = property(lambda self: self.above_75 / max(self.count, 1))
