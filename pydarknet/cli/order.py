"""Recognise files that were given in the wrong order."""

import argparse

from pydarknet.formats.files import BUNDLE, exists, looks_like

# What `looks_like` says of the right file for each argument.
EXPECTED = {"data": "a .data file", "cfg": "a .cfg file", "weights": "a .weights file", "image": "an image"}


def misplaced_files(args: argparse.Namespace) -> str | None:
    """A message that says what each file looks like, if any looks like another argument."""
    given = {slot: path for slot, path in vars(args).items() if slot in EXPECTED and path}
    bundled = {slot: BUNDLE / path.name for slot, path in given.items() if not exists(path)}
    kinds = {slot: looks_like(bundled.get(slot, path)) for slot, path in given.items()}
    if all(kind == EXPECTED[slot] or kind not in EXPECTED.values() for slot, kind in kinds.items()):
        return None
    lines = [f"  {given[slot]}, given as {slot.upper()}, looks like {kind}" for slot, kind in kinds.items()]
    return "\n".join(["the files are in the wrong order, or one is missing:", *lines])
