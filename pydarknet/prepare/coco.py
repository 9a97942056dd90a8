"""COCO's JSON: `images`, `categories`, and `annotations` whose `bbox` is left, top, width, height."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydarknet.errors import DataError
from pydarknet.formats.files import clean_path, exists, looks_like, some_of
from pydarknet.prepare.convert import Annotated, Annotations, Object, pixels

TRIED = 100  # file names that may tell where the images are


def read_coco(files: Sequence[Path], image_folders: Sequence[Path] = ()) -> Annotations:
    """`files` are for training and, if there is a second, for validation. A folder may serve both.

    Classes follow the order of the categories' ids, so COCO's 80 ids from 1 to 90 become 0 to 79.
    A category of the second file is known by its name, whatever its id there.
    """
    names: list[str] = []
    parts: list[list[Annotated]] = [[], []]
    for index, path in enumerate(files):
        folder = image_folders[min(index, len(image_folders) - 1)] if image_folders else None
        try:
            document = json.loads(path.read_bytes(), object_hook=_without_outlines)
        except (ValueError, RecursionError) as error:
            raise DataError(f"{path} is not JSON ({error}); it looks like {looks_like(path)}") from None
        try:
            parts[index] = _read_images(document, path, folder)
            names += _class_names(document)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            problem = f"{error} is missing" if isinstance(error, KeyError) else str(error)
            raise DataError(
                f"{path} is not a COCO file of boxes, such as instances_val2017.json: {problem}"
            ) from None
    return Annotations(list(dict.fromkeys(names)), *parts)


def _without_outlines(entry: dict[str, Any]) -> dict[str, Any]:
    """Outlines are most of the file. Dropping each as it is read keeps them from filling the memory."""
    entry.pop("segmentation", None)
    return entry


def _name(category: dict[str, Any]) -> str:
    name = category["name"]
    return " ".join(str("" if name is None else name).split()) or f"category {category['id']}"


def _class_names(document: dict[str, Any]) -> list[str]:
    """Some tools list the categories' common parent among them. Without a box, it is no class."""
    categories = sorted(document["categories"], key=lambda category: int(category["id"]))
    used = {int(entry["category_id"]) for entry in document.get("annotations", ())}
    children = [entry for entry in categories if entry.get("supercategory") not in (None, "", entry["name"])]
    parents = {entry["supercategory"] for entry in children}
    return [_name(entry) for entry in categories if int(entry["id"]) in used or entry["name"] not in parents]


def _read_images(document: dict[str, Any], path: Path, folder: Path | None) -> list[Annotated]:
    names = {int(category["id"]): _name(category) for category in document["categories"]}
    files = [clean_path(entry["file_name"]) for entry in document["images"]]
    place = _image_folder(path, files[:TRIED], folder)
    images = {
        str(entry["id"]): Annotated(
            os.path.normpath(os.path.join(place, file)),
            pixels(entry.get("width") or 0),
            pixels(entry.get("height") or 0),
            [],
        )
        for entry, file in zip(document["images"], files, strict=True)
    }
    if len(images) < len(files):
        raise DataError(f"{path}: some images share an id, so their boxes cannot be told apart")

    for entry in document.get("annotations", ()):
        image, name = images.get(str(entry["image_id"])), names.get(int(entry["category_id"]))
        if image is None or name is None:
            key = "image_id" if image is None else "category_id"
            raise DataError(
                f"{path}: annotation {entry.get('id')} has {key} {entry[key]}, which the file does not list"
            )
        left, top, width, height = map(pixels, entry["bbox"])
        crowd = bool(int(entry.get("iscrowd") or 0))
        image.objects.append(Object(name, left, top, left + width, top + height, crowd))
    return list(images.values())


def _image_folder(path: Path, files: list[str], given: Path | None) -> str:
    """The first of the usual places that has some of the files. instances_val2017.json is for val2017/."""
    part = path.stem.rpartition("_")[2]
    above = path.parent / ".."
    usual = [
        root / below for below in (part, f"images/{part}", "", "images") for root in (path.parent, above)
    ]
    places = [os.path.normpath(place) for place in ([given] if given else usual)]
    for place in places:
        if not files or any(exists(os.path.join(place, file)) for file in files):
            return place
    raise DataError(
        f"cannot find the images of {path}, such as {files[0]}; name their folder with -images. "
        f"Looked in:{some_of(places, len(places))}"
    )
