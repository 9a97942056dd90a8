"""Preview windows. Each is a process of its own, which reads pictures from its standard input.

So a window answers during a long iteration, and the work outlives a display that fails or goes away,
which would end any process that is connected to it.
"""

import ctypes
import os
import pickle
import subprocess
import sys
import threading
from collections import deque
from contextlib import suppress
from typing import TYPE_CHECKING, Self

from pydarknet.errors import log

if TYPE_CHECKING:
    import numpy as np

ESCAPE = 27
LARGEST = (1352, 1013)  # a window's first size, at most
FAILED = "no window can be opened: the display does not answer, or OpenCV is its headless build"


def can_show() -> bool:
    """Whether someone is there to see a window and to press a key."""
    has_display = sys.platform in ("win32", "darwin") or any(map(os.getenv, ("DISPLAY", "WAYLAND_DISPLAY")))
    return has_display and sys.stdin.isatty() and sys.stdout.isatty()


class Window:
    """Use it in a `with` block. It opens with its first picture, and Esc or `any_key` closes it."""

    def __init__(self, title: str, *, any_key: bool = False, fullscreen: bool = False) -> None:
        self.dismissed = self.failed = False
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is for the command, which then closes the window
        )
        self._send((title, any_key, fullscreen))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        with suppress(OSError):
            self._process.communicate()

    @property
    def is_open(self) -> bool:
        return not (self.dismissed or self.failed)

    def show(self, rgb: "np.ndarray") -> None:
        if self.is_open:
            self._send(rgb)

    def wait(self) -> None:
        """Until the window is gone."""
        if self.is_open:
            self.failed = self._process.wait() != 0
            self.dismissed = not self.failed
            if self.failed:
                log.warning("%s; -dont_show asks for none", FAILED)

    def _send(self, message: object) -> None:
        assert self._process.stdin
        try:
            pickle.dump(message, self._process.stdin, protocol=5)
            self._process.stdin.flush()
        except OSError:
            self.wait()


def show_until_key(title: str, rgb: "np.ndarray", *, fullscreen: bool = False) -> bool:
    """Returns whether there was a window."""
    with Window(title, any_key=True, fullscreen=fullscreen) as window:
        window.show(rgb)
        window.wait()
    return not window.failed


def _be_the_window() -> None:
    # OpenCV's Linux wheels bring a libX11-xcb that does not fit a newer system's libX11. Xlib then takes
    # some of Qt's events, and a window may stay black. The system's own goes first.
    with suppress(OSError):
        ctypes.CDLL("libX11-xcb.so.1", ctypes.RTLD_GLOBAL)
    import cv2

    title, any_key, fullscreen = pickle.load(sys.stdin.buffer)
    newest = deque([pickle.load(sys.stdin.buffer)], maxlen=1)

    def receive() -> None:
        with suppress(EOFError, pickle.UnpicklingError):
            while True:
                newest.append(pickle.load(sys.stdin.buffer))
        os._exit(0)  # the command has ended

    threading.Thread(target=receive, daemon=True).start()
    height, width = newest[0].shape[:2]
    scale = min(1, LARGEST[0] / width, LARGEST[1] / height)
    cv2.namedWindow(title, cv2.WINDOW_NORMAL | cv2.WINDOW_GUI_NORMAL)
    cv2.resizeWindow(title, round(scale * width), round(scale * height))
    if fullscreen:
        cv2.setWindowProperty(title, cv2.WND_PROP_FULLSCREEN, cv2.WINDOW_FULLSCREEN)
    while True:
        if newest:
            cv2.imshow(title, cv2.cvtColor(newest.pop(), cv2.COLOR_RGB2BGR))
        key = cv2.waitKey(10)
        if key == ESCAPE or (any_key and key >= 0) or _was_closed(title):
            os._exit(0)  # a normal exit would wait for the thread's hold on standard input


def _was_closed(title: str) -> bool:
    import cv2

    try:
        return cv2.getWindowProperty(title, cv2.WND_PROP_VISIBLE) == 0  # -1 where it is not known
    except cv2.error:
        return True


if __name__ == "__main__":
    _be_the_window()
