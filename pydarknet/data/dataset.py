"""A list of images with their labels, read and checked before any long work starts."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from pydarknet.data.images import is_io_error, read_image
from pydarknet.data.validate import Cases, ListValidator
from pydarknet.errors import DataError, log
from pydarknet.formats.data import read_list
from pydarknet.formats.files import StrPath
from pydarknet.formats.long_rows import Guess, Layout, decide

MAX_NAMED = 20  # unreadable images that `scan` names
MAX_CLASSES_SHOWN = 100


@dataclass(eq=False, repr=False)
class Dataset:
    """Every entry of the list, in order. An unreadable image keeps its place and its boxes."""

    list_path: Path
    paths: list[Path]
    classes: int
    boxes: np.ndarray  # (total, 5) float32, image after image
    starts: np.ndarray  # image i has boxes[starts[i] : starts[i + 1]]
    pixels: int  # in all images together
    notes: dict[str, Cases]  # what was made of odd files and rows
    unreadable: dict[Path, str]  # with the message for each
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def __len__(self) -> int:
        return len(self.paths)

    @cached_property
    def distinct(self) -> int:
        """How many different paths the list has."""
        return len(set(self.paths))

    def truths(self, index: int) -> np.ndarray:
        """(n, 5) float32: class, x, y, w, h. A copy."""
        return self.boxes[self.starts[index] : self.starts[index + 1]].copy()

    def image(self, index: int, channels: int = 3) -> np.ndarray | None:
        """The decoded image, or None if it is damaged or the scan could not read it.

        An I/O error is raised, since a later try may succeed.
        """
        path = self.paths[index]
        if path in self.unreadable:
            return None
        try:
            return read_image(path, channels)
        except DataError as error:
            if is_io_error(error):
                raise
            self.skip(path, error)
            return None

    def skip(self, path: Path, error: DataError) -> None:
        """Take an image as unreadable from now on. That is logged once, from whichever thread."""
        with self._lock:
            if path not in self.unreadable:
                self.unreadable[path] = str(error)
                log.warning("%s; it is skipped", error)

    def boxes_per_class(self) -> np.ndarray:
        return np.bincount(self.boxes[:, 0].astype(np.intp), minlength=self.classes)

    def note_max(self, max_boxes: int | None) -> None:
        """Have the summary name the images with more boxes than a cfg's `max` lets training use."""
        if max_boxes is not None:
            note = f"images with over max={max_boxes} boxes, of which each sample keeps {max_boxes} at random"
            for index in np.flatnonzero(np.diff(self.starts) > max_boxes):
                self.notes.setdefault(note, Cases()).add(str(self.paths[index]))

    def summary(self, names: Sequence[str] | None = None) -> str:
        """Images, backgrounds, boxes per class, and what was dropped or changed."""
        empty = np.flatnonzero(np.diff(self.starts) == 0)
        backgrounds = sum(self.paths[index] not in self.unreadable for index in empty)
        counts = self.boxes_per_class()
        shown = [
            f"{names[n] if names and n < len(names) else f'class {n}'}: {count:,}"
            for n, count in enumerate(counts[:MAX_CLASSES_SHOWN])
        ]
        if len(counts) > MAX_CLASSES_SHOWN:
            shown.append(f"others: {counts[MAX_CLASSES_SHOWN:].sum():,}")
        lines = [
            f"{self.list_path}: {len(self):,} images, {backgrounds:,} backgrounds, {len(self.boxes):,} boxes",
            f"  boxes per class: {', '.join(shown)}",
            *(f"  {note}: {cases}" for note, cases in self.notes.items()),
        ]
        if self.unreadable:
            lines.append(f"  unreadable images: {len(self.unreadable):,}")
        return "\n".join(lines)


def scan(
    list_path: StrPath, classes: int | None, *, labels_only: bool = False, paths: list[Path] | None = None
) -> Dataset:
    """Read the list, every label file and every image's header. One DataError holds all the problems.

    `labels_only` opens no image: those of a `difficult` list are mere names that lead to label files.
    `paths` stand in for the list's lines, and `list_path` is then only what messages call them.
    """
    dataset, problems = inspect(list_path, classes, labels_only=labels_only, paths=paths)
    if problems:
        raise DataError("\n".join(problems))
    for message in list(dataset.unreadable.values())[:MAX_NAMED]:
        log.warning("%s; it is skipped", message)
    if len(dataset.unreadable) > MAX_NAMED:
        more = len(dataset.unreadable) - MAX_NAMED
        log.warning("%d more images are unreadable; `pydarknet detector check` names them all", more)
    if len(dataset.boxes) == 0 and not labels_only:
        log.warning("%s: no image has a box", list_path)
    return dataset


def inspect(
    list_path: StrPath, classes: int | None, *, labels_only: bool = False, paths: list[Path] | None = None
) -> tuple[Dataset, list[str]]:
    """What is usable, and a message for each kind of problem. Only a list that cannot be read raises."""
    paths = paths or read_list(list_path)

    def visit_all(layouts: dict[Guess, Layout]) -> ListValidator:
        validator = ListValidator(Path(list_path), classes, labels_only, layouts)
        for path in paths:
            validator.visit(path)
        return validator

    validator = visit_all({})
    layouts = decide(validator.guesses)
    if set(layouts.values()) - {Layout.POLYGON}:  # which the first pass took them all for
        validator = visit_all(layouts)
    dataset = Dataset(
        list_path=Path(list_path),
        paths=paths,
        classes=classes or 0,
        boxes=np.frombuffer(validator.boxes, np.float32).reshape(-1, 5),
        starts=np.frombuffer(validator.starts, np.int64),
        pixels=validator.pixels,
        notes=validator.noted,
        unreadable=validator.unreadable,
    )
    return dataset, validator.problems()
