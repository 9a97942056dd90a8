"""Turn Numba's pages about code that it cannot compile into the line at fault, and what to do."""

import linecache
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from numba.core.errors import NumbaError, UnsupportedBytecodeError

from pydarknet.errors import DarknetError

PLAIN_PYTHON = "-device reference runs it as plain Python"
PLACE = re.compile(r'File "(.+?\.py)", line (\d+)|Raised from (.+?\.py) \((\d+)\)')


@contextmanager
def explaining(function: Callable[..., Any]) -> Iterator[None]:
    """Around the compilation of a `@scalar` function. Numba names the innermost place first."""
    try:
        yield
    except (NumbaError, UnsupportedBytecodeError) as error:
        text = re.sub(r"\x1b\[\d*m", "", str(error))
        folder = Path(function.__code__.co_filename).resolve().parent
        places = ((Path(found[1] or found[3]), int(found[2] or found[4])) for found in PLACE.finditer(text))
        own = (Path(function.__code__.co_filename), function.__code__.co_firstlineno)
        path, line = next((place for place in places if place[0].resolve().parent == folder), own)
        linecache.checkcache(str(path))  # it may have been edited since the last error
        if unknown := re.search(r"name '(\w+)' is not defined", text):  # Numba gives only the caller's place
            lines = enumerate(linecache.getlines(str(path)), 1)
            line = next((at for at, code in lines if re.search(rf"^[^#]*\b{unknown[1]}\b", code)), line)
        raise DarknetError(
            f"{path}:{line}: cannot compile `{linecache.getline(str(path), line).strip()}`. "
            "Compiled code may use numbers, named tuples, for, if, the maths of pydarknet.jit, and functions "
            f"marked @scalar; {PLAIN_PYTHON}"
        ) from error
