"""A run's history for people to follow: history_NAME.csv, chart_NAME.png, and the fork's ./chart.png.

Both are made from the history in the checkpoints, so a resumed run continues them.
"""

import math
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Self

from pydarknet.errors import DarknetError, log
from pydarknet.formats.writing import SIGNATURE, atomic_write, check_outputs
from pydarknet.training.history import COLUMNS
from pydarknet.training.run import Run

CHART_SECONDS = 60
OWN_CHART = SIGNATURE + rb"|IHDR\0\0\x03\xde\0\0\x02\x94"  # an unsigned one is known by its size, 990 x 660


class Records:
    """Use it in a `with` block. A file that cannot be written costs a warning, never the run."""

    def __init__(self, run: Run) -> None:
        self.run = run
        folder, name = run.checkpoints.folder, run.checkpoints.name
        self.table, self.chart = folder / f"history_{name}.csv", folder / f"chart_{name}.png"
        self._rows = self._charted = 0  # added by this process, and how many of those the chart shows
        self._charted_at = time.monotonic()
        self._warned = False
        self._names = (*COLUMNS, run.task.metric)
        self._branches = bool(run.checkpoints.earlier_files())  # the table's later rows are another run's

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._rows > self._charted:
            self._draw()

    def add_latest(self) -> None:
        history = self.run.history
        with self._harmless():
            if self._rows == 0:
                self._begin()
            with self.table.open("ab") as file:
                file.write(_row(history.latest(name, math.nan) for name in self._names))
        self._rows += 1
        validated = not math.isnan(history.latest(self.run.task.metric, math.nan))
        if validated or time.monotonic() - self._charted_at >= CHART_SECONDS:
            self._draw()

    def _begin(self) -> None:
        """Write the rows before this process's first. Files that tell of another run get another name."""
        history = self.run.history
        columns = history.columns()
        gaps = [math.nan] * len(history)
        rows = list(map(_row, zip(*(columns.get(name, gaps) for name in self._names), strict=True)))[:-1]
        text = b"".join([",".join(self._names).encode() + b"\n", *rows])
        old = self.table.read_bytes() if self.table.exists() else b""
        continues = rows and (old == text or (old.startswith(text) and not self._branches))
        if old and not continues:
            marks = (f".earlier-{number}" for number in count(1))
            mark = next(mark for mark in marks if not _marked(self.table, mark).exists())
            for path in filter(Path.exists, (self.table, self.chart)):
                path.rename(_marked(path, mark))
        with atomic_write(self.table) as file:
            file.write(text)

    def _draw(self) -> None:
        from pydarknet.training.chart import draw_chart  # matplotlib takes half a second to import

        run = self.run
        picture = draw_chart(run.history.columns(), run.checkpoints.name, run.network.settings.max_batches)
        with self._harmless():
            for path in self.chart, Path("chart.png"):
                check_outputs([path], own=OWN_CHART, remedy="move that file")
                with atomic_write(path, sync=False) as file:
                    file.write(picture)
        self._charted, self._charted_at = self._rows, time.monotonic()

    @contextmanager
    def _harmless(self) -> Iterator[None]:
        try:
            yield
        except (OSError, DarknetError) as error:
            if not self._warned:
                log.warning("the chart or the history is not up to date: %s", error)
            self._warned = True


def _row(values: Iterable[float]) -> bytes:
    return ",".join("" if math.isnan(value) else f"{value:.9g}" for value in values).encode() + b"\n"


def _marked(path: Path, mark: str) -> Path:
    return path.with_suffix(mark + path.suffix)
