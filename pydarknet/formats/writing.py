"""Writing files safely."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from pydarknet.errors import DarknetError
from pydarknet.formats.files import StrPath, exists, reason


@contextmanager
def atomic_write(path: StrPath, *, sync: bool = True) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole and on the disk. Until then the old one stays.

    Only a killed process leaves anything behind, as `.NAME.*.tmp`. Without `sync` nothing waits for
    the disk, which suits files that are many and easy to make again.
    """
    path = Path(path)
    draft = path.parent / f".{path.name}.{os.urandom(4).hex()}.tmp"
    try:
        if path.exists() and not path.is_file():  # a device or a pipe must not be replaced
            with path.open("wb") as file:
                yield file
            return
        with draft.open("xb") as file:
            yield file
            if sync:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
        if sync:
            sync_folder(path.parent)
    except OSError as cause:
        raise DarknetError(f"cannot write {path}: {reason(cause)}") from cause
    finally:
        if exists(draft):
            draft.unlink()


def make_folder(folder: Path) -> None:
    """Create a folder for results, and find out before the work whether it can be written."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as cause:
        raise DarknetError(f"cannot write in the folder {folder}: {reason(cause)}; name another") from None


def sync_folder(folder: Path) -> None:
    """Make a rename survive a power cut, where the system can: Windows and some network mounts cannot."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
