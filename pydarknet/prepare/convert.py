"""Annotations in pixels, as the COCO and VOC readers give them, made into Darknet's files."""

import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pydarknet.data.images import image_size
from pydarknet.errors import DataError, log
from pydarknet.formats.files import some_of
from pydarknet.formats.labels import label_row
from pydarknet.prepare.job import (
    NAMES_BESIDE_LABELS,
    PendingFiles,
    add_job_files,
    difficult_twin,
    label_path_for,
    lines,
    write_new,
)

SAME_ASPECT = 0.02  # an image that was scaled after labelling has its sides rounded


class Object(NamedTuple):
    name: str
    left: float  # in pixels from the image's edge
    top: float
    right: float
    bottom: float
    difficult: bool  # VOC's `difficult`, COCO's `iscrowd`: neither trained on nor required at evaluation


class Annotated(NamedTuple):
    image: str
    width: float  # that the boxes refer to, or 0 if the annotations do not say
    height: float
    objects: list[Object]


class Annotations(NamedTuple):
    names: list[str]  # in the order of their class ids
    train: list[Annotated]
    valid: list[Annotated]


def pixels(value: str | float) -> float:
    """A coordinate or a size. `float` alone would let nan and inf through."""
    number = float(value)
    if not math.isfinite(number):
        raise ValueError(f"{value} is not a number of pixels")
    return number


def write_job(annotations: Annotations, name: str, results: str) -> Counter[str]:
    """Write the labels, NAME.data, NAME.names and the lists. Returns a count of what was done."""
    labeller = _Labeller({name: class_id for class_id, name in enumerate(annotations.names)})
    train, valid = (
        [entry.image for entry in part if labeller.label(entry)]
        for part in (annotations.train, annotations.valid)
    )
    if not train and not valid:
        raise DataError(f"none of the annotated images can be used:{some_of(labeller.left_out)}")
    if not annotations.names:
        raise DataError("the annotations hold no class and no box")
    if labeller.left_out:
        log.warning("these annotated images are left out:%s", some_of(labeller.left_out))

    pending = labeller.pending
    for folder in {os.path.dirname(path) for path in pending}:
        pending[os.path.join(folder, NAMES_BESIDE_LABELS)] = lines(annotations.names)
    add_job_files(pending, name, annotations.names, train, valid, results)
    write_new(pending, "remove them or, if none is a label file, choose another name with -out")
    return Counter({"training images": len(train), "validation images": len(valid)}) + labeller.counts


class _Labeller:
    def __init__(self, class_ids: Mapping[str, int]) -> None:
        self.class_ids = class_ids
        self.pending: PendingFiles = {}
        self.counts: Counter[str] = Counter(boxes=0)
        self.left_out: list[str] = []

    def label(self, entry: Annotated) -> bool:
        """Add an image's label files to the pending ones, if the image can be used."""
        try:
            size = _size_of(entry)
        except DataError as error:
            self.left_out.append(str(error))
            return False
        plain = self._rows([item for item in entry.objects if not item.difficult], *size)
        difficult = self._rows([item for item in entry.objects if item.difficult], *size)
        self.counts["boxes"] += len(plain)
        self.counts["images with no box"] += not plain
        self.counts["crowd or difficult boxes, set apart"] += len(difficult)
        self._add_file(entry.image, plain)
        if difficult:
            self._add_file(difficult_twin(entry.image), difficult)
        return True

    def _rows(self, objects: Sequence[Object], width: float, height: float) -> list[str]:
        rows = []
        for name, left, top, right, bottom, _ in objects:
            if row := label_row(
                self.class_ids[name], left / width, top / height, right / width, bottom / height
            ):
                rows.append(row)
            else:
                self.counts["boxes with no area inside their image, dropped"] += 1
        return rows

    def _add_file(self, image: str, rows: list[str]) -> None:
        """A label file that is there already is the one that must agree."""
        path, text = label_path_for(image), "".join(rows)
        if self.pending.setdefault(path, text) != text:
            raise DataError(
                f"{path} would have to hold two different sets of boxes: {image} is annotated twice, or "
                "shares its name with an image of another suffix; remove or rename one"
            )


def _size_of(entry: Annotated) -> tuple[float, float]:
    width, height = image_size(entry.image)
    if min(entry.width, entry.height) <= 0:
        return width, height
    if abs(entry.width / entry.height * height / width - 1) > SAME_ASPECT:
        raise DataError(
            f"{entry.image} is {width} x {height} as a viewer shows it, but was annotated as "
            f"{entry.width:g} x {entry.height:g}; it was turned (by EXIF, perhaps) or cropped"
        )
    return entry.width, entry.height
