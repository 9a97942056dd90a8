"""Ultralytics' data.yaml, which Roboflow and CVAT write too."""

import re
from pathlib import Path
from typing import NamedTuple

import yaml

from pydarknet.errors import DataError
from pydarknet.formats.files import decode

NULLS = ("", "~", "null", "None")


class DataYaml(NamedTuple):
    path: Path
    train: list[str]  # folders, lists or images
    valid: list[str]
    test: list[str]
    names: list[str] | None


def read_data_yaml(path: Path) -> DataYaml | None:
    """None if the file is about something else. Values are read as text, so a class may be `no` or `007`."""
    text = decode(path.read_bytes())
    if not re.search(r"\b(names|nc)\b", text):
        return None
    try:
        keys = yaml.load(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise DataError(f"{path}:{line}: this is not valid YAML: {error.problem}") from None
    except yaml.YAMLError:
        raise DataError(f"{path} is not text in UTF-8; save it as UTF-8") from None
    if not isinstance(keys, dict) or not keys.keys() & {"names", "nc"}:
        return None
    if "kpt_shape" in keys:
        raise DataError(f"{path} describes keypoints; export the set again, with boxes alone")

    def paths(key: str) -> list[str]:
        value = keys.get(key, [])
        values = value if isinstance(value, list) else [value]
        if not all(isinstance(item, str) for item in values):
            raise DataError(f"{path}: `{key}` should be a path, or a list of paths")
        return [item for item in values if item not in NULLS]

    root = "".join(paths("path")[:1])
    train, valid, test = (
        [str(Path(root, item)) for item in items]
        for items in (paths("train"), paths("val") or paths("valid") or paths("validation"), paths("test"))
    )
    return DataYaml(path, train, valid, test, _names(path, keys))


def _names(path: Path, keys: dict) -> list[str] | None:
    names = keys.get("names")
    if not names:
        return None
    if isinstance(names, dict):
        names = [names.get(str(class_id)) for class_id in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) and name.strip() for name in names):
        raise DataError(
            f"{path}: `names` should be a list such as [cat, dog], or a name for each id from 0 up"
        )
    if keys.get("nc", str(len(names))) != str(len(names)):
        raise DataError(f"{path} has nc: {keys['nc']}, but {len(names)} names; make them equal")
    return [" ".join(name.split()) for name in names]
