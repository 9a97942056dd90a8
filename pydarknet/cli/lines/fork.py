"""The lines of the AlexeyAB fork, to the space. Its codes that clear the screen and ring are left out."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from pydarknet.cli.lines.original import TrainingLog as TrainingLog
from pydarknet.cli.lines.original import box_text
from pydarknet.detection.find import Detections
from pydarknet.network.network import Network

LAYER_TYPES = {"region": 27, "yolo": 28, "gaussian_yolo": 29}  # in the fork's LAYER_TYPE


def head_lines(network: Network) -> list[str]:
    kinds = {head.index: LAYER_TYPES.get(head.section.kind) for head in network.heads}
    return [f" Detection layer: {index} - type = {kind} " for index, kind in kinds.items() if kind]


def image_lines(
    network: Network, path: Path, seconds: float, found: Detections, names: Sequence[str], with_boxes: bool
) -> list[str]:
    """Boxes from left to right, each with its best class first. They may pass the image's edge."""
    lines = [*head_lines(network), f"{path}: Predicted in {1000 * seconds:f} milli-seconds."]
    for pixels, rows in _boxes(found):
        rounded = np.copysign(np.floor(np.abs(pixels) + 0.5), pixels)  # C's `round`
        box = box_text(*rounded) if with_boxes else ""
        lines += [_score(found, row, names) + box for row in [rows[0], *_by_class(found, rows[1:])]]
    return lines


def frame_lines(
    number: int, rates: str, found: Detections, names: Sequence[str], with_boxes: bool
) -> list[str]:
    """A line for each box, with all its classes. Here the corner is kept inside the image."""
    lines = ["Objects:", ""]
    for (left, top, width, height), rows in _boxes(found):
        box = box_text(np.floor(max(left, 0)), np.floor(max(top, 0)), width, height) if with_boxes else ""
        lines.append(", ".join(f"{_score(found, row, names)} " for row in _by_class(found, rows)) + box)
    return [*lines, "", rates]


def _boxes(found: Detections) -> Iterator[tuple[np.ndarray, list[int]]]:
    """Each box's left, top, width and height in pixels, and its rows, from left to right."""
    sizes = found.boxes[:, 2:]
    scale = np.array([found.width, found.height] * 2, np.float32)
    pixels = (np.hstack([found.boxes[:, :2] - sizes / 2, sizes]) * scale).astype(float)
    rows: dict[bytes, list[int]] = {}
    for row in np.argsort(pixels[:, 0], kind="stable"):
        rows.setdefault(found.boxes[row].tobytes(), []).append(row)
    return ((pixels[same[0]], same) for same in rows.values())


def _by_class(found: Detections, rows: list[int]) -> list[int]:
    return sorted(rows, key=lambda row: found.classes[row])


def _score(found: Detections, row: int, names: Sequence[str]) -> str:
    return f"{names[found.classes[row]]}: {100 * found.scores[row]:.0f}%"
