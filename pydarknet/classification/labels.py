"""An image's class, from the label in its path.

C takes every label that occurs anywhere in the path, so bobcat/1.jpg is also a cat. Here:

1. The folder that all of a list's images share is left out.
2. If the list has a folder for each class, an image's class is its folder's.
3. Otherwise a label inside a longer label does not count, and a whole word wins over a part of one.
"""

import os
from collections.abc import Sequence
from functools import cache
from itertools import takewhile
from pathlib import Path

Found = frozenset[int]  # the classes that a path may have. Exactly one is needed


def find_classes(paths: Sequence[Path], labels: Sequence[str]) -> list[Found]:
    finder = _Finder(labels)
    folders = {folder: Path(folder).parts for folder in {os.path.split(path)[0] for path in paths}}
    shared = [names[0] for names in takewhile(_all_equal, zip(*folders.values(), strict=False))]
    below = {folder: parts[len(shared) :] for folder, parts in folders.items()}
    named = {folder: finder.named_by(parts) for folder, parts in below.items()}
    if len(frozenset().union(*named.values())) < 2:  # one label, such as train, is a folder's name by chance
        named.clear()
    in_folder = {folder: finder.search("/".join(parts)) for folder, parts in below.items()}

    found = []
    for folder, name in map(os.path.split, paths):
        if classes := named.get(folder):
            found.append(classes)
        else:
            (words, parts), (more_words, more_parts) = in_folder[folder], finder.search(_stem(name))
            found.append(_one_copy(words | more_words or parts | more_parts))
    if 2 * sum(len(classes) == 1 for classes in found) < len(found):  # perhaps a list of one class
        words, parts = finder.search(shared[-1] if shared else "")
        if len(words or parts) == 1 and len(folders) == 1:
            return [words or parts] * len(found)
    return found


def _all_equal(names: tuple[str, ...]) -> bool:
    return len(set(names)) == 1


def _stem(name: str) -> str:
    return name.rpartition(".")[0] or name


@cache
def _one_copy(classes: Found) -> Found:
    """A million images share a few sets."""
    return classes


class _Finder:
    def __init__(self, labels: Sequence[str]) -> None:
        self._classes = {label: index for index, label in enumerate(labels)}
        self._lengths = sorted(set(map(len, labels)), reverse=True)
        self._initials = {label[0] for label in labels}

    def named_by(self, folders: Sequence[str]) -> Found:
        return frozenset(self._classes[name] for name in folders if name in self._classes)

    def search(self, text: str) -> tuple[Found, Found]:
        """The labels that are whole words of the text, and those that are parts of words."""
        words: list[int] = []
        parts: list[int] = []
        reached = 0
        for start, character in enumerate(text):
            for length in self._lengths if character in self._initials else ():
                end = start + length
                if reached < end <= len(text) and (index := self._classes.get(text[start:end])) is not None:
                    (words if _is_break(text, start) and _is_break(text, end) else parts).append(index)
                    reached = end
        return frozenset(words), frozenset(parts)


def _is_break(text: str, at: int) -> bool:
    """A word is a run of letters, or a run of digits."""
    pair = text[at - 1 : at + 1]
    return at in (0, len(text)) or not (pair.isalpha() or pair.isdigit())
