"""What is remembered about a GPU between runs: self-checks that passed, and cuDNN's fastest engines.

Each entry is a small file, so processes need no lock. One that is lost is worked out again.
"""

from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from numba.misc.appdirs import user_cache_dir

from pydarknet.errors import DarknetError
from pydarknet.formats.writing import atomic_write


def folder() -> Path:
    return Path(user_cache_dir("pydarknet", appauthor=False), "gpu")


def recall(kind: str, key: object) -> str | None:
    """`key` is anything whose repr is the same in every run."""
    try:
        return _path(kind, key).read_text("ascii", "replace")
    except OSError:
        return None


def remember(kind: str, key: object, value: str) -> None:
    path = _path(kind, key)
    with suppress(OSError, DarknetError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path, sync=False) as file:
            file.write(value.encode())


def _path(kind: str, key: object) -> Path:
    return folder() / kind / sha256(repr(key).encode()).hexdigest()[:32]
