"""The .data file, and the two kinds of list that it names: classes (.names) and images."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pyparsing as pp

from pydarknet.errors import DataError
from pydarknet.formats.cfg import COMMENT, NAME, Section, parse_lines
from pydarknet.formats.files import (
    MIB,
    StrPath,
    clean_path,
    exists,
    find_file,
    looks_like,
    read_lines,
    wrong_kind,
)

MAX_CLASSES = 100_000
MAX_NAMES_BYTES = 16 * MIB
MAX_LIST_BYTES = 2048 * MIB

# As in a cfg, but a path may hold # and ;. They are part of it in quotes, and where they follow it with no
# space and it plainly goes on: run#2, C#/train.txt, set#a.txt.
QUOTED = pp.Combine(pp.Regex(r""""[^"]*"|'[^']*'""") + pp.Suppress(pp.Opt(",")), adjacent=False)
COUNT = pp.Regex(r"\d+(?=[#;][^/\\]*$)")
PATH = pp.Regex(r"([^#;]|(?<![\s=])[#;](?=\d|.{0,255}[/\\]|\S{0,255}\.\w))*")
OPTION = NAME("key") + pp.Suppress("=") + (QUOTED | COUNT | PATH)("value")
LINE = pp.Opt(OPTION) + pp.Opt(COMMENT)

NOT_UTF8 = re.compile("[\udc80-\udcff]")  # what `decode` makes of such bytes


class DataSection(Section):
    """A .data file's options: one section without a header."""

    error_type = DataError

    def where(self, key: str | None = None) -> str:
        return f"{self.path}:{self.options[key].line}" if key in self.options else str(self.path)


@dataclass(frozen=True)
class DataFile:
    """A key that is absent gives None. A path that is present may still lead nowhere."""

    path: Path
    classes: int | None
    train: Path | None
    valid: Path | None
    difficult: Path | None  # a list like `valid`, whose boxes evaluation may miss
    names_file: Path | None
    backup: Path
    results: Path
    class_map: Path | None  # `map`: the classes of a tree that `detector valid` reports
    save_weights: int | None  # iterations between numbered checkpoints
    save_last: int | None  # and between backups
    section: DataSection  # for `where` and `error`

    def require(self, key: Literal["train", "valid"]) -> Path:
        """A list of images that the work cannot do without."""
        path, purpose = (self.train, "train") if key == "train" else (self.valid, "measure")
        if path is None:
            raise DataError(
                f"{self.path} does not say what to {purpose} on; add a line such as {key} = {key}.txt"
            )
        return path


def read_data(path: StrPath) -> DataFile:
    """Inputs are found by `locate`. Outputs are relative to the working folder."""
    path = find_file(path)
    section = DataSection("data", path, 1)
    for number, parts in parse_lines(path, LINE, "a .data file", DataError):
        if parts.get("value"):
            section.add(parts["key"], parts["value"].strip(), number)
    if not any(key in section for key in ("classes", "train", "valid", "names")):
        raise DataError(
            f"{wrong_kind(path, 'a .data file')}: it sets none of classes, train, valid and names"
        )

    def source(key: str) -> Path | None:
        name = section.text(key, None)
        return Path(locate(name, str(path.parent))) if name else None

    data = DataFile(
        path=path,
        classes=section.integer("classes", None, low=1, high=MAX_CLASSES),
        train=source("train"),
        valid=source("valid"),
        difficult=source("difficult"),
        names_file=source("names"),
        backup=Path(clean_path(section.text("backup", "backup"))),
        results=Path(clean_path(section.text("results", "results"))),
        class_map=source("map"),
        save_weights=section.integer("saveweights", None, low=1),
        save_last=section.integer("savelast", None, low=1),
        section=section,
    )
    section.ignore("eval", "labels", "top")  # for `detector valid`, and for classifiers
    section.warn_unread()
    return data


def locate(name: str, folder: str) -> str:
    """An input that a file in `folder` names: in the working folder, as in C, or else in `folder`."""
    name = clean_path(name)
    if exists(name):
        return name
    beside = os.path.join(folder, name)
    return beside if exists(beside) else name


def read_names(path: StrPath) -> list[str]:
    """Class names, one a line."""
    expected = "a list of class names"
    lines = read_lines(path, expected, DataError, MAX_NAMES_BYTES)
    if not any(lines) or looks_like(path) != "text":
        raise DataError(wrong_kind(path, expected))
    for number, line in enumerate(lines, 1):
        if NOT_UTF8.search(line):
            raise DataError(
                f"{path}:{number}: the name {NOT_UTF8.sub('?', line)!r} is not in UTF-8, and the file does "
                "not say which encoding it is in; save it as UTF-8"
            )
    return [line for line in lines if line]


def read_list(path: StrPath) -> list[Path]:
    """Image paths, one a line, each found by `locate`."""
    expected = "a list of images"
    lines = read_lines(path, expected, DataError, MAX_LIST_BYTES)
    if not any(lines) or looks_like(path) not in (expected, "text"):
        raise DataError(wrong_kind(path, expected))
    folder = str(Path(path).parent)
    return [Path(locate(line, folder)) for line in lines if line]
