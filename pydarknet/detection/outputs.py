"""The files that `detect` writes: pictures, the AlexeyAB fork's JSON, and labels."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import numpy as np

from pydarknet.detection.draw import draw_detections
from pydarknet.detection.find import Detections
from pydarknet.detection.inputs import write_behind
from pydarknet.detection.json_output import JSON_START, JsonFile, json_entry
from pydarknet.detection.pictures import PICTURE_SUFFIXES, is_drawn, is_from_opencv, write_picture
from pydarknet.dialect import ALEXEYAB, Dialect
from pydarknet.errors import DataError, log
from pydarknet.formats.files import exists, images_in, some_of
from pydarknet.formats.labels import label_paths, label_row, new_label_path
from pydarknet.formats.writing import atomic_write, check_outputs, make_folder
from pydarknet.interrupts import deferred

DEFAULT_NAME = "predictions"
REMEDY = "give -out another name"


def without(found: Detections, classes: Iterable[int]) -> Detections:
    kept = ~np.isin(found.classes, list(classes))
    return found._replace(boxes=found.boxes[kept], classes=found.classes[kept], scores=found.scores[kept])


def shown(found: Detections, names: Sequence[str]) -> Detections:
    """As in the fork, a class whose name begins with dont_show appears only in label files."""
    return without(found, (k for k in set(found.classes.tolist()) if names[k].startswith("dont_show")))


class Outputs:
    """Use it in a `with` block. However that ends, the JSON is whole and holds the images so far.

    `source` is an image, a folder, or None for images that are named later. `out` names the picture,
    or for a folder the folder of pictures; or it names a JSON file. The fork takes any name for that, so
    in its dialect only a picture's suffix makes `out` a picture.
    """

    def __init__(
        self,
        source: Path | None,
        out: str | None,
        names: Sequence[str],
        dialect: Dialect,
        *,
        save_labels: bool,
    ) -> None:
        self.names, self.save_labels = names, save_labels
        self.is_folder = source is not None and source.is_dir()
        suffix = Path(out or "").suffix.lower()
        as_the_fork = dialect.name == ALEXEYAB.name and not self.is_folder and suffix not in PICTURE_SUFFIXES
        self.json = Path(out) if out and (suffix == ".json" or as_the_fork) else None
        self.pictures = Path(DEFAULT_NAME if self.json or not out else out)
        self.targets: dict[Path, Path] = {}  # the picture for each image of a folder
        if source and self.is_folder:
            self.targets = _pictures_for(source, self.pictures)
        else:
            self.pictures = _as_picture(self.pictures)
            self.check(source)
        check_outputs([self.json], own=JSON_START, inputs=[source], remedy=REMEDY)
        self._json_file = JsonFile(self.json) if self.json else None
        self._labelled_before: list[Path] = []
        self._count = 0
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        for path in filter(None, (self.json, self.pictures)):
            make_folder(path.parent)
        self._stack.callback(self._finish)
        self._later = self._stack.enter_context(write_behind())
        return self

    def __exit__(self, *exception: Any) -> None:
        with deferred():
            self._stack.__exit__(*exception)

    def check(self, image: Path | None) -> None:
        """Raise if the single picture may not be written for this image. C writes predictions.jpg too."""
        is_usual = self.pictures == Path(f"{DEFAULT_NAME}.jpg")
        check_outputs(
            [self.pictures], own=lambda path: is_usual or is_drawn(path, image), inputs=[image], remedy=REMEDY
        )

    def add(self, path: Path, image: np.ndarray, found: Detections) -> None:
        """A folder's files are written by another thread. A single image's are there on return."""
        if self.is_folder:
            self._later(self._save, path, image, found, self.targets[path])
        else:
            self._save(path, image, found, self.pictures)
            log.info("Saved %s", self.pictures)

    def _save(self, path: Path, image: np.ndarray, found: Detections, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        visible = shown(found, self.names)
        write_picture(target, draw_detections(image, visible.detections(self.names)))
        self._count += 1
        if self._json_file:
            self._json_file.add(json_entry(self._count, path, visible, self.names))
        if self.save_labels:
            if any(map(exists, label_paths(path))):
                self._labelled_before.append(path)
            else:
                _write_labels(Path(new_label_path(path)), found)

    def _finish(self) -> None:
        if self.is_folder and self._count:
            log.info("Saved %d pictures in %s", self._count, self.pictures)
        if self._labelled_before:
            log.warning("these images keep the label file that they have:%s", some_of(self._labelled_before))
        if self._json_file:
            self._json_file.close()


def _pictures_for(folder: Path, out: Path) -> dict[Path, Path]:
    """Each image at any depth of the folder, and its picture at the same place in `out`."""
    home, away = folder.resolve(), out.resolve()
    places = {image: image.relative_to(folder) for image in images_in(folder)}
    sources = {_as_picture(away / place): image for image, place in places.items()}

    def is_own(picture: Path) -> bool:
        if out == Path(DEFAULT_NAME) and is_from_opencv(picture):  # the first release's, of any image
            return True
        return is_drawn(picture, sources.get(picture.resolve()))

    if home in away.parents:  # the pictures of an earlier call are no input
        places = {
            image: place
            for image, place in places.items()
            if not ((home / place).is_relative_to(away) and is_own(image))
        }
    elif any((away / place).is_relative_to(home) for place in places.values()):
        raise DataError(f"the pictures of detections would land among the images in {folder}; {REMEDY}")
    if not places:
        raise DataError(f"there is no image in {folder}, or in the folders below it")

    targets = {}
    for image, place in places.items():
        target = _as_picture(out / place)
        while target != out / place and folder / target.relative_to(out) in places:  # a.bmp and a.bmp.jpg
            target = Path(f"{target}.jpg")
        targets[image] = target
    check_outputs(targets.values(), own=is_own, inputs=targets, remedy=REMEDY)
    return targets


def _as_picture(path: Path) -> Path:
    return path if path.suffix.lower() in PICTURE_SUFFIXES else Path(f"{path}.jpg")


def _write_labels(path: Path, found: Detections) -> None:
    """A box that was found as several classes gets the most confident."""
    firsts = np.sort(np.unique(found.boxes, axis=0, return_index=True)[1])
    edges = found.corners() / np.tile((found.width, found.height), 2)
    rows = (label_row(found.classes[index], *edges[index]) for index in firsts)
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path, sync=False) as file:
        file.write("".join(filter(None, rows)).encode())
