"""Ctrl-C, SIGTERM and a closed terminal, held back until it is safe to stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run."""

    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.number = number


class Interrupts:
    """While this is entered, signals raise `Interrupted` only inside `allowed()`."""

    def __init__(self) -> None:
        self._received: int | None = None
        self._allowed = False
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # no other thread gets signals
            numbers = [signal.SIGINT, signal.SIGTERM]
            if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
                numbers.append(signal.SIGHUP)
            self._previous = {number: signal.signal(number, self._receive) for number in numbers}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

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
