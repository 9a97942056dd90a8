"""Which images train and which validate: the split that a folder has, or else a stable one."""

import hashlib
import os
import re
from pathlib import Path, PurePath
from typing import NamedTuple

from pydarknet.data.variants import photograph
from pydarknet.errors import DataError, log
from pydarknet.formats.data import MAX_LIST_BYTES, read_data
from pydarknet.formats.files import (
    IMAGE_SUFFIXES,
    clean_path,
    exists,
    images_in,
    looks_like,
    read_lines,
    some_of,
)
from pydarknet.formats.ultralytics import DataYaml
from pydarknet.formats.writing import start_of

MADE_BY_INIT = "# Written by pydarknet init\n"  # such a .data file is a result, and no part of the set

# The name of a folder or a list: train, val2017, Validation, obj_train_data.
SUBSET = re.compile(
    r"(obj_)?((?P<train>train(ing)?)|(?P<valid>val(id(ation)?)?)|(?P<test>test(ing)?))(\d{4}|_data)?",
    re.IGNORECASE,
)


class Split(NamedTuple):
    source: str  # for messages
    train: list[Path]
    valid: list[Path]
    test: list[Path]


def hold_out(images: list[Path], share: float, seed: int) -> tuple[list[Path], list[Path]]:
    """The training and validation images. Each one's side depends on its name, not on the other images.

    Only where that leaves a side empty does the photograph nearest to it change sides.
    """

    def draw(image: Path) -> float:
        text = f"{seed} {photograph(image)}".encode(errors="surrogateescape")
        return int.from_bytes(hashlib.sha256(text).digest()[:8]) / 2**64

    draws = [draw(image) for image in images]
    lowest, highest = min(draws), max(draws)
    held = [share > 0 and (value < share or value == lowest) and value != highest for value in draws]
    train = [image for image, out in zip(images, held, strict=True) if not out]
    return train, [image for image, out in zip(images, held, strict=True) if out]


def find_split(folder: Path, images: list[Path], yamls: list[DataYaml]) -> Split:
    """By data.yaml, a .data file, lists or folders, in that order. `valid` may be empty."""
    splits = _from_yamls(folder, yamls) or _from_data_files(folder) or _from_lists(folder)
    split = splits[0] if splits else _from_folders(folder, images)
    if any(
        (_real(other.train), _real(other.valid)) != (_real(split.train), _real(split.valid))
        for other in splits[1:]
    ):
        sources = some_of([other.source for other in splits])
        raise DataError(f"these files split the images differently; leave one in {folder}:{sources}")

    train, valid, test = map(_real, split[1:])
    if train.keys() <= valid.keys():  # a set that validates on its training images has no split
        valid = {}
    known = train.keys() | valid.keys() | test.keys()
    if left_out := [image for real, image in _real(images).items() if real not in known]:
        log.warning(
            "Images that are left out, as they are not in %s (%d):%s",
            split.source,
            len(left_out),
            some_of(left_out),
        )
    if shared := train.keys() & valid.keys():
        log.warning("Images in both train and valid, which will not be trained on: %d", len(shared))
    unused = [image for real, image in test.items() if real not in train and real not in valid]
    return Split(
        split.source, [train[real] for real in train if real not in valid], [*valid.values()], unused
    )


def _real(images: list[Path]) -> dict[str, Path]:
    """Each image once, whichever way its folder is reached."""
    folders = {parent: os.path.realpath(parent) for parent in {image.parent for image in images}}
    return {os.path.join(folders[image.parent], image.name): image for image in images}


def _from_yamls(folder: Path, yamls: list[DataYaml]) -> list[Split]:
    return [
        split
        for file in yamls
        if (split := _described(str(file.path), folder, file.train, file.valid, file.test))
    ]


def _from_data_files(folder: Path) -> list[Split]:
    splits = []
    for path in sorted(folder.glob("[!.]*.data")):
        if looks_like(path) == "a .data file" and not start_of(path).startswith(MADE_BY_INIT.encode()):
            section = read_data(path).section
            train, valid = ([name] if (name := section.text(key, None)) else [] for key in ("train", "valid"))
            if split := _described(str(path), folder, train, valid, _lists(folder, "test")):
                splits.append(split)
    return splits


def _from_lists(folder: Path) -> list[Split]:
    lists = (_lists(folder, subset) for subset in ("train", "valid", "test"))
    split = _described(f"the lists in {folder}", folder, *lists)
    return [split] if split else []


def _lists(folder: Path, subset: str) -> list[str]:
    return [path.name for path in sorted(folder.glob("*.txt")) if subset_named(path.stem) == subset]


def _from_folders(folder: Path, images: list[Path]) -> Split:
    subsets: dict[str | None, list[Path]] = {"train": [], "valid": [], "test": [], None: []}
    for image in images:
        subsets[next(filter(None, map(subset_named, image.parent.relative_to(folder).parts)), None)].append(
            image
        )
    source = f"the train, valid and test folders of {folder}"
    train = subsets["train"] or subsets[None]
    return Split(source, train, subsets["valid"], subsets["test"]) if train else Split(source, images, [], [])


def subset_named(name: str) -> str | None:
    match = SUBSET.fullmatch(name)
    return match and next(subset for subset, text in match.groupdict().items() if text)


def _described(
    source: str, folder: Path, train: list[str], valid: list[str], test: list[str]
) -> Split | None:
    """The images that these folders and lists hold. None if no training image is to be found."""
    places = [[_relocate(name, folder) for name in names] for names in (train, valid, test)]
    images = [
        [image for place in group if exists(place) for image in _images_at(place, folder)] for group in places
    ]
    if not any(map(exists, images[0])):
        if train:
            log.warning("Found none of the images in %s, which %s names", ", ".join(train), source)
        return None
    if missing := [place for place in places[0] + places[1] if not exists(place)]:
        log.warning(
            "Going on without these, which %s names but which do not exist:%s", source, some_of(missing)
        )
    return Split(source, *images)


def _images_at(place: Path, folder: Path) -> list[Path]:
    if place.is_dir():
        return images_in(place)
    if place.suffix.lower() in IMAGE_SUFFIXES:
        return [place]
    lines = read_lines(place, "a list of images", DataError, MAX_LIST_BYTES)
    return [_relocate(line, place.parent, folder) for line in lines if line]


def _relocate(name: str, *folders: Path) -> Path:
    """A path that was written on another machine, or for another working folder, by its longest end here.

    CVAT writes data/train.txt for train.txt, and Roboflow ../train/images for train/images.
    """
    path = PurePath(clean_path(name))
    ends = (PurePath(*path.parts[start:]) for start in range(len(path.parts) or 1))
    found = next((folder / end for end in ends for folder in folders if exists(folder / end)), None)
    return found or (Path(path) if exists(path) else folders[0] / path)
