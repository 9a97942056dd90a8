"""A run's progress for `train(progress=True)`: in a notebook a bar and the chart, and elsewhere lines."""

import base64
import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from pydarknet.training.loop import Report
from pydarknet.training.run import Run

LINE_SECONDS, CHART_SECONDS = 2, 15


Callback = Callable[[Report], object]


@contextmanager
def showing_progress(run: Run, callback: Callback) -> Iterator[Callback]:
    """Gives a callback that shows the progress, and then calls the user's."""
    progress = _Progress(run)

    def each_iteration(report: Report) -> None:
        progress.add(report)
        callback(report)

    yield each_iteration
    progress.show()


class _Progress:
    def __init__(self, run: Run) -> None:
        self.run = run
        self._first, self._started = run.network.iteration, time.monotonic()
        self._shown, self._shown_at, self._charted_at = self._first, -math.inf, -math.inf
        self._charted = self._first
        self._score = ""
        self._places = _notebook_places()

    def add(self, report: Report) -> None:
        if report.validation:
            self._score = f", {self.run.task.metric} {self.run.history.latest(self.run.task.metric, 0):.2%}"
        now = time.monotonic()
        if report.validation or now - self._shown_at >= LINE_SECONDS:
            self.show(chart=bool(report.validation) or now - self._charted_at >= CHART_SECONDS)

    def show(self, chart: bool = True) -> None:
        done, total = self.run.network.iteration, self.run.network.settings.max_batches
        if done > self._shown:
            self._shown, self._shown_at = done, time.monotonic()
            left = timedelta(
                seconds=round((self._shown_at - self._started) / (done - self._first) * (total - done))
            )
            average = self.run.history.latest("average", math.nan)
            line = f"iteration {done} of {total}, average loss {average:.4g}{self._score}, {left} left"
            if self._places:
                bar = f'<progress value="{done}" max="{total}"></progress> {line}'
                self._places[0].update({"text/html": bar, "text/plain": line}, raw=True)
            else:
                print(line, file=sys.stderr)
        if self._places and chart and done > self._charted:
            from pydarknet.training.chart import draw_chart  # matplotlib takes half a second to import

            picture = draw_chart(self.run.history.columns(), self.run.checkpoints.name, total)
            self._places[1].update({"image/png": base64.b64encode(picture).decode()}, raw=True)
            self._charted, self._charted_at = done, time.monotonic()


def _notebook_places() -> list[Any]:
    """Two outputs of the running cell that can be replaced, or none outside a notebook."""
    ipython = sys.modules.get("IPython")
    if ipython is None or not hasattr(ipython.get_ipython(), "kernel"):
        return []
    return [ipython.display.display({"text/plain": ""}, raw=True, display_id=True) for _ in range(2)]
