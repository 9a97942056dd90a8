"""The scan's one pass over the files. It gathers boxes, and sorts what is wrong by kind."""

import os
from array import array
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from pydarknet.data.images import image_header
from pydarknet.errors import DataError
from pydarknet.formats.files import exists, looks_like
from pydarknet.formats.labels import Labels, label_folders, label_name, read_labels
from pydarknet.formats.long_rows import Guess, Layout

EXAMPLES = 5


@dataclass
class Cases:
    """How often one kind of problem or note occurs, and the first few places."""

    count: int = 0
    examples: list[str] = field(default_factory=list)

    def add(self, example: str) -> None:
        self.count += 1
        if self.count <= EXAMPLES:
            self.examples.append(example)

    def __str__(self) -> str:
        return f"{self.count:,} ({', '.join(self.examples)}{', ...' if self.count > EXAMPLES else ''})"


@dataclass
class Folder:
    """A folder that the list names."""

    first: Path  # image
    places: list[str]  # the folders that exist, of those where its labels may be
    readable: bool = False  # whether any listed image is
    labelled: bool = False


class ListValidator:
    """`layouts` says what rows of more than five numbers are taken for. Any that it omits are polygons.

    Without it, each label file decides for itself.
    """

    def __init__(
        self,
        list_path: Path,
        classes: int | None,
        labels_only: bool,
        layouts: dict[Guess, Layout] | None = None,
    ) -> None:
        self._taken_for = None if layouts is None else lambda guess: layouts.get(guess, Layout.POLYGON)
        self.guesses: Counter[Guess] = Counter()
        self.list_path = list_path
        self.classes = classes
        self.labels_only = labels_only
        self.boxes = array("f")
        self.starts = array("q", [0])
        self.pixels = 0
        self.noted: defaultdict[str, Cases] = defaultdict(Cases)
        self.unreadable: dict[Path, str] = {}
        self._ids: set[float] = set()
        self._folders: dict[str, Folder] = {}
        self._cases: defaultdict[str, Cases] = defaultdict(Cases)
        self._bad_ids = Cases()

    def visit(self, image: Path) -> None:
        """Take in the list's next image."""
        parent, name = os.path.split(image)
        if parent not in self._folders:
            self._folders[parent] = Folder(
                image, [place for place in label_folders(parent) if exists(place or ".")]
            )
        folder = self._folders[parent]
        try:
            if not self.labels_only:
                header = image_header(image)
                self.pixels += header.width * header.height
                if header.rotated:
                    self.noted["images turned upright by their EXIF data"].add(str(image))
            folder.readable = readable = True
        except DataError as error:
            readable = False
            self.unreadable[image] = str(error)

        label = label_name(name)
        files = [file for place in folder.places if exists(file := os.path.join(place, label))]
        if files:
            folder.labelled = True
            self._read(files)
        elif readable:
            self.noted["images without a label file"].add(str(image))
        self.starts.append(len(self.boxes) // 5)

    @property
    def notes(self) -> dict[str, int]:
        return {note: cases.count for note, cases in self.noted.items()}

    def _read(self, files: list[str]) -> None:
        try:
            labels, *others = [read_labels(file, self._taken_for) for file in files]
        except DataError as error:
            self._cases["Label files that cannot be read"].add(str(error))
            return
        if others and _content(others[0]) != _content(labels):
            self._cases["Images with two label files that differ; remove the wrong ones"].add(
                " and ".join(files)
            )
        if labels.guesses:
            self.guesses.update(labels.guesses)
        for warning, line in labels.warnings:
            self.noted[warning.value].add(f"{files[0]}:{line}")
        for kind, line, text in labels.errors:
            self._cases[f"Label rows {kind.value}"].add(f"{files[0]}:{line}: {text[:80]!r}")
        for box, line in zip(labels.boxes, labels.lines, strict=True):
            self._ids.add(box[0])
            if self.classes is not None and box[0] >= self.classes:
                self._bad_ids.add(f"{files[0]}:{line}: class {box[0]:.0f}")
            else:
                self.boxes.extend(box)

    def problems(self) -> list[str]:
        """One message for each kind of problem that must stop the work."""
        cases = defaultdict(Cases, self._cases)
        if self._bad_ids.count:
            cases[self._id_complaint()] = self._bad_ids
        if any(folder.readable for folder in self._folders.values()):
            for name, folder in self._folders.items():
                if not folder.labelled:
                    _judge_unlabelled(name, folder, cases)
        else:
            remedy = "paths start from the working folder, or else from the list's folder"
            for message in self.unreadable.values():
                cases[f"No image can be read; {remedy}"].add(message)
        return [self._report(kind, found) for kind, found in cases.items()]

    def _report(self, kind: str, found: Cases) -> str:
        what, _, remedy = kind.partition("; ")
        lines = [
            f"{self.list_path}: {what} ({found.count:,}){'; ' if remedy else ''}{remedy}:",
            *found.examples,
        ]
        if found.count > EXAMPLES:
            lines.append(f"and {found.count - EXAMPLES:,} more")
        return "\n  ".join(lines)

    def _id_complaint(self) -> str:
        assert self.classes is not None
        ids = sorted(int(class_id) for class_id in self._ids)
        seen = ", ".join(map(str, ids if len(ids) <= 12 else [*ids[:6], "...", *ids[-6:]]))
        if ids[0] >= 1 and ids[-1] == self.classes:
            remedy = "They seem to count from 1: subtract 1 from each"
        else:
            remedy = f"Fix the labels, or set classes={ids[-1] + 1}"
        allowed = f"classes={self.classes} allows 0 to {self.classes - 1}"
        return f"Label rows with a class id out of range; {allowed}, and the ids seen are {seen}. {remedy}"


def _content(labels: Labels) -> object:
    return sorted(labels.boxes), [text for _, _, text in labels.errors]


def _judge_unlabelled(name: str, folder: Folder, cases: defaultdict[str, Cases]) -> None:
    """No listed image here has a label file. That is more often a misplaced folder than backgrounds."""
    if not exists(name or "."):
        cases["Image folders that do not exist; fix or remove their lines"].add(f"{name}, for {folder.first}")
    elif folder.readable and not _holds_labels(name, folder.places):
        tried = " and ".join(
            os.path.join(place, label_name(folder.first.name)) for place in label_folders(name)
        )
        remedy = "put the labels there or, if the images are all backgrounds, one empty label file"
        cases[f"Image folders without one label file; {remedy}"].add(f"{name or '.'}: looked for {tried}")


def _holds_labels(image_folder: str, places: list[str]) -> bool:
    """Whether an image that is not listed has a label file, or a place has text files and all are empty."""
    neighbours = {
        label_name(path.name): path for path in Path(image_folder).glob("*") if path.suffix != ".txt"
    }
    for place in places:
        texts = [path for path in Path(place).glob("*.txt") if path.is_file()]
        if any(looks_like(neighbours[path.name]) == "an image" for path in texts if path.name in neighbours):
            return True
        if texts and not any(path.stat().st_size for path in texts):
            return True
    return False
