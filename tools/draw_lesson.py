"""Draw the pictures of docs/yolo-loss.md, from the values that its examples compute.

python tools/draw_lesson.py
"""

import doctest
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.patches import Rectangle

from pydarknet.loss import yolo
from pydarknet.loss.boxes import Box, box_iou
from pydarknet.loss.report import IGNORED, RESPONSIBLE

DOCS = Path(__file__).resolve().parents[1] / "docs"
COLOURS = {RESPONSIBLE: "#7fcfb9", IGNORED: "#f7cf80"}
SIDE = 128  # of the examples' image, in pixels


def run_examples() -> dict:
    names: dict = {}
    for example in doctest.DocTestParser().get_examples((DOCS / "yolo-loss.md").read_text("utf-8")):
        exec(example.source, names)
    return names


def grid(axes: plt.Axes, title: str, columns: range, rows: range) -> None:
    """Lengths are in cells, and row 0 is at the top."""
    axes.set(title=title, aspect=1, xlim=(columns[0], columns.stop), ylim=(rows.stop, rows[0]))
    axes.set(xlabel="column", ylabel="row")
    for axis, cells in (axes.xaxis, columns), (axes.yaxis, rows):
        axis.set_ticks(np.add(cells, 0.5), map(str, cells))
        axis.set_ticks(cells, minor=True)
    axes.tick_params(which="both", length=0)
    axes.grid(which="minor", color="0.8")


def outline(axes: plt.Axes, box: Box, cells: int, **style: object) -> None:
    x, y, w, h = np.multiply(box, cells)
    axes.add_patch(Rectangle((x - w / 2, y - h / 2), w, h, **{"fill": False, "lw": 1.5} | style))


def draw_truth(axes: plt.Axes, truth: Box, cells: int) -> None:
    outline(axes, truth, cells, color="black", label="truth")
    axes.plot(truth.x * cells, truth.y * cells, "k.")


def anchors(names: dict) -> plt.Figure:
    layer, truth = names["l"], names["truth"]._replace(x=0, y=0)
    figure, panels = plt.subplots(1, layer.total, figsize=(7.5, 2.7), layout="constrained")
    for anchor, (axes, (w, h)) in enumerate(zip(panels, layer.biases.reshape(-1, 2), strict=True)):
        shape, wins = Box(0, 0, w / SIDE, h / SIDE), anchor == yolo.best_anchor(layer, truth)
        outline(axes, shape, SIDE, fill=True, color=COLOURS[RESPONSIBLE] if wins else "0.85")
        draw_truth(axes, truth, SIDE)
        title = f"anchor {anchor}, {w:.0f}×{h:.0f}: IoU {box_iou(shape, truth):.2f}"
        axes.set(title=title, aspect=1, xlim=(-50, 50), ylim=(-50, 50))
        axes.set_axis_off()
    return figure


def roles(names: dict) -> plt.Figure:
    layer, truth = names["l"], names["truth"]
    figure, panels = plt.subplots(1, layer.n, figsize=(7.5, 3.8), layout="constrained")
    for n, axes in enumerate(panels):
        grid(axes, f"the slots of anchor {n}", range(layer.w), range(layer.h))
        for (row, column), role in np.ndenumerate(names["report"].roles.reshape(-1, layer.h, layer.w)[n]):
            location = (n * layer.h + row) * layer.w + column
            delta = layer.delta[yolo.entry_index(layer, 0, location, yolo.OBJECTNESS)]
            label = f"{delta:g}".replace("-", "−")
            if role in COLOURS:
                axes.add_patch(Rectangle((column, row), 1, 1, color=COLOURS[role], lw=0, zorder=0))
                box = yolo.get_yolo_box(layer, 0, location)
                outline(axes, box, layer.w, color="#e4003a", ls="--", label="the slot's prediction")
            axes.text(column + 0.5, row + 0.7, label, ha="center", color="black" if role else "0.5")
        draw_truth(axes, truth, layer.w)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return figure


def neighbours(names: dict) -> plt.Figure:
    _, _, rows, columns = names["indices"][0]
    figure, axes = plt.subplots(figsize=(4, 4), layout="constrained")
    grid(axes, "part of the 16×16 grid", range(3, 7), range(2, 6))
    for order, (row, column) in enumerate(zip(rows, columns, strict=True)):
        axes.add_patch(Rectangle((column, row), 1, 1, color=COLOURS[RESPONSIBLE], lw=0, zorder=0))
        axes.text(column + 0.68, row + 0.25, f"match\n{order}", ha="center", va="center")
    draw_truth(axes, Box(*names["targets"][0][2:]), 16)
    return figure


def main() -> None:
    names = run_examples()
    plt.rcParams.update({"font.size": 9, "axes.titlesize": 10})
    for draw in anchors, roles, neighbours:
        draw(names).savefig(DOCS / "pictures" / f"{draw.__name__}.png", dpi=100)


if __name__ == "__main__":
    main()
