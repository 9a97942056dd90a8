"""Label files: one for each image, with a row `class x y w h` for each box.

x and y are the box's centre. All four are fractions of the image's width or height.
"""

import math
import os
import re
from collections import Counter
from collections.abc import Callable
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from pydarknet.errors import DataError
from pydarknet.formats.data import MAX_CLASSES
from pydarknet.formats.files import MIB, StrPath, read_lines
from pydarknet.formats.long_rows import Guess, Layout, decide, guess_layout

MAX_BYTES = 16 * MIB
MAX_BOXES = 100_000

IMAGE_FOLDERS = ("images", "JPEGImages", "raw")
SLACK = 0.25  # how far a centre or a side may pass 0..1 and still count as a fraction
ROUNDING = 1e-4  # an edge this close to the image's is on it
MIN_SIDE = 1e-9  # a smaller side counts as zero

NUMERIC = re.compile(r"[0-9eE.,;+\-\s]*")

Box = tuple[float, float, float, float, float]


class LabelWarning(Enum):
    """What was done about a row that needed it, as the scan's summary says it."""

    POLYGON = "polygons taken as their enclosing boxes"
    KEYPOINTS = "boxes whose keypoints are ignored"
    CLIPPED = "boxes clipped to the image"
    EMPTY = "boxes of zero size dropped"


class LabelError(Enum):
    """Why a row cannot be used, and the remedy."""

    UNREADABLE = (
        "that cannot be read; write `class x y w h`, five numbers, or a class and a polygon's x y pairs"
    )
    TRACKED = "with a confidence or a track id after the box; keep only the first five numbers of each"
    JOINED = "that hold several boxes on one line; give each box a line of its own"
    EITHER = (
        "that could be polygons, or boxes with keypoints; write each as `class x y w h`, "
        "which are the first five numbers of a row with keypoints"
    )
    CLASS = "with a class id that is not a whole number from 0 up; the class comes first in a row"
    PIXELS = "in pixels or per cent; divide x and w by the image's width, and y and h by its height"
    NEGATIVE = "with a negative size; w and h are the box's width and height"
    OUTSIDE = "outside the image; x and y are the box's centre, and all four numbers run from 0 to 1"


class Labels(NamedTuple):
    boxes: list[Box]
    lines: list[int]  # of each box
    warnings: list[tuple[LabelWarning, int]]  # with the line's number
    errors: list[tuple[LabelError, int, str]]  # with the line's number and text
    guesses: list[Guess]  # one for each row of more than five numbers


def label_folders(image_folder: str) -> list[str]:
    """Where labels may be: beside the images, or under labels/ in place of the last of IMAGE_FOLDERS."""
    for folder in (image_folder, os.path.abspath(image_folder)):
        parts = folder.split(os.sep)
        for at in reversed(range(len(parts))):
            if parts[at] in IMAGE_FOLDERS:
                return [image_folder, os.sep.join([*parts[:at], "labels", *parts[at + 1 :]])]
    return [image_folder]


def label_name(image_name: str) -> str:
    return os.path.splitext(image_name)[0] + ".txt"


def label_paths(image: StrPath) -> list[str]:
    """Where an image's label file may be."""
    folder, name = os.path.split(image)
    return [os.path.join(place, label_name(name)) for place in label_folders(folder)]


def new_label_path(image: StrPath) -> str:
    """Where a new label file goes: beside the image, unless its set keeps them under labels/.

    A set does so if the image's folder has its counterpart there. It also does if labels/ is in the
    working folder, or if the set has VOC's layout, for which C looks nowhere else.
    """
    beside, *mirrored = label_paths(image)
    for path in mirrored:
        folder, here = Path(os.path.abspath(path)).parent, Path.cwd()
        tree = next(parent for parent in (folder, *folder.parents) if parent.name == "labels")
        is_voc = Path(image).parent.name == "JPEGImages"
        if folder.is_dir() or is_voc or (tree.is_dir() and tree.is_relative_to(here)):
            return path
    return beside


