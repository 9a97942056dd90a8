"""Images on their way into a network, and out of it. Threads do that work while the network runs."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL.Image import Image
from PIL.ImageOps import exif_transpose

from pydarknet.data.images import fit_image, read_image
from pydarknet.errors import DataError
from pydarknet.network.settings import Settings
from pydarknet.resources import ThreadPool

Source = str | PathLike[str] | np.ndarray | Image

READERS = 2  # threads that decode
READ_AHEAD = 4  # images that wait for the network


class PreparedImage(NamedTuple):
    image: np.ndarray  # (H, W, C), as it was given
    input: np.ndarray  # (1, C, net height, net width) float32
    letterbox: bool  # how the one was fitted into the other


def prepare(source: Source, settings: Settings, letterbox: bool) -> PreparedImage:
    """Read an image, and fit it to the network's input."""
    if isinstance(source, np.ndarray) and source.shape[2:] == (settings.channels,) and source.strides[2] < 0:
        # `frame[:, :, ::-1]` is slow to copy. The frame itself is fitted, and its planes are swapped after.
        image, fitted, _ = prepare(source[:, :, ::-1], settings, letterbox)
        return PreparedImage(image[:, :, ::-1], fitted[:, ::-1], letterbox)
    image = as_image(source, settings.channels)
    fitted = np.empty((1, settings.channels, settings.height, settings.width), np.float32)
    fit_image(image, fitted[0], letterbox)
    return PreparedImage(image, fitted, letterbox)


def read_ahead(
    sources: Iterable[Source], settings: Settings, letterbox: bool
) -> Iterator[Future[PreparedImage]]:
    """`prepare` each source in other threads, in order. An image that fails raises from its `result()`."""
    with ThreadPool(READERS, "pydarknet-reader") as pool:
        waiting: deque[Future[PreparedImage]] = deque()
        for source in sources:
            waiting.append(pool.submit(prepare, source, settings, letterbox))
            if len(waiting) > READ_AHEAD:
                yield waiting.popleft()
        yield from waiting


@contextmanager
def write_behind() -> Iterator[Callable[..., None]]:
    """Gives `later(function, *arguments)`, which has another thread make these calls in order.

    What a call raises is raised by a later `later`, or at the end of the block, where all are done.
    """
    waiting: deque[Future[None]] = deque()

    def later(function: Callable[..., None], *arguments: object) -> None:
        waiting.append(pool.submit(function, *arguments))
        if len(waiting) > READ_AHEAD:
            waiting.popleft().result()

    with ThreadPool(1, "pydarknet-writer") as pool:
        yield later
        for call in waiting:
            call.result()


def as_image(source: Source, channels: int) -> np.ndarray:
    """(H, W, channels), uint8 or float32."""
    if isinstance(source, np.ndarray):
        return _checked(source, channels)
    if isinstance(source, Image):
        return _checked(_pixels_of(source, channels), channels)
    if isinstance(source, str | PathLike):
        return read_image(Path(source), channels)
    hint = "; cv2.imread gives None for a file that it cannot read" if source is None else ""
    raise DataError(
        f"an image must be a path, a NumPy array or a PIL image, got {type(source).__name__}{hint}"
    )


def _pixels_of(image: Image, channels: int) -> np.ndarray:
    """Upright, as its file would be read."""
    if image.mode.startswith(("I", "F")):  # Pillow's conversion would clip these at 255
        raise DataError(f"a PIL image of mode {image.mode} has more than 8 bits; pass its path, or scale it")
    try:
        return np.array(exif_transpose(image).convert("L" if channels == 1 else "RGB"))
    except (OSError, ValueError) as cause:  # Pillow decodes on first use
        raise DataError(f"cannot read the PIL image: {cause}") from cause


def _checked(image: np.ndarray, channels: int) -> np.ndarray:
    """A caller's array as `read_image` would give it: grey repeated, alpha dropped."""
    if image.ndim == 2:
        image = np.repeat(image[:, :, None], channels, axis=2)
    if image.ndim == 3 and (image.shape[2], channels) == (4, 3):
        image = image[:, :, :3]
    if image.ndim != 3 or image.shape[2] != channels or image.size == 0:
        raise DataError(
            f"an image must have the shape (height, width, {channels}), got {image.shape}; "
            "pass several images as a list"
        )
    if image.dtype == np.uint8:
        return np.ascontiguousarray(image)
    if image.dtype.kind != "f" or not 0 <= image.min() <= image.max() <= 1:
        raise DataError(
            f"an image must be uint8, or floats in 0..1, got {image.dtype} in {image.min()}..{image.max()}"
        )
    return np.ascontiguousarray(image, np.float32)
