"""What to do when OpenCV's usual build, which can open windows, cannot be imported."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from pydarknet.errors import DarknetError
from pydarknet.shell import command_line

DESKTOP_LIBRARY = re.compile(r"lib(GL\w*|glib-2\.0|gthread-2\.0|xcb|X11|Xext|SM|ICE)\.so[.\d]*")


class MissingLibraryError(DarknetError, ImportError):
    """OpenCV needs a library that servers and containers often lack."""


@contextmanager
def import_advice() -> Iterator[None]:
    """Turn that failure into a message with both remedies."""
    try:
        yield
    except ImportError as error:
        missing = DESKTOP_LIBRARY.match(str(error))
        if not missing:
            raise
        pip = command_line([sys.executable, "-m", "pip"])
        raise MissingLibraryError(
            f"OpenCV cannot be imported, since this system lacks {missing[0]}. Either install the "
            "system's packages (on Fedora: mesa-libGL glib2):\n"
            "  apt-get install libgl1 libglib2.0-0 libsm6\n"
            "or change to OpenCV's headless build, which does all but open windows:\n"
            f"  {pip} uninstall -y opencv-python opencv-python-headless\n"
            f"  {pip} install opencv-python-headless"
        ) from None
