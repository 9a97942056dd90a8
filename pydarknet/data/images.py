"""Images: reading, writing, and C's ways of fitting one to a network's input.

An image is (H, W, C) uint8 RGB. A network's input is planar, (C, H, W) float32 in 0..1.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np

from pydarknet.data.decoding import (
    DECODE_AS,
    ImageHeader,
    decode_image,
    is_rotated_png_or_webp,
    read_header,
    read_whole,
)
from pydarknet.data.pixels import resample
from pydarknet.errors import DataError
from pydarknet.formats.files import StrPath, looks_like, reason
from pydarknet.formats.writing import atomic_write


def require_channels(channels: int) -> None:
    if channels not in DECODE_AS:
        raise DataError(f"image files give 1 or 3 channels, but the cfg asks for {channels}; set channels=3")


def read_image(path: StrPath, channels: int = 3) -> np.ndarray:
    """The picture as a viewer shows it. Its format is told by its content, not by its suffix."""
    require_channels(channels)
    with _opened(path) as file:
        image = decode_image(read_whole(file), channels)
    if image is None:
        kind = looks_like(path)
        why = "it is damaged or cut short" if kind == "an image" else f"it looks like {kind}"
        raise DataError(f"cannot read the image {path}: {why}")
    return image[:, :, None] if channels == 1 else cv2.cvtColor(image, cv2.COLOR_BGR2RGB, dst=image)


def is_io_error(error: DataError) -> bool:
    """Whether the file could not be reached. Unlike a fault in its content, that may pass."""
    return isinstance(error.__cause__, OSError)


def image_size(path: StrPath) -> tuple[int, int]:
    """The width and height that `read_image` gives. Only an upright JPEG's header is trusted for that."""
    header = image_header(path)
    if header.is_jpeg and not header.rotated:
        return header.width, header.height
    height, width, _ = read_image(path, channels=1).shape
    return width, height


def image_header(path: StrPath) -> ImageHeader:
    """An image is decoded only if its header does not tell its size. Raises as `read_image` does."""
    with _opened(path) as file:
        header = read_header(file)
        if not header.is_jpeg and is_rotated_png_or_webp(file):
            header = header._replace(rotated=True)
    if header.width and header.height:
        return header
    height, width, _ = read_image(path, channels=1).shape
    return header._replace(width=width, height=height)


@contextmanager
def _opened(path: StrPath) -> Iterator[BinaryIO]:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (Path.open slows the scan)
            yield file
    except (OSError, ValueError) as cause:
        raise DataError(f"cannot read the image {path}: {reason(cause)}") from cause


def write_image(path: StrPath, rgb: np.ndarray) -> None:
    """Save an (H, W, 3) or (H, W, 1) uint8 image, in the format that the suffix names."""
    bgr = rgb if rgb.shape[2] == 1 else cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
    try:
        done, encoded = cv2.imencode(Path(path).suffix, bgr)
    except cv2.error:
        done = False
    if not done:
        raise DataError(
            f"cannot write {path}: that format is unknown or cannot hold the image; use .jpg or .png"
        )
    with atomic_write(path, sync=False) as file:
        file.write(encoded.data)


def letterbox_size(image_w: int, image_h: int, net_w: int, net_h: int) -> tuple[int, int]:
    """The largest size with the image's aspect that fits the net, rounded down as in C."""
    if net_w * image_h < net_h * image_w:
        return net_w, max(image_h * net_w // image_w, 1)
    return max(image_w * net_h // image_h, 1), net_h


def fit_image(image: np.ndarray, out: np.ndarray, letterbox: bool) -> None:
    """Fill `out` as C's `letterbox_image` does, or as its `resize_image`, which stretches.

    As in C, the last row is taken from one source row instead of two. So where rounding leaves its
    position just short of the image's end, it comes out nearly black.
    """
    image_h, image_w, _ = image.shape
    _, net_h, net_w = out.shape
    w, h = letterbox_size(image_w, image_h, net_w, net_h) if letterbox else (net_w, net_h)
    xs, ys = _corner_to_corner(image_w, w), _corner_to_corner(image_h, h)
    left, top = (net_w - w) // 2, (net_h - h) // 2
    lost = np.float32(0)
    if h > 1:
        lost, ys[-1] = np.modf(np.float32(h - 1) * ys[1])
    resample(image, xs, ys, out, left=left, top=top)
    out[:, top + h - 1, left : left + w] *= 1 - lost


def fit_truths(truths: np.ndarray, image: np.ndarray, fitted: np.ndarray, letterbox: bool) -> np.ndarray:
    """Rows of class, x, y, w, h, moved from an image to the (C, H, W) input that `fit_image` made of it."""
    size = np.array(fitted.shape[:0:-1])
    filled = np.array(letterbox_size(image.shape[1], image.shape[0], *size)) if letterbox else size
    centres = (truths[:, 1:3] * filled + (size - filled) // 2) / size
    return np.hstack([truths[:, :1], centres, truths[:, 3:] * filled / size], dtype=np.float32)


def _corner_to_corner(source: int, count: int) -> np.ndarray:
    """`count` even steps from the first pixel's centre to the last one's, rounded as C rounds them."""
    step = np.float32(source - 1) / np.float32(max(count - 1, 1))
    positions = np.arange(count, dtype=np.float32) * step
    positions[-1] = source - 1  # C does this for columns only
    return positions
