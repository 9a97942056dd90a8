"""The files that `detect` writes: pictures, the AlexeyAB fork's JSON, and labels."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import numpy as np

from pydarknet.data.images import write_image
from pydarknet.detection.draw import draw_detections
from pydarknet.detection.find import Detections
from pydarknet.detection.inputs import write_behind
from pydarknet.errors import DataError, log
from pydarknet.formats.files import exists, images_in, some_of
from pydarknet.formats.labels import label_paths, label_row
from pydarknet.formats.writing import atomic_write, make_folder

PICTURE_SUFFIXES = (".jpg", ".jpeg", ".png")
BOX_KEYS = ("center_x", "center_y", "width", "height")


class Outputs:
    """Use it in a `with` block. However that ends, the JSON is whole and holds the images so far.

    `out` names the picture, or for a folder of images the folder of pictures; or it names a JSON file.
    """

    def __init__(self, out: str, names: Sequence[str], *, is_folder: bool, save_labels: bool) -> None:
        self.names, self.is_folder, self.save_labels = names, is_folder, save_labels
        self.json = Path(out) if out.lower().endswith(".json") else None
        self.pictures = Path("predictions" if self.json or not out else out)
        if not is_folder:
            self.pictures = _as_picture(self.pictures)
        self._entries: list[str] = []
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
        self._stack.__exit__(*exception)

    def add(self, path: Path, image: np.ndarray, found: Detections, target: Path) -> None:
        """A folder's files are written by another thread. A single image's are there on return."""
        if self.is_folder:
            self._later(self._save, path, image, found, target)
        else:
            self._save(path, image, found, target)
            log.info("Saved %s", target)

    def _save(self, path: Path, image: np.ndarray, found: Detections, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        write_image(target, draw_detections(image, found.detections(self.names)))
        self._count += 1
        if self.json:
            self._entries.append(_json_entry(self._count, path, found, self.names))
        if self.save_labels:
            if any(map(exists, label_paths(path))):
                self._labelled_before.append(path)
            else:
                _write_labels(Path(label_paths(path)[-1]), found)

    def _finish(self) -> None:
        if self.is_folder and self._count:
            log.info("Saved %d pictures in %s", self._count, self.pictures)
        if self._labelled_before:
            log.warning("these images keep the label file that they have:%s", some_of(self._labelled_before))
        if self.json and (self._count or not self.json.exists()):
            with atomic_write(self.json) as file:
                file.write(("[\n" + ",\n".join(self._entries) + "\n]\n").encode())
            log.info("Saved %s", self.json)


def pictures_for(folder: Path, out: Path) -> dict[Path, Path]:
    """Each image at any depth of the folder, and its picture at the same place in `out`."""
    home, away = folder.resolve(), out.resolve()
    images = images_in(folder)
    is_below = home in away.parents
    if is_below:  # the pictures of an earlier call are no input
        images = [image for image in images if not (home / image.relative_to(folder)).is_relative_to(away)]
    if not images:
        raise DataError(f"there is no image in {folder}, or in the folders below it")
    if not is_below and any((away / image.relative_to(folder)).is_relative_to(home) for image in images):
        raise DataError(
            f"the pictures of detections would land among the images in {folder}; give -out another name"
        )
    return {image: _as_picture(out / image.relative_to(folder)) for image in images}


def _as_picture(path: Path) -> Path:
    return path if path.suffix.lower() in PICTURE_SUFFIXES else Path(f"{path}.jpg")


def _json_entry(number: int, path: Path, found: Detections, names: Sequence[str]) -> str:
    """Boxes are fractions of the image, and not clipped."""
    boxes = np.nan_to_num(found.boxes).astype(float).round(6).tolist()  # JSON has no infinity
    objects = [
        {
            "class_id": class_id,
            "name": names[class_id],
            "relative_coordinates": dict(zip(BOX_KEYS, box, strict=True)),
            "confidence": round(score, 6),
        }
        for (class_id, score, _), box in zip(found.rows(), boxes, strict=True)
    ]
    return json.dumps({"frame_id": number, "filename": str(path), "objects": objects})


def _write_labels(path: Path, found: Detections) -> None:
    """A box that was found as several classes gets the most confident."""
    firsts = np.sort(np.unique(found.boxes, axis=0, return_index=True)[1])
    edges = found.corners() / np.tile((found.width, found.height), 2)
    rows = (label_row(found.classes[index], *edges[index]) for index in firsts)
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path, sync=False) as file:
        file.write("".join(filter(None, rows)).encode())
