"""Commands for the user to paste into a shell."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

WINDOWS = os.name == "nt"


def command_line(words: Iterable[object]) -> str:
    """The words, quoted for a POSIX shell or, on Windows, for cmd.exe."""
    return " ".join((_quote_for_cmd if WINDOWS else shlex.quote)(str(word)) for word in words)


def pydarknet_command(*words: object) -> str:
    """`pydarknet WORDS`. If the program is not on PATH, it is named the way it was started."""
    program, started = ["pydarknet"], Path(sys.argv[0] if sys.argv else "")
    if not shutil.which("pydarknet"):
        if started.parts[-2:] == ("pydarknet", "__main__.py"):
            program = [sys.executable, "-m", "pydarknet"]
        elif started.stem == "pydarknet":
            program = [sys.argv[0]]
    return command_line([*program, *words])


def install_command(extra: str) -> str:
    """The command that adds an extra to this Python. pip reads the extra from the installed package."""
    from importlib.metadata import distributions

    package = "pydarknet" if any(distributions(name="pydarknet")) else Path(__file__).resolve().parents[1]
    return command_line([sys.executable, "-m", "pip", "install", f"{package}[{extra}]"])


def _quote_for_cmd(word: str) -> str:
    """cmd.exe expands %NAME% even in quotes, so quotes go between each % and the name."""
    if re.fullmatch(r"[\w./\\:+@-]+", word):
        return word
    parts = (re.sub(r'(\\*)("|$)', r"\1\1\2\2", part) for part in word.split("%"))
    return "%".join(f'"{part}"' for part in parts)
