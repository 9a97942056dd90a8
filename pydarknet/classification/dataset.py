"""A classifier's files: the labels and names of its classes, and lists of images."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pydarknet.classification.labels import find_classes
from pydarknet.data.dataset import MAX_CLASSES_SHOWN, Dataset
from pydarknet.data.images import image_header
from pydarknet.errors import DataError, log
from pydarknet.formats.data import DataFile, locate, read_list, read_names
from pydarknet.formats.files import some_of
from pydarknet.network.architecture import Architecture

SIZES_READ = 64  # so many headers stand for a whole list


class Labels(NamedTuple):
    """The words that mark each class in an image's path."""

    path: Path
    words: list[str]


def read_labels(architecture: Architecture, data: DataFile) -> Labels:
    path = _labels_file(data) or data.names_file
    labels = Labels(path or data.path, _read_classes(architecture, data, path))
    if repeated := [word for word, count in Counter(labels.words).items() if count > 1]:
        raise DataError(f"{path}: each class needs a label of its own, and these repeat:{some_of(repeated)}")
    return labels


def shown_names(architecture: Architecture, data: DataFile) -> list[str]:
    """As in C, `names` are shown if there are any, and otherwise the labels."""
    return _read_classes(architecture, data, data.names_file or _labels_file(data))


def top_of(data: DataFile, classes: int) -> int:
    """How many of the most probable classes are shown, or count as a hit."""
    return min(data.section.integer("top", 1, low=1), classes)


def _labels_file(data: DataFile) -> Path | None:
    name = data.section.text("labels", None)
    return Path(locate(name, str(data.path.parent))) if name else None


def _read_classes(architecture: Architecture, data: DataFile, path: Path | None) -> list[str]:
    architecture.require("classifier")
    if path is None:
        raise DataError(f"{data.path} does not name the classes; add a line such as labels = labels.txt")
    names, classes = read_names(path), architecture.classes
    if len(names) > classes == data.classes:  # C's own ImageNet lists go on past their 1000 classes
        log.info("%s has %d lines; as in C, the first %d are used", path, len(names), classes)
        del names[classes:]
    if len(names) != classes or data.classes not in (None, classes):
        stated = f"{data.section.where('classes')} has classes={data.classes}, " if data.classes else ""
        raise DataError(
            f"the number of classes differs: {stated}{path} has {len(names)} lines, and {architecture.path} "
            f"has {classes} outputs. Make them equal; in the cfg, change the last `filters` or `output`"
        )
    return names


class ClassDataset(Dataset):
    """Each image has one row in `boxes`: its class, and the weight 1."""

    def readable_per_class(self) -> np.ndarray:
        classes = self.boxes[:, 0].astype(np.intp)
        if self.unreadable:
            classes = classes[[path not in self.unreadable for path in self.paths]]
        return np.bincount(classes, minlength=self.classes)

    def summary(self, names: Sequence[str] | None = None) -> str:
        counts = self.readable_per_class()
        if names and len(names) <= MAX_CLASSES_SHOWN:
            each = ", ".join(f"{name}: {count:,}" for name, count in zip(names, counts, strict=True))
        else:
            each = f"{counts.min():,} to {counts.max():,}"
        lines = [f"{self.list_path}: {len(self):,} images of {self.classes:,} classes"]
        lines.append(f"  images per class: {each}")
        if self.unreadable:
            lines.append(f"  unreadable images: {len(self.unreadable):,}")
        return "\n".join(lines)


def scan_classes(list_path: Path, labels: Labels) -> ClassDataset:
    """Find each image and its class. A damaged image is noticed, and skipped, when it is first read."""
    paths = read_list(list_path)
    missing = [path for path in paths if not (path.is_file() and os.access(path, os.R_OK))]
    if len(missing) == len(paths):
        raise DataError(f"{list_path}: none of its images can be found from {Path.cwd()}:{some_of(missing)}")
    truths = np.ones((len(paths), 2), np.float32)
    truths[:, 0] = classes_of(list_path, paths, labels)
    if missing:
        log.warning("%s: these images cannot be opened, and are skipped:%s", list_path, some_of(missing))
    return ClassDataset(
        list_path=list_path,
        paths=paths,
        classes=len(labels.words),
        boxes=truths,
        starts=np.arange(len(paths) + 1),
        pixels=int(typical_sizes(paths).prod(axis=1).mean() * len(paths)),
        notes={},
        unreadable={path: f"cannot open the image {path}" for path in missing},
    )


def require_every_class(dataset: ClassDataset, labels: Labels) -> None:
    if empty := [labels.words[index] for index in np.flatnonzero(dataset.readable_per_class() == 0)]:
        raise DataError(
            f"{dataset.list_path} has no image of these classes; add some, or take the classes out of "
            f"{labels.path}, the .data file and the cfg:{some_of(empty)}"
        )


def typical_sizes(paths: Sequence[Path]) -> np.ndarray:
    """Rows of width and height, for images spread over the list."""
    sizes = []
    for path in paths[:: len(paths) // SIZES_READ + 1]:
        with suppress(DataError):
            sizes.append(image_header(path)[:2])
    return np.array(sizes or [(1, 1)])


def classes_of(list_path: Path, paths: list[Path], labels: Labels) -> list[int]:
    found = find_classes(paths, labels.words)
    if unlabelled := [path for path, classes in zip(paths, found, strict=True) if not classes]:
        examples = ", ".join(labels.words[:3]) + ", ..." * (len(labels.words) > 3)
        raise DataError(
            f"{list_path}: {len(unlabelled):,} of its {len(paths):,} paths contain no label from "
            f"{labels.path} ({examples}). Correct the labels, or put each image in a folder that is "
            f"named as its label, in the same case:{some_of(unlabelled)}"
        )
    if ambiguous := [
        f"{path}: {' or '.join(labels.words[index] for index in sorted(classes))}"
        for path, classes in zip(paths, found, strict=True)
        if len(classes) > 1
    ]:
        raise DataError(
            f"{list_path}: {len(ambiguous):,} of its {len(paths):,} paths contain several labels from "
            f"{labels.path}. Rename them, or put each image in one folder that is named as its "
            f"label:{some_of(ambiguous)}"
        )
    return list(map(min, found))
