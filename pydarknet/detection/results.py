"""The result files of `detector valid`, in C's formats: VOC, COCO and ImageNet."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import count
from pathlib import Path
from urllib.parse import quote

from pydarknet.detection.find import Detections
from pydarknet.detection.names import COCO_CLASSES
from pydarknet.errors import log
from pydarknet.formats.writing import atomic_write, check_outputs, write_together

DEFAULT_NAMES = {"voc": "comp4_det_test_", "coco": "coco_results", "imagenet": "imagenet-detection"}
UNUSED_COCO_IDS = (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)

# How each kind of result file begins.
VOC_START = rb"\A.+( (-?\d+\.\d{6}|-?nan|-?inf)){5}\r?\n"
IMAGENET_START = rb"\A\d+ \d+( \S+){5}\r?\n"
COCO_START = rb'\A\[\s*(\{"image_id":|\])'
IDS_START = rb'\A\{\n".*": \d+,?\n'

Findings = Iterable[tuple[int, Detections]]  # with each image's place in the list


def write_results(
    kind: str,
    folder: Path,
    name: str | None,
    paths: Sequence[Path],
    names: Sequence[str],
    findings: Findings,
    inputs: Sequence[Path | None] = (),
) -> list[Path]:
    """Write the files of this kind, and return their paths. They replace earlier ones only once whole."""
    name = name or DEFAULT_NAMES[kind]
    check = partial(check_outputs, inputs=inputs, remedy="give -out another name")
    if kind == "voc":
        targets = [folder / f"{name}{part}.txt" for part in _file_name_parts(names)]
        check(targets, own=VOC_START)
        _write_voc(targets, voc_ids(paths), findings)
        return targets
    if kind == "imagenet":
        target = folder / f"{name}.txt"
        check([target], own=IMAGENET_START)
        _write_imagenet(target, findings)
        return [target]

    name, ids = name.removesuffix(".json"), coco_ids(paths)
    target = folder / f"{name}.json"
    table, has_new_ids = folder / f"{name}_image_ids.json", ids != list(map(_number_in, paths))
    check([target], own=COCO_START)
    check([table], own=IDS_START)
    _write_coco(target, ids, category_ids(len(names)), findings)
    if has_new_ids or table.exists():  # an earlier table would tell wrong ids
        with atomic_write(table) as file:
            file.write(json.dumps(dict(zip(map(str, paths), ids, strict=True)), indent=0).encode())
    if has_new_ids:
        log.warning("some file names hold no number of their own; %s tells each image's id", table)
    return [target]


def voc_ids(paths: Sequence[Path]) -> list[str]:
    """As in C, the name up to its first dot. Images that would share an id get more of their paths.

    A space would split the row, so it is written as in a URL.
    """
    ids = [path.name.partition(".")[0] for path in paths]
    for longer in (lambda path: path.stem), Path.as_posix:
        uses = Counter(ids)
        ids = [id_ if id_ and uses[id_] == 1 else longer(path) for id_, path in zip(ids, paths, strict=True)]
    return [re.sub(r"\s", lambda space: quote(space[0]), id_) for id_ in ids]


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
    parts = [re.sub(r'[/\\:*?"<>|\0-\x1f]', "_", name) for name in names]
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
    write_together(dict(zip(targets, texts, strict=True)))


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
