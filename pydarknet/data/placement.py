"""A training sample as a recipe: placements of pictures, which the host or a GPU then renders.

The augmentations only make placements, and change no pixel. `Augmenter` is the host's way to carry them
out, and `gpu_augmenter.py` has a GPU's.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pydarknet.backends.reference import Array
from pydarknet.data.pixels import BLACK, Colour, distort, resample, warp

SMALL = 3 * 32 * 32  # values. Up to this, `warp` is done before `resample` has made its tables


class Span(NamedTuple):
    """Along one axis, input pixel i shows the picture at (i − origin)·step, if start ≤ i < end."""

    start: int
    end: int
    origin: float
    step: float  # negative in a flipped picture

    def positions(self) -> np.ndarray:
        pixels = np.arange(self.start, self.end, dtype=np.float32)
        return (pixels - np.float32(self.origin)) * np.float32(self.step)


class HsvJitter(NamedTuple):
    hue: float  # added, in turns
    saturation: float  # factors
    exposure: float
    caps: bool = False  # S and V stop at 1


class Placement(NamedTuple):
    image: Array  # (H, W, C) uint8
    across: Span
    down: Span
    hsv: HsvJitter
    border: Colour = BLACK  # what lies around the picture
    on_grey: bool = False  # the rest of the input turns grey, and is distorted too. Not with an angle
    angle: float = 0.0  # in radians: the spans' positions are turned by this about the picture's middle
    opacity: float = 1.0  # below 1, what has been rendered before shows through


Pick = Callable[[], tuple[np.ndarray, np.ndarray]]  # gives a random picture and its truths
Render = Callable[[Placement], None]  # onto one sample's input
# Renders one input of this width and height from images that it picks, and returns its truths.
Sampler = Callable[[np.random.Generator, Pick, tuple[int, int], Render], np.ndarray]


class Augmenter:
    """Any number of threads may `render` at once, each onto an image of its own."""

    def new_batch(self, shape: tuple[int, ...]) -> Array:
        return np.empty(shape, np.float32)

    def render(self, out: Array, placement: Placement) -> None:
        """C's `place_image`, `flip_image` and `distort_image`. `out` is one (C, H, W) image of a batch."""
        across, down = placement.across, placement.down
        left, top = across.start, down.start
        if not placement.on_grey:
            out, left, top = out[:, top : down.end, left : across.end], 0, 0
        planes = out if out.flags.c_contiguous and placement.opacity == 1 else np.empty_like(out)
        if not placement.on_grey and (placement.angle or out.size <= SMALL):
            warp(placement.image, across, down, placement.angle, planes, placement.border)
        else:
            xs, ys = across.positions(), down.positions()
            resample(placement.image, xs, ys, planes, left, top, placement.border)
        if placement.hsv[:3] != (0, 1, 1):
            distort(planes, *placement.hsv)
        if placement.opacity != 1:
            out += np.float32(placement.opacity) * (planes - out)
        elif planes is not out:
            out[...] = planes

    def finish(self) -> None:
        """From here on, whatever reads a batch sees all that has been rendered."""
