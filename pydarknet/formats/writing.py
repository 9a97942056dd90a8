"""The rule for every command's outputs.

A command may replace its own earlier results, and nothing else: `check_outputs` decides that before the
first write. An output is whole or absent: it is written under a temporary name, and then renamed.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from pydarknet.errors import DarknetError
from pydarknet.formats.files import StrPath, exists, looks_like, reason, some_of
from pydarknet.interrupts import deferred

SIGNATURE = b"Drawn by pydarknet"  # a comment in every picture and video that a command draws

# Recognises a command's results: a pattern to search a file's first 4 KiB for, or a test of the file.
Own = bytes | Callable[[Path], bool]


def check_outputs(
    outputs: Iterable[StrPath | None], *, own: Own, inputs: Iterable[StrPath | None] = (), remedy: str
) -> None:
    """Raise unless each output is new, empty, a device, or an earlier result that is no input.

    None stands for an optional file that was not given. Nothing is written.
    """
    existing = [Path(path) for path in outputs if path and exists(path)]
    if not existing:
        return
    read = {_identity(path) for path in inputs if path and exists(path)}
    refused = []
    for path in existing:
        if path.is_dir():
            refused.append(f"{path}, which is a folder")
        elif not path.is_file():
            continue
        elif _identity(path) in read:
            refused.append(f"{path}, which is an input")
        elif path.stat().st_size and not (own(path) if callable(own) else re.search(own, start_of(path))):
            refused.append(f"{path}, which is no earlier result of it, and looks like {looks_like(path)}")
    if refused:
        files = f" {refused[0]}" if len(refused) == 1 else f":{some_of(refused)}"
        raise DarknetError(f"this command would replace{files}\nTo go on, {remedy}.")


def _identity(path: StrPath) -> tuple[int, int]:
    """The same for every name of a file: through links, and in any case of letters."""
    status = Path(path).stat()
    return status.st_dev, status.st_ino


def start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4096)


@contextmanager
def atomic_write(path: StrPath, *, sync: bool = True) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole and on the disk. Until then the old one stays.

    Only a killed process leaves anything behind, as `.NAME.*.tmp`. Without `sync` nothing waits for
    the disk, which suits files that are many and easy to make again.
    """
    path = Path(path)
    temporary = temporary_name(path)
    try:
        with write_errors(path):
            if path.exists() and not path.is_file():  # a device or a pipe must not be replaced
                with path.open("wb") as file:
                    yield file
                return
            with temporary.open("xb") as file:
                yield file
                if sync:
                    file.flush()
                    os.fsync(file.fileno())
            temporary.replace(path)
            if sync:
                sync_folder(path.parent)
    finally:
        if exists(temporary):
            temporary.unlink()


def write_together(contents: Mapping[Path, bytes | bytearray]) -> None:
    """Write all of these files, with their folders, or none."""
    folders = {
        folder for parent in {path.parent for path in contents} for folder in (parent, *parent.parents)
    }
    new_folders = sorted(folder for folder in folders if not exists(folder))
    temporaries = {path: temporary_name(path) for path in contents}
    try:
        for folder in new_folders:
            make_folder(folder)
        for path, temporary in temporaries.items():
            with write_errors(path):
                temporary.write_bytes(contents[path])
        with deferred():
            for path, temporary in temporaries.items():
                with write_errors(path):
                    temporary.replace(path)
    except BaseException:
        for remove in [
            *(path.unlink for path in temporaries.values()),
            *(f.rmdir for f in new_folders[::-1]),
        ]:
            with suppress(OSError):
                remove()
        raise


def temporary_name(path: Path, suffix: str = "") -> Path:
    """A hidden name beside `path`, short enough for any file system."""
    return path.parent / f".{path.name[:50]}.{os.urandom(4).hex()}.tmp{suffix}"


@contextmanager
def write_errors(path: Path) -> Iterator[None]:
    """Report a failure under the output's name, not the temporary file's."""
    try:
        yield
    except OSError as cause:
        raise DarknetError(f"cannot write {path}: {reason(cause)}") from cause


def make_folder(folder: Path) -> None:
    """Create a folder for results, and find out before the work whether it can be written."""
    trial = temporary_name(folder / "trial")  # on Windows, `tempfile` retries a closed folder without end
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with deferred():
            trial.touch(exist_ok=False)
            trial.unlink()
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
