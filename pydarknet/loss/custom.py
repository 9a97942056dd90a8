"""A loss of your own: an edited copy of one of this package's losses, loaded from any folder."""

import hashlib
import sys
import traceback
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from pydarknet.errors import DarknetError
from pydarknet.formats.files import StrPath, find_file, reason


class MissingName(DarknetError, AttributeError):
    """A head asked the user's file for a name that it does not have."""


def load_loss(name: StrPath) -> ModuleType:
    """Run the file as a module. It is read afresh each time, so the latest edit is the one that counts."""
    path = find_file(name)
    try:
        source = path.read_bytes()
    except OSError as cause:
        raise DarknetError(f"cannot read the loss {path}: {reason(cause)}") from None
    place = str(path.resolve())
    module_name = f"loss_{hashlib.sha256(place.encode(errors='replace') + source).hexdigest()[:16]}"
    if module_name in sys.modules:
        return sys.modules[module_name]

    module = sys.modules[module_name] = ModuleType(module_name)
    vars(module).update(__file__=place, __source__=source)
    try:
        exec(compile(source, place, "exec"), vars(module))
    except Exception as error:
        del sys.modules[module_name]
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == place
        ]
        line = lines[-1] if lines else getattr(error, "lineno", None) or 1
        problem = error.msg if isinstance(error, SyntaxError) else f"{type(error).__name__}: {error}"
        raise DarknetError(f"{path}:{line}: this loss is not Python that runs: {problem}") from error
    vars(module)["__getattr__"] = partial(_missing, path)
    return module


def source_digest(module: ModuleType) -> str | None:
    """Of a user's loss, whatever its line ends. None for one of this package's."""
    source = getattr(module, "__source__", None) if not module.__name__.startswith("pydarknet.") else None
    return source and hashlib.sha256(b"\n".join(source.splitlines())).hexdigest()[:16]


def _missing(path: Path, name: str) -> NoReturn:
    raise MissingName(f"{path} has no `{name}`; keep the names of the file that it is a copy of")
