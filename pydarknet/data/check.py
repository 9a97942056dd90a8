"""`detector check`: the scan of both lists, with every image decoded and every problem reported at once."""

import hashlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pydarknet.data.dataset import Dataset, inspect
from pydarknet.data.variants import is_variant, photograph
from pydarknet.errors import DataError, log
from pydarknet.formats.data import DataFile
from pydarknet.formats.files import exists, some_of
from pydarknet.resources import ThreadPool, usable_cores

CHUNK = 256  # images handed to the threads at a time, so that Ctrl-C is quick
SAME_BOX_IOU = 0.9


class CheckResult(NamedTuple):
    datasets: dict[str, Dataset]  # under "train" and "valid", if their lists could be read
    problems: list[str]  # what would stop training or evaluation


def check_lists(data: DataFile, classes: int | None) -> CheckResult:
    """What training would go on with is only logged: unreadable images, a missing `valid`, shared images."""
    result = CheckResult({}, [])
    pictures = {}
    for key, list_path in (("train", data.train), ("valid", data.valid)):
        if list_path is None or not exists(list_path):
            lack = f"{key} is not set" if list_path is None else f"the {key} list {list_path} does not exist"
            if key == "train":
                result.problems.append(f"{data.section.where(key)}: {lack}; it should list one image a line")
            else:
                log.warning("%s: %s; training can go on, but mAP needs it", data.section.where(key), lack)
            continue
        try:
            dataset, problems = inspect(list_path, classes)
        except DataError as error:
            result.problems.append(str(error))
            continue
        result.problems.extend(problems)
        result.datasets[key] = dataset
        _warn_of_double_boxes(dataset)
        pictures[key] = _decode_all(dataset, result.problems)
    if len(pictures) == 2:
        _warn_of_shared(pictures["train"], pictures["valid"])
        _warn_of_variants(result.datasets["train"], result.datasets["valid"])
    return result


def _decode_all(dataset: Dataset, problems: list[str]) -> dict[bytes, Path]:
    """Each picture's path under a digest of its pixels, which also finds copies under other names."""
    if not dataset.pixels:  # `inspect` has reported that no image can be read
        return {}
    for message in dataset.unreadable.values():
        log.warning("%s; it is skipped", message)

    def digest(index: int) -> bytes | None:
        try:
            image = dataset.image(index)
        except DataError as error:
            dataset.skip(dataset.paths[index], error)
            return None
        return None if image is None else hashlib.sha256(image.data).digest()

    pictures = {}
    with ThreadPool(usable_cores()) as pool:
        for start in range(0, len(dataset), CHUNK):
            indices = range(start, min(start + CHUNK, len(dataset)))
            for index, found in zip(indices, pool.map(digest, indices), strict=True):
                if found:
                    pictures[found] = dataset.paths[index]
    if not pictures:
        problems.append(f"{dataset.list_path}: No image can be decoded")
    return pictures


def _warn_of_shared(train: dict[bytes, Path], valid: dict[bytes, Path]) -> None:
    shared = [
        str(path) if path == train[digest] else f"{path}, a copy of {train[digest]}"
        for digest, path in valid.items()
        if digest in train
    ]
    if shared:
        log.warning(
            "Images in both train and valid (%d), which flatter the mAP:%s", len(shared), some_of(shared)
        )


def _warn_of_variants(train: Dataset, valid: Dataset) -> None:
    trained = {photograph(path): path for path in train.paths}
    leaks = [
        f"{path}, a variant of {other}"
        for path in valid.paths
        if (other := trained.get(photograph(path)))
        and other != path
        and (is_variant(path) or is_variant(other))
    ]
    if leaks:
        log.warning(
            "Images in valid named as variants of a photograph in train (%d), which flatter the mAP; "
            "keep each photograph on one side:%s",
            *(len(leaks), some_of(leaks)),
        )


def _warn_of_double_boxes(dataset: Dataset) -> None:
    doubles = []
    for index, path in enumerate(dataset.paths):
        truths = dataset.truths(index)
        truths = truths[np.argsort(truths[:, 1], kind="stable")]
        # Such boxes have nearly one centre, so each is compared only with the next ones from left to right.
        for step in range(1, len(truths)):
            first, second = truths[:-step], truths[step:]
            if not np.any(second[:, 1] - first[:, 1] <= (1 - SAME_BOX_IOU) * first[:, 3]):
                break
            same = _ious(first[:, 1:], second[:, 1:]) > SAME_BOX_IOU
            doubles += [
                f"{path}: class {a[0]:.0f} and class {b[0]:.0f} at x={a[1]:.3f}, y={a[2]:.3f}"
                for a, b in zip(first[same], second[same], strict=True)
            ]
    if doubles:
        log.warning(
            "%s: Pairs of nearly identical boxes (%d); remove one, unless the object has two classes:%s",
            *(dataset.list_path, len(doubles), some_of(doubles)),
        )


def _ious(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Of each row of x, y, w, h in `a` with the same row in `b`."""
    reach = (a[:, 2:] + b[:, 2:]) / 2 - np.abs(a[:, :2] - b[:, :2])
    shared = reach.clip(0, np.minimum(a[:, 2:], b[:, 2:])).prod(axis=1)
    return shared / (a[:, 2:].prod(axis=1) + b[:, 2:].prod(axis=1) - shared)
