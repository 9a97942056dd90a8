"""YOLO9000's tree of classes, and the .map files that pick some of its classes.

A tree has a line for each class: a name, and the number of its parent's line, counted from 0, or −1.
Neighbouring lines with one parent are a group. A softmax within each group gives each class's
probability given its parent.
"""

import re
from pathlib import Path
from typing import Any

import numpy as np

from pydarknet.errors import CfgError, DataError
from pydarknet.formats.cfg import Section
from pydarknet.formats.files import MIB, clean_path, exists, read_lines

HIER_THRESH = 0.5  # the default of -hier


class Tree:
    def __init__(self, path: Path, parents: np.ndarray) -> None:
        self.path, self.parents = path, parents
        self.starts = np.r_[0, np.flatnonzero(np.diff(parents)) + 1, len(parents)]  # of groups, then the end
        self.is_leaf = ~np.isin(np.arange(len(parents)), parents)
        self._children = {
            int(parents[a]): slice(a, b) for a, b in zip(self.starts, self.starts[1:], strict=False)
        }

    def __len__(self) -> int:
        return len(self.parents)

    def absolute(self, conditional: Any) -> Any:
        """Multiply each probability by those of all its ancestors. Classes are the last axis.

        Each round doubles the length of the path that has been multiplied in.
        """
        ancestors = self.parents
        while (ancestors >= 0).any():
            factors = np.take(conditional, ancestors.clip(min=0), axis=-1)
            conditional = conditional * (factors * np.float32(ancestors >= 0) + np.float32(ancestors < 0))
            ancestors = np.where(ancestors >= 0, ancestors[ancestors], -1)
        return conditional

    def descend(self, absolute: np.ndarray, hier: float) -> int:
        """From the root, follow the likeliest child while the path's score is above `hier`.

        As in C's `hierarchy_top_prediction`, that score is the product of *absolute* probabilities.
        """
        found, score = -1, 1.0
        while (group := self._children.get(found)) is not None:
            best = group.start + int(absolute[group].argmax())
            score *= absolute[best]
            if score <= hier:
                return int(best if found < 0 else found)
            found = int(best)
        return found


def read_tree(section: Section) -> Tree | None:
    """The file that `tree` names: from the working folder as in C, or else near the cfg."""
    if not (name := section.text("tree", "")):
        return None
    typed, folder = Path(clean_path(name)), section.path.absolute().parent
    path = next(filter(exists, [typed, folder / typed, folder.parent / typed, folder / typed.name]), None)
    if path is None:
        raise section.error(f"cannot find {name}; put {typed.name} beside the cfg", "tree")
    parents: list[int] = []
    for number, line in enumerate(read_lines(path, "a .tree file", CfgError, 16 * MIB), 1):
        if line:
            found = re.fullmatch(r"\S+(?:\s+(-1|\d{1,9}))?", line, re.ASCII)
            if not found or (parent := int(found[1] or -1)) >= len(parents):
                raise CfgError(
                    f"{path}:{number}: a tree's line is a name and the number of an earlier line, counted "
                    f"from 0, or -1 for a root; got {line[:60]!r}"
                )
            parents.append(parent)
    if not parents:
        raise section.error(f"{path} has no classes", "tree")
    return Tree(path, np.array(parents))


def read_map(path: Path, classes: int) -> np.ndarray:
    """Line i has the tree's class that stands for a data set's class i."""
    chosen = []
    for number, line in enumerate(read_lines(path, "a .map file", DataError, MIB), 1):
        if line:
            if not re.fullmatch(r"\d{1,9}", line, re.ASCII) or int(line) >= classes:
                raise DataError(
                    f"{path}:{number}: expected a class from 0 to {classes - 1}, got {line[:60]!r}"
                )
            chosen.append(int(line))
    if not 0 < len(chosen) <= classes:
        raise DataError(f"{path} has {len(chosen)} classes; write from 1 to {classes}, one on each line")
    return np.array(chosen)
