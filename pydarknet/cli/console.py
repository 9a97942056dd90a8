"""Results go to standard output; the library's log and the progress bar go to standard error."""

import io
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from pydarknet.errors import log


class _Stderr(logging.Handler):
    """Looks `sys.stderr` up for each line, since a progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        with suppress(OSError):  # a closed terminal must not stop the save that follows it
            print(f"{prefix}{record.getMessage()}\n", end="", file=sys.stderr, flush=True)  # in one piece


@contextmanager
def logging_to_stderr() -> Iterator[None]:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")  # for `| tee`, and any name
    handlers, level = log.handlers, log.level
    log.handlers = [_Stderr()]
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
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

    with bar:
        yield advance
