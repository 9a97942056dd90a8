"""A training sample as a recipe: patches of pictures, which the host or a GPU then paints.

The augmentations only make patches, and change no pixel. `Painter` is the host's way to carry them
out, and `gpu_painter.py` has a GPU's.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pydarknet.backends.reference import Array
from pydarknet.data.pixels import BLACK, Colour, distort, resample


class Span(NamedTuple):
    """Along one axis, input pixel i shows the picture at (i − origin)·step, if start ≤ i < end."""

    start: int
    end: int
    origin: float
    step: float  # negative in a flipped picture

    def positions(self) -> np.ndarray:
        pixels = np.arange(self.start, self.end, dtype=np.float32)
        return (pixels - np.float32(self.origin)) * np.float32(self.step)


class Tint(NamedTuple):
    hue: float  # added, in turns
    saturation: float  # factors
    exposure: float


class Patch(NamedTuple):
    picture: Array  # (H, W, C) uint8
    across: Span
    down: Span
    tint: Tint
    border: Colour = BLACK  # what lies around the picture
    on_grey: bool = False  # the rest of the input turns grey, and is tinted too. Otherwise it is left alone


Pick = Callable[[], tuple[np.ndarray, np.ndarray]]  # gives a random picture and its truths
Paint = Callable[[Patch], None]  # onto one sample's input


class Painter:
    """Any number of threads may `paint` at once, each onto an image of its own."""

    def new_batch(self, shape: tuple[int, ...]) -> Array:
        return np.empty(shape, np.float32)

    def paint(self, out: Array, patch: Patch) -> None:
        """C's `place_image`, `flip_image` and `distort_image`. `out` is one (C, H, W) image of a batch."""
        across, down = patch.across, patch.down
        left, top = across.start, down.start
        if not patch.on_grey:
            out, left, top = out[:, top : down.end, left : across.end], 0, 0
        planes = out if out.flags.c_contiguous else np.empty_like(out)
        resample(patch.picture, across.positions(), down.positions(), planes, left, top, patch.border)
        distort(planes, *patch.tint)
        if planes is not out:
            out[...] = planes

    def finish(self) -> None:
        """From here on, whatever reads a batch sees all that has been painted."""
