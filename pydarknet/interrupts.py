"""Ctrl-C, SIGTERM and a closed terminal: all three stop the work by an exception, where that is safe."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Self

CLEANUP_SECONDS = 3  # after a signal, further ones are ignored for so long


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run."""

    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.number = number


@contextmanager
def _handled_by(handler: Callable[[int, object], None]) -> Iterator[None]:
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # no other thread gets signals
            numbers = [signal.SIGINT, signal.SIGTERM]
            if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
                numbers.append(signal.SIGHUP)
            for number in numbers:
                stack.callback(signal.signal, number, signal.signal(number, handler))
        yield


@contextmanager
def interruptible() -> Iterator[None]:
    """A signal raises `Interrupted` at once. Terminals and `timeout` send two, so the second is ignored."""
    ignored_until = 0.0

    def stop(number: int, _: object) -> None:
        nonlocal ignored_until
        if time.monotonic() >= ignored_until:
            ignored_until = time.monotonic() + CLEANUP_SECONDS
            raise Interrupted(number)

    with _handled_by(stop):
        yield


@contextmanager
def deferred() -> Iterator[None]:
    """A signal waits for the end of the block, and then goes to the handler that it would have reached."""
    received: list[int] = []
    try:
        with _handled_by(lambda number, _: received.append(number)):
            yield
    finally:
        if received:
            signal.raise_signal(received[0])


class Interrupts:
    """While this is entered, signals raise `Interrupted` only inside `allowed()`."""

    def __init__(self) -> None:
        self._received: int | None = None
        self._allowed = False
        self._handlers = ExitStack()

    def __enter__(self) -> Self:
        self._handlers.enter_context(_handled_by(self._receive))
        return self

    def __exit__(self, *_: object) -> None:
        self._handlers.close()

    @contextmanager
    def allowed(self) -> Iterator[None]:
        """Work that can be dropped at any point."""
        self._allowed = True
        try:
            self._raise_if_due()
            yield
        finally:
            self._allowed = False

    def _receive(self, number: int, _: object) -> None:
        self._received = number
        self._raise_if_due()

    def _raise_if_due(self) -> None:
        if self._allowed and self._received is not None:
            self._allowed = False  # a second Ctrl-C must not break into the save
            raise Interrupted(self._received)
