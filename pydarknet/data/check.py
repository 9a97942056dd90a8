"""`detector check`: the scan of both lists, with every image decoded and every problem reported at once."""

import hashlib
from pathlib import Path
from typing import NamedTuple

from pydarknet.data.dataset import Dataset, inspect
from pydarknet.data.validate import EXAMPLES
from pydarknet.errors import DataError, log
from pydarknet.formats.data import DataFile
from pydarknet.formats.files import exists
from pydarknet.resources import ThreadPool, usable_cores

CHUNK = 256  # images handed to the threads at a time, so that Ctrl-C is quick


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
        pictures[key] = _decode_all(dataset, result.problems)
    if len(pictures) == 2:
        _warn_of_shared(pictures["train"], pictures["valid"])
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
        examples = "\n  ".join(shared[:EXAMPLES])
        log.warning(
            "Images in both train and valid (%d), which flatter the mAP:\n  %s", len(shared), examples
        )
