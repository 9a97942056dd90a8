"""Charts of runs: losses on a logarithmic scale, and below them the mAP or whatever validation measures."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator, PercentFormatter

from pydarknet.detection.plots import as_typed, png
from pydarknet.training.history import COLUMNS

Columns = Mapping[str, np.ndarray]
MOST_POINTS = 5000
LINE_STYLES = ("-", "--", ":", "-.")  # one for each ten runs, since there are ten colours


def draw_chart(columns: Columns, name: str, max_batches: int) -> bytes:
    """A PNG file's bytes, from the columns of a history."""
    metric = metric_of(columns)
    figure, panels = _new_chart(metric)
    losses = panels[0]
    losses.plot(*_thinned(columns, "loss"), color="C0", alpha=0.3, linewidth=0.7, label="training")
    losses.plot(*_thinned(columns, "average"), color="C0", label="its running average")
    if "valid_loss" in columns:
        losses.plot(*measured(columns, "valid_loss"), "o-", color="C1", label="validation")
    losses.legend(loc="upper right")
    if metric:
        (iterations, values), (at, best) = measured(columns, metric), best_of(columns, metric)
        label = f"best: {best:.2%} at iteration {at:.0f}"
        panels[1].plot(iterations, values, "o-", color="C2", clip_on=False, label=label)
        panels[1].legend(loc="lower right" if values[-1] > 0.3 else "upper right")

    iteration, average = columns["iteration"][-1], columns["average"][-1]
    title = f"{name}: iteration {iteration:.0f} of {max_batches}, average loss {average:.4g}"
    losses.set_title(title, **as_typed(title))
    losses.set_xlim(0, min(max_batches, 2 * iteration))
    return png(figure)


def draw_comparison(runs: Mapping[str, Columns]) -> bytes:
    """A PNG file's bytes, with a colour for each named run."""
    metric = next(filter(None, map(metric_of, runs.values())), None)
    figure, panels = _new_chart(metric)
    lines = []
    for number, columns in enumerate(runs.values()):
        colour, style = f"C{number}", LINE_STYLES[number // 10 % len(LINE_STYLES)]
        lines += panels[0].plot(*_thinned(columns, "average"), style, color=colour, linewidth=1.2)
        if metric and metric in columns:
            panels[1].plot(*measured(columns, metric), f"o{style}", color=colour, markersize=4, clip_on=False)
    panels[0].set(ylabel="average training loss", xlim=(0, None))
    legend = panels[0].legend(lines, ["run"] * len(lines), loc="upper right")
    for text, name in zip(legend.get_texts(), runs, strict=True):
        text.set(text=name, **as_typed(name))
    return png(figure)


def metric_of(columns: Columns) -> str | None:
    """The column that validation scores in, if the run has one."""
    return next((name for name in columns if name not in COLUMNS), None)


def measured(columns: Columns, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The iterations at which a column has a value, and those values."""
    known = np.isfinite(columns[name]) & np.isfinite(columns["iteration"])
    return columns["iteration"][known], columns[name][known]


def best_of(columns: Columns, metric: str) -> tuple[float, float]:
    """The iteration and the value. Of equal values the last counts, as for NAME_best.weights."""
    iterations, values = measured(columns, metric)
    best = len(values) - 1 - values[::-1].argmax()
    return iterations[best], values[best]


def _thinned(columns: Columns, name: str) -> tuple[np.ndarray, np.ndarray]:
    shown = slice(None, None, len(columns["iteration"]) // MOST_POINTS + 1)
    return columns["iteration"][shown], columns[name][shown]


def _new_chart(metric: str | None) -> tuple[Figure, list[Axes]]:
    """Empty panels: one for losses, and one for the metric if there is one."""
    figure = Figure(figsize=(9, 6))
    figure.subplots_adjust(left=0.1, right=0.96, top=0.93, bottom=0.09, hspace=0.08)
    heights = [3, 2] if metric else [1]
    panels = list(figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)[:, 0])
    panels[0].set(yscale="log", ylabel="loss")
    panels[0].yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    panels[0].yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    panels[0].yaxis.set_minor_locator(NullLocator())
    if metric:
        panels[1].set_ylim(0, 1)
        panels[1].set_ylabel(metric, **as_typed(metric))
        panels[1].yaxis.set_major_formatter(PercentFormatter(1))
    panels[-1].set_xlabel("iteration")
    panels[-1].xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    for axes in panels:
        axes.grid(alpha=0.3)
    return figure, panels
