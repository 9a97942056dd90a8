"""Sliding windows as strided views, for the layers that are too rare to have kernels of their own."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from pydarknet.backends.geometry import Window
from pydarknet.backends.tape import Tensor
from pydarknet.formats.cfg import Section
from pydarknet.layers.passes import Pass, Shape


def padded_zeros(run: Pass, window: Window, like: Tensor) -> tuple[Tensor, Tensor]:
    """A map of zeros with the window's padding, and the view of it without the padding."""
    (n, h, w, c), before = like.shape, window.pad_before
    padded = run.new((n, h + window.padding, w + window.padding, c), run.backend.map_dtype)
    run.ops.clear(padded)
    return padded, padded[:, before : before + h, before : before + w]


def taps(window: Window, padded: Tensor) -> Iterator[Tensor]:
    """For each tap of the window, row by row, the pixels that it reads: one for each output pixel."""
    h, w = window.output_size(padded.shape[1] - window.padding, padded.shape[2] - window.padding)
    for y, x in np.ndindex(window.size, window.size):
        yield padded[:, y :: window.stride_y, x :: window.stride_x][:, :h, :w]


class Blur(NamedTuple):
    """One fixed filter for every channel."""

    window: Window
    weights: tuple[float, ...]  # by tap

    @classmethod
    def read(cls, section: Section, strides: tuple[int, int]) -> Self | None:
        """The fork's `antialiasing`: the layer itself runs at stride 1, and a blur takes its strides."""
        kind = section.integer("antialiasing", 0, low=0)
        if kind == 2:
            return cls(Window(2, *strides, 0), (0.25,) * 4)
        binomial = tuple(a * b / 16 for a in (1, 2, 1) for b in (1, 2, 1))
        return cls(Window(3, *strides, 2), binomial) if kind else None

    def shape(self, x: Shape) -> Shape:
        return Shape(*self.window.output_size(x.h, x.w), x.c)

    def forward(self, run: Pass, x: Tensor) -> Tensor:
        padded, inside = padded_zeros(run, self.window, x)
        run.ops.copy(x, inside)
        out = run.new_map(self.shape(Shape(*x.shape[1:])))
        for i, (weight, tap) in enumerate(zip(self.weights, taps(self.window, padded), strict=True)):
            run.ops.combine(weight, tap, 1.0, out if i else None, out)
        return out

    def backward(self, run: Pass, delta: Tensor, x: Tensor) -> Tensor:
        """The delta of x."""
        (padded, inside), out = padded_zeros(run, self.window, x), run.new_map(Shape(*x.shape[1:]))
        for weight, tap in zip(self.weights, taps(self.window, padded), strict=True):
            run.ops.combine(weight, delta, 1.0, tap, tap)
        run.ops.copy(inside, out)
        return out
