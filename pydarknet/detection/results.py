"""The result files of `detector valid`, in C's formats: VOC, COCO and ImageNet."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path

from pydarknet.detection.find import Detections
from pydarknet.detection.names import COCO_CLASSES
from pydarknet.errors import log
from pydarknet.formats.writing import atomic_write

DEFAULT_NAMES = {"voc": "comp4_det_test_", "coco": "coco_results", "imagenet": "imagenet-detection"}
UNUSED_COCO_IDS = (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)

Findings = Iterable[tuple[int, Detections]]  # with each image's place in the list


def write_results(
    kind: str, folder: Path, name: str | None, paths: Sequence[Path], names: Sequence[str], findings: Findings
) -> list[Path]:
    """Write the files of this kind, and return their paths. They replace earlier ones only once whole."""
    name = name or DEFAULT_NAMES[kind]
    if kind == "voc":
        targets = [folder / f"{name}{part}.txt" for part in _file_name_parts(names)]
        _write_voc(targets, voc_ids(paths), findings)
        return targets
    if kind == "imagenet":
        _write_imagenet(folder / f"{name}.txt", findings)
        return [folder / f"{name}.txt"]

    name, ids = name.removesuffix(".json"), coco_ids(paths)
    _write_coco(folder / f"{name}.json", ids, category_ids(len(names)), findings)
    if ids != list(map(_number_in, paths)):
        table = folder / f"{name}_image_ids.json"
        with atomic_write(table) as file:
            file.write(json.dumps(dict(zip(map(str, paths), ids, strict=True)), indent=0).encode())
        log.warning("some file names hold no number of their own; %s tells each image's id", table)
    return [folder / f"{name}.json"]


def voc_ids(paths: Sequence[Path]) -> list[str]:
    """As in C, the name up to its first dot. Images that would share an id get more of their paths."""
    ids = [path.name.partition(".")[0] for path in paths]
    for longer in (lambda path: path.stem), Path.as_posix:
        uses = Counter(ids)
        ids = [id_ if id_ and uses[id_] == 1 else longer(path) for id_, path in zip(ids, paths, strict=True)]
    return ids


def coco_ids(paths: Sequence[Path]) -> list[int]:
    """The number in each name. An image with none, or with an earlier image's, gets one that is free."""
    numbers = [_number_in(path) for path in paths]
    unclaimed = set(numbers) - {None}
    free = count(max((number or 0 for number in numbers), default=0) + 1)
    ids = []
    for number in numbers:
        ids.append(number if number is not None and number in unclaimed else next(free))
        unclaimed.discard(number)
    return ids


def _number_in(path: Path) -> int | None:
    """As in C, the digits that follow the last underscore."""
    digits = re.match(r"[0-9]+", path.name.rpartition("_")[2])
    return int(digits[0]) if digits else None


def category_ids(classes: int) -> list[int]:
    """COCO's own for 80 classes. Any other set counts from 1."""
    unused = UNUSED_COCO_IDS if classes == COCO_CLASSES else ()
    return [number for number in range(1, classes + len(unused) + 1) if number not in unused]


def _file_name_parts(names: Sequence[str]) -> list[str]:
    """A class's name, without what a file's name cannot hold; and its number, if two would be alike."""
    parts = [re.sub(r'[/\\:*?"<>|]', "_", name) for name in names]
    uses = Counter(part.casefold() for part in parts)
    return [part if uses[part.casefold()] == 1 else f"{part}_{k}" for k, part in enumerate(parts)]


def _write_voc(targets: list[Path], ids: list[str], findings: Findings) -> None:
    """VOC counts pixels from 1. The rows wait in memory, since there may be more classes than open files."""
    texts = [bytearray() for _ in targets]
    for index, found in findings:
        for class_id, score, (left, top, right, bottom) in found.rows():
            right, bottom = min(right + 1, found.width), min(bottom + 1, found.height)
            row = f"{ids[index]} {score:f} {left + 1:f} {top + 1:f} {right:f} {bottom:f}\n"
            texts[class_id] += row.encode(errors="surrogateescape")
    for target, text in zip(targets, texts, strict=True):
        with atomic_write(target) as file:
            file.write(text)


def _write_imagenet(target: Path, findings: Findings) -> None:
    with atomic_write(target) as file:
        for index, found in findings:
            for class_id, score, corners in found.rows():
                numbers = " ".join(f"{value:f}" for value in (score, *corners))
                file.write(f"{index + 1} {class_id + 1} {numbers}\n".encode())


def _write_coco(target: Path, ids: list[int], categories: list[int], findings: Findings) -> None:
    with atomic_write(target) as file:
        file.write(b"[")
        comma = ""
        for index, found in findings:
            for class_id, score, (left, top, right, bottom) in found.rows():
                file.write(
                    f'{comma}\n{{"image_id":{ids[index]}, "category_id":{categories[class_id]}, '
                    f'"bbox":[{left:f}, {top:f}, {right - left:f}, {bottom - top:f}], '
                    f'"score":{score:f}}}'.encode()
                )
                comma = ","
        file.write(b"\n]\n")
