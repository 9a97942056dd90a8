"""Darknet's .weights: a header, then every layer's float32 parameters with nothing between them.

    int32 major, minor, revision
    seen, the number of images trained on: 64 bits from version 0.2 on, 32 bits before

All is little-endian. Only the cfg tells where one layer's numbers end.
"""

import os
import re
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from pydarknet.errors import WeightsError
from pydarknet.formats.files import WEIGHTS_START, StrPath, reason, wrong_kind
from pydarknet.formats.writing import atomic_write

FLOAT = np.dtype("<f4")
VERSION = struct.Struct("<3i")
MAX_BYTES = 16 << 30

# The oldest files have no version. They open with the rate, momentum and decay: three float32 from 0 to 1.
OLDEST_START = re.compile(rb"(?![\s -~]{12})(...[\x30-\x3f]){2}...[\0\x30-\x3f]", re.DOTALL)


class Header(NamedTuple):
    version: tuple[int, int, int]
    seen: int

    @property
    def size(self) -> int:
        """Its length in the file: 16 or 20 bytes."""
        major, minor, _ = self.version
        return 20 if 10 * major + minor >= 2 and major < 1000 and minor < 1000 else 16


class CutShortError(WeightsError):
    """The file ends inside a float. A caller that knows the cfg can tell in which layer."""

    def __init__(self, path: StrPath, header: Header, size: int) -> None:
        super().__init__(
            f"{path} is cut short: its {size:,} bytes are not a {header.size}-byte header and whole "
            "4-byte floats. A download or a copy was probably interrupted; get the file again"
        )
        self.header, self.size = header, size


def read_header(path: StrPath) -> tuple[Header, int]:
    """The header and the number of floats after it, which are not read."""
    with _opened(path) as file:
        return _read_header(file, path)


def read_weights(path: StrPath, most: int = MAX_BYTES) -> tuple[Header, np.ndarray]:
    """The header, and the parameters, or the first `most` of them, as one flat float32 array."""
    with _opened(path) as file:
        header, count = _read_header(file, path)
        return header, np.fromfile(file, FLOAT, min(count, most))


def write_weights(path: StrPath, header: Header, arrays: Iterable[np.ndarray]) -> None:
    """Write the arrays one after another. `path` holds the old file until the new one is whole."""
    with atomic_write(path) as file:
        file.write(VERSION.pack(*header.version))
        file.write(int(header.seen).to_bytes(header.size - VERSION.size, "little"))
        for array in arrays:
            file.write(np.ascontiguousarray(array, FLOAT).data)


@contextmanager
def _opened(path: StrPath) -> Iterator[BinaryIO]:
    try:
        with Path(path).open("rb") as file:
            yield file
    except OSError as cause:
        raise WeightsError(f"cannot read {path}: {reason(cause)}") from None


def _read_header(file: BinaryIO, path: StrPath) -> tuple[Header, int]:
    size = os.fstat(file.fileno()).st_size
    start = file.read(VERSION.size)
    if not (WEIGHTS_START.match(start) or OLDEST_START.match(start)):
        raise WeightsError(f"{wrong_kind(path, 'a .weights file')}, {size:,} bytes long")
    if size > MAX_BYTES:
        raise WeightsError(f"{path} has {size:,} bytes, over the limit of {MAX_BYTES >> 30} GiB for weights")

    header = Header(VERSION.unpack(start), seen=0)
    # PyTorch ports write version 0.0.0 before a `seen` of either width. After a narrow one comes a
    # trained bias, which is never exactly 0. A wide one is laid out as version 0.2.
    if header.version == (0, 0, 0) and file.read(8)[4:] == bytes(4):
        header = Header((0, 2, 0), seen=0)
    file.seek(VERSION.size)
    count, spare = divmod(size - header.size, FLOAT.itemsize)
    if count < 0 or spare:
        raise CutShortError(path, header, size)
    seen = int.from_bytes(file.read(header.size - VERSION.size), "little")
    return header._replace(seen=seen), count
