"""The chart of a run: its losses on a logarithmic scale, and below them its mAP."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator, PercentFormatter

from pydarknet.detection.plots import as_typed, png

MOST_POINTS = 5000


def draw_chart(columns: Mapping[str, np.ndarray], name: str, max_batches: int) -> bytes:
    """A PNG file's bytes, from the columns of a history."""
    figure = Figure(figsize=(9, 6))
    figure.subplots_adjust(left=0.1, right=0.96, top=0.93, bottom=0.09, hspace=0.08)
    heights = [3, 2] if "mAP" in columns else [1]
    panels = figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    _draw_losses(panels[0], columns)
    if "mAP" in columns:
        _draw_map(panels[1], columns)

    iteration, average = columns["iteration"][-1], columns["average"][-1]
    title = f"{name}: iteration {iteration:.0f} of {max_batches}, average loss {average:.4g}"
    panels[0].set_title(title, **as_typed(title))
    panels[-1].set(xlabel="iteration", xlim=(0, min(max_batches, 2 * iteration)))
    panels[-1].xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    for axes in panels:
        axes.grid(alpha=0.3)
    return png(figure)


def _draw_losses(axes: Axes, columns: Mapping[str, np.ndarray]) -> None:
    shown = slice(None, None, len(columns["iteration"]) // MOST_POINTS + 1)
    iterations = columns["iteration"][shown]
    axes.plot(iterations, columns["loss"][shown], color="C0", alpha=0.3, linewidth=0.7, label="training")
    axes.plot(iterations, columns["average"][shown], color="C0", label="its running average")
    axes.set(yscale="log", ylabel="loss")
    if "valid_loss" in columns:
        highest = 10 * axes.get_ylim()[1]  # one wild measurement must not flatten the rest
        axes.plot(*_measured(columns, "valid_loss"), "o-", color="C1", label="validation")
        axes.set_ylim(top=min(axes.get_ylim()[1], highest))
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.yaxis.set_minor_locator(NullLocator())
    axes.legend(loc="upper right")


def _draw_map(axes: Axes, columns: Mapping[str, np.ndarray]) -> None:
    iterations, values = _measured(columns, "mAP")
    best = len(values) - 1 - values[::-1].argmax()
    label = f"best: {values[best]:.2%} at iteration {iterations[best]:.0f}"
    axes.plot(iterations, values, "o-", color="C2", clip_on=False, label=label)
    axes.set(ylim=(0, 1), ylabel="mAP")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="lower right" if values[-1] > 0.3 else "upper right")


def _measured(columns: Mapping[str, np.ndarray], name: str) -> tuple[np.ndarray, np.ndarray]:
    known = np.isfinite(columns[name])
    return columns["iteration"][known], columns[name][known]