def label_row(class_id: int, left: float, top: float, right: float, bottom: float) -> str | None:
    """The row for these edges, in fractions of the image and clipped to it. None if no area is left."""
    x, y, w, h = _from_corners(max(left, 0), max(top, 0), min(right, 1), min(bottom, 1))
    return f"{class_id} {x:.6f} {y:.6f} {w:.6f} {h:.6f}\n" if w >= 1e-6 and h >= 1e-6 else None


def read_labels(path: StrPath, taken_for: Callable[[Guess], Layout] | None = None) -> Labels:
    """The usable boxes, clipped to the image, and what was amiss. Only a file that is no text raises.

    `taken_for` is the data set's decision on rows of more than five numbers. Without it, this file decides.
    """
    lines = read_lines(path, "a label file", DataError, MAX_BYTES)
    if len(lines) - lines.count("") > MAX_BOXES:
        raise DataError(f"{path} is over the limit of {MAX_BOXES:,} boxes for one image")
    rows = {
        number: _numbers(text)
        for number, line in enumerate(lines, 1)
        if (text := line.partition("#")[0].replace('"', "").rstrip(",; \t"))
    }
    guesses = {number: (len(row), guess_layout(row)) for number, row in rows.items() if len(row) > 5}
    taken_for = taken_for or decide(Counter(guesses.values())).__getitem__

    labels = Labels([], [], [], [], list(guesses.values()))
    for number, row in rows.items():
        box = _read_row(row, taken_for(guesses[number]) if number in guesses else None, number, labels)
        if isinstance(box, LabelError):
            labels.errors.append((box, number, lines[number - 1]))
        elif box and box[3] >= MIN_SIDE and box[4] >= MIN_SIDE:
            labels.boxes.append(box)
            labels.lines.append(number)
        else:
            labels.warnings.append((LabelWarning.EMPTY, number))
    return labels


def _read_row(
    row: list[float], layout: Layout | None, number: int, labels: Labels
) -> Box | LabelError | None:
    """`layout` is None for a row of up to five numbers."""
    if len(row) < 5 or (len(row) % 2 == 0 and layout in (Layout.POLYGON, Layout.EITHER)):
        return LabelError.UNREADABLE
    class_id, x, y, w, h = row[:5]
    if not (class_id.is_integer() and 0 <= class_id < MAX_CLASSES):
        return LabelError.CLASS
    if layout:
        if layout not in (Layout.POLYGON, Layout.KEYPOINTS):
            return LabelError[layout.name]
        labels.warnings.append((LabelWarning[layout.name], number))
        if layout is Layout.POLYGON:
            xs, ys = row[1::2], row[2::2]
            x, y, w, h = _from_corners(min(xs), min(ys), max(xs), max(ys))

    if w < 0 or h < 0:
        return LabelError.NEGATIVE
    left, top, right, bottom = x - w / 2, y - h / 2, x + w / 2, y + h / 2
    if left >= -ROUNDING and top >= -ROUNDING and right <= 1 + ROUNDING and bottom <= 1 + ROUNDING:
        return class_id, x, y, w, h
    if max(x, y, w, h) > 2:
        return LabelError.PIXELS
    if w == 0 or h == 0:
        return None

    missed = right <= 0 or bottom <= 0 or left >= 1 or top >= 1
    if missed or min(x, y) < -SLACK or max(x, y, w, h) > 1 + SLACK or x == y == 0:
        return LabelError.OUTSIDE  # x = y = 0 is a corner given for a centre
    labels.warnings.append((LabelWarning.CLIPPED, number))
    return class_id, *_from_corners(max(left, 0), max(top, 0), min(right, 1), min(bottom, 1))


def _from_corners(left: float, top: float, right: float, bottom: float) -> tuple[float, float, float, float]:
    return (left + right) / 2, (top + bottom) / 2, right - left, bottom - top


def _numbers(row: str) -> list[float]:
    """A row's numbers, or none. Commas separate exactly five fields; otherwise they are decimal commas."""
    if not NUMERIC.fullmatch(row):
        return []
    if ";" in row:
        fields = row.replace(",", ".").split(";")
    elif row.count(",") == 4 and all(len(field.split()) == 1 for field in row.split(",")):
        fields = row.split(",")
    else:
        fields = row.replace(",", ".").split()
    try:
        numbers = list(map(float, fields))
    except ValueError:
        return []
    return numbers if math.isfinite(sum(numbers)) else []
