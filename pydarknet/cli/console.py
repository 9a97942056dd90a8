"""Results go to standard output; the library's log and the progress bar go to standard error."""

import errno
import io
import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Any, TextIO

from pydarknet.errors import log

_ESCAPES = {code: f"\\x{code:02x}" for code in [*range(32), *range(127, 160)] if chr(code) not in "\t\n"}

_copies: list[TextIO] = []  # the file of -log


def printable(text: str) -> str:
    """Control characters as \\x1b and so on, so that no class or file name can command the terminal."""
    return text.translate(_ESCAPES)


def copy_to(path: Path, command: str) -> None:
    """Add both outputs to a file too, until the command ends."""
    from pydarknet.formats.writing import check_outputs, write_errors

    check_outputs([path], own=rb"\A(# pydarknet: |Darknet )", remedy="give -log another name")
    with write_errors(path):
        _copies.append(path.open("a", buffering=1, encoding="utf-8", errors="backslashreplace"))
    _copy(f"# pydarknet: {printable(command)}\n")


def _copy(text: str) -> None:
    """A log that cannot be written costs a warning, never the work."""
    for file in _copies:
        try:
            file.write(text)
        except OSError as error:
            _close_copies()
            log.warning("the log %s ends here: %s", file.name, error.strerror)


def _close_copies() -> None:
    while _copies:
        with suppress(OSError):
            _copies.pop().close()


class _Stdout:
    """Stands in for `sys.stdout`, and makes all that is printed `printable`."""

    def __init__(self) -> None:
        self._stream = sys.stdout

    def write(self, text: str) -> int:
        if not isinstance(self._stream, _Stdout):
            _copy(printable(text))
        try:
            return self._stream.write(printable(text))
        except OSError as cause:  # Python flushes once more on its way out, and would fail again
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
            code = errno.EPIPE if cause.errno == errno.EINVAL else cause.errno  # Windows's closed pipe
            raise OSError(code, cause.strerror, "standard output") from None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class _Stderr(logging.Handler):
    """Looks `sys.stderr` up for each line, since a progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        line = f"{prefix}{printable(record.getMessage())}\n"
        _copy(line)
        with suppress(OSError):  # a closed terminal must not stop the save that follows it
            sys.stderr.write(line)
            sys.stderr.flush()


@contextmanager
def standard_streams() -> Iterator[None]:
    """Set the three streams up for a command. One that is closed acts as the null device."""
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        if getattr(sys, name) is None:  # this takes its descriptor too, which an output file would get
            descriptor = os.open(os.devnull, os.O_RDWR)
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, mode, errors="backslashreplace"))
    if isinstance(sys.stdout, io.TextIOWrapper):
        encoding = None if sys.stdout.isatty() else "utf-8"  # Windows would write files in its code page
        sys.stdout.reconfigure(encoding=encoding, line_buffering=True, errors="backslashreplace")
    handlers, level = log.handlers, log.level
    log.handlers = [_Stderr()]
    log.setLevel(logging.INFO)
    try:
        with redirect_stdout(_Stdout()):
            yield
    finally:
        _close_copies()
        log.handlers = handlers
        log.setLevel(level)


@contextmanager
def progress_bar(
    title: str, total: int, done: int = 0, images_per_step: int = 1
) -> Iterator[Callable[[], None]]:
    """Gives a function that advances the bar by a step. There is a bar only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda: None
        return

    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        title,
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        "{task.fields[speed]}",
        progress.TimeRemainingColumn(),
        "left",
        console=Console(stderr=True, soft_wrap=True),
        redirect_stdout=sys.stdout.isatty(),
        refresh_per_second=2,
        speed_estimate_period=600,
        transient=True,
    )
    task = bar.add_task(title, total=total, completed=done, speed="")

    def advance() -> None:
        bar.advance(task)
        if steps_per_second := bar.tasks[0].speed:
            bar.update(task, speed=f"{steps_per_second * images_per_step:.1f} images/s")

    with bar, redirect_stdout(_Stdout()):  # the bar has replaced sys.stdout
        yield advance
