"""Precision-recall curves, and what every matplotlib picture here shares. No window can open: no pyplot."""

import io
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from PIL import Image

from pydarknet.detection.draw import font_file
from pydarknet.detection.evaluate import Evaluation
from pydarknet.formats.writing import SIGNATURE, atomic_write

MOST_NAMED = 10  # classes in the legend: matplotlib has so many colours


def write_curves(
    path: Path, evaluation: Evaluation, names: Sequence[str], iou_thresh: float, points: int
) -> None:
    """A curve for each class that has truths. Of many classes, the commonest are named and the rest grey."""
    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.subplots()
    present = [class_id for class_id, ranking in enumerate(evaluation.classes) if ranking.truths]
    named = sorted(present, key=lambda class_id: -evaluation.classes[class_id].truths)[:MOST_NAMED]
    lines, labels = [], []
    for class_id in present:
        ranking = evaluation.classes[class_id]
        recall, precision = ranking.curve()
        xs = np.concatenate([[0], recall, recall[-1:]])
        ys = np.concatenate([precision[:1], precision, [0]])
        if class_id in named:
            lines += axes.step(xs, ys, where="pre", clip_on=False)
            labels.append(f"{names[class_id]} {ranking.average_precision(points):.0%}")
        else:
            axes.step(xs, ys, where="pre", color="0.85", linewidth=0.6, zorder=1)

    title = f"mAP@{iou_thresh:.2f} = {evaluation.mean_average_precision(points):.2%}"
    axes.set(xlim=(0, 1), ylim=(0, 1.02), xlabel="recall", ylabel="precision", title=title)
    axes.grid(alpha=0.3)
    legend = figure.legend(lines, ["AP"] * len(lines), loc="outside right upper", title="average precision")
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, **as_typed(label))
    with atomic_write(path) as file:
        file.write(png(figure))


def as_typed(text: str) -> dict[str, Any]:
    """The properties that draw a user's text in a font that has it, and never as a formula."""
    font = {} if text.isascii() else {"fontproperties": FontProperties(fname=font_file(text), size=10)}
    return {"parse_math": False, **font}


def draw_anchors(sizes: np.ndarray, anchors: np.ndarray, width: int, height: int) -> bytes:
    """A PNG file's bytes: each box's size as a dot, in the colour of the anchor that it overlaps most."""
    shared = np.minimum(sizes[:, None], anchors).prod(axis=2)
    nearest = (shared / (sizes.prod(axis=1)[:, None] + anchors.prod(axis=1) - shared)).argmax(axis=1)
    figure = Figure(figsize=(7, 7), layout="constrained")
    axes = figure.subplots()
    for number, anchor in enumerate(anchors):
        colour = f"C{number}"
        axes.plot(*sizes[nearest == number].T, ".", color=colour, markersize=4, alpha=0.5)
        axes.plot(*anchor, "X", color=colour, markersize=12, markeredgecolor="black", zorder=3)
    title = f"{len(anchors)} anchors for {len(sizes)} boxes, at {width} x {height}"
    axes.set(title=title, xlabel="width", ylabel="height", xlim=(0, None), ylim=(0, None))
    axes.grid(alpha=0.3)
    return png(figure)


def pixels_of(png_bytes: bytes) -> np.ndarray:
    return np.asarray(Image.open(io.BytesIO(png_bytes)).convert("RGB"))


def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", "Glyph|Matplotlib currently does not support"
        )  # `font_file` has told
        figure.savefig(buffer, format="png", dpi=110, metadata={"Comment": SIGNATURE.decode()})
    return buffer.getvalue()
