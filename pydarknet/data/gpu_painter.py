"""Resizing and colour changes on a GPU, so that the host only decodes.

A picture goes up as bytes, through pinned memory. Its upload and its kernel run on a stream of
their own, beside the pass over the batch before.
"""

import threading

from pydarknet.backends.cuda.arrays import CupyOps
from pydarknet.backends.reference import Array
from pydarknet.data.patches import Painter, Patch, Span
from pydarknet.data.pixels import GREY, distort_pixel
from pydarknet.jit import Floats, floor, prange, scalar
from pydarknet.layers.base import Shape


class GpuPainter(Painter):
    def __init__(self, ops: CupyOps) -> None:
        self.ops, self.card = ops, ops.card
        self._launching = threading.Lock()  # so that only the first thread builds the kernel

    def new_batch(self, shape: tuple[int, ...]) -> Array:
        batch = self.ops.zeros(shape)
        self.card.join_streams()  # the main stream may still be at work on that memory
        return batch

    def paint(self, out: Array, patch: Patch) -> None:
        channels, height, width = out.shape
        sizes = Shape(*patch.picture.shape), Shape(height, width, channels)
        with self.card.side_stream():
            patch = patch._replace(picture=self.card.send(patch.picture.reshape(-1)))
            with self._launching:
                self.ops.each(paint_row, height, patch, *sizes, out.reshape(-1))

    def finish(self) -> None:
        self.card.join_streams()


@scalar
def paint_row(j: int, patch: Patch, source: Shape, target: Shape, out: Floats) -> None:
    """`Painter.paint` for row j, a pixel at a time. `patch.picture` and `out` are flat."""
    for i in prange(target.w):
        inside = _covers(patch.across, i) and _covers(patch.down, j)
        if inside or patch.on_grey:
            red, green, blue = _shown(patch, source, i, j) if inside else (GREY, GREY, GREY)
            tint = patch.tint
            colour = distort_pixel(red, green, blue, 6 * tint.hue, tint.saturation, tint.exposure)
            for c in range(target.c):
                out[(c * target.h + j) * target.w + i] = colour[c]


@scalar
def _covers(span: Span, i: int) -> bool:
    return span.start <= i < span.end


@scalar
def _shown(patch: Patch, source: Shape, i: int, j: int) -> tuple[float, float, float]:
    """A grey picture's one channel serves as all three."""
    x, y = (i - patch.across.origin) * patch.across.step, (j - patch.down.origin) * patch.down.step
    return (
        _interpolate(patch, source, x, y, 0),
        _interpolate(patch, source, x, y, 1 % source.c),
        _interpolate(patch, source, x, y, 2 % source.c),
    )


@scalar
def _interpolate(patch: Patch, source: Shape, x: float, y: float, c: int) -> float:
    left, top = int(floor(x)), int(floor(y))
    total = 0.0
    for row in range(top, top + 2):
        for column in range(left, left + 2):
            value = patch.border[c]
            if 0 <= row < source.h and 0 <= column < source.w:
                value = patch.picture[(row * source.w + column) * source.c + c] / 255
            total += (1 - abs(y - row)) * (1 - abs(x - column)) * value
    return total
