"""A run's figures, one row per iteration."""

import math
from array import array
from collections.abc import Mapping

import numpy as np

COLUMNS = ("iteration", "loss", "average", "rate", "valid_loss")  # and then the task's metric


class History:
    """Named columns of equal length. Any column can be added at any time; its gaps are NaN."""

    def __init__(self, columns: Mapping[str, np.ndarray] | None = None) -> None:
        given = (columns or {}).items()
        self._columns = {name: array("d", values.astype(np.float64).tobytes()) for name, values in given}

    def __len__(self) -> int:
        return len(self._columns.get("iteration", ()))

    def begin(self, iteration: int) -> None:
        """Add a row."""
        self._columns.setdefault("iteration", array("d"))
        for column in self._columns.values():
            column.append(math.nan)
        self.record(iteration=iteration)

    def record(self, **values: float) -> None:
        """Fill cells of the latest row."""
        for name, value in values.items():
            if name not in self._columns:
                self._columns[name] = array("d", [math.nan]) * len(self)
            self._columns[name][-1] = value

    def latest(self, name: str, default: float) -> float:
        return self._columns[name][-1] if name in self._columns else default

    def at(self, iteration: int, name: str) -> float:
        """One cell, or NaN if there is none."""
        if name not in self._columns or iteration not in self._columns["iteration"]:
            return math.nan
        return self._columns[name][self._columns["iteration"].index(iteration)]

    def columns(self) -> dict[str, np.ndarray]:
        return {name: np.array(column) for name, column in self._columns.items()}
