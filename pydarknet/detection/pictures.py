"""Pictures of detections: writing them, and telling them from a user's photographs.

A picture carries `SIGNATURE` in a comment. One from the first release is known by what it shows.
"""

import zlib
from pathlib import Path

import cv2
import numpy as np

from pydarknet.data.images import read_image
from pydarknet.detection.draw import text_size
from pydarknet.errors import DataError
from pydarknet.formats.writing import SIGNATURE, atomic_write, start_of

PICTURE_SUFFIXES = (".jpg", ".jpeg", ".png")
CHART = rb"Software\0Matplotlib"  # recognises a chart, signed or not, where the command chooses its name

JPEG_HEADER, PNG_HEADER = 20, 33  # bytes up to the end of the JFIF segment, and of the IHDR chunk
JPEG_TABLES = 158  # bytes up to the end of the quantisation tables


def write_picture(path: Path, rgb: np.ndarray) -> None:
    """Save an (H, W, 3) uint8 image as a signed PNG or JPEG."""
    data = _encode(path, rgb)
    if path.suffix.lower() == ".png":
        chunk = b"tEXtComment\0" + SIGNATURE
        at, comment = PNG_HEADER, (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4)
    else:
        at, comment = JPEG_HEADER, b"\xff\xfe" + (len(SIGNATURE) + 2).to_bytes(2) + SIGNATURE
    with atomic_write(path, sync=False) as file:
        file.writelines([data[:at], comment, data[at:]])


def _encode(path: Path, rgb: np.ndarray) -> bytes:
    done, encoded = cv2.imencode(path.suffix, cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))
    if not done:
        raise DataError(f"cannot write {path}: that format cannot hold the image; use .png")
    return encoded.tobytes()


def is_drawn(picture: Path, source: Path | None = None) -> bool:
    """Whether it is signed, or shows a label, or is what `source` gives when nothing is found in it."""
    if SIGNATURE in start_of(picture):
        return True
    try:
        return is_from_opencv(picture) and (
            shows_label(read_image(picture))
            or (source is not None and _encode(picture, read_image(source)) == picture.read_bytes())
        )
    except DataError:
        return False


def is_from_opencv(picture: Path) -> bool:
    """Whether it has OpenCV's default settings, and none of a camera's or an editor's metadata."""
    start = start_of(picture)
    if picture.suffix.lower() == ".png":
        return start[PNG_HEADER + 4 :].startswith(b"IDAT")
    return start.startswith(_encode(picture, np.zeros((1, 1, 3), np.uint8))[:JPEG_TABLES])


def shows_label(rgb: np.ndarray) -> bool:
    """Look for two level lines of one class colour, a label's height apart, with black text between them."""
    size = text_size(rgb)
    gap = size + 2 * (size // 5) - 3
    if len(rgb) <= gap:
        return False
    high, low = rgb.max(axis=2), rgb.min(axis=2)
    coloured = ((high > 225) & (low > 72) & (low < 132)).astype(np.uint8)  # see `class_colour`
    lines = cv2.erode(coloured, np.ones((1, 2 * size), np.uint8), borderValue=0).astype(bool)
    ink = cv2.blur((high < 128).astype(np.float32), (2 * size, gap))[gap // 2 :][: len(rgb) - gap]
    alike = cv2.absdiff(rgb[:-gap], rgb[gap:]).max(axis=2) < 24
    return bool((lines[:-gap] & lines[gap:] & alike & (ink > 0.02) & (ink < 0.3)).any())
