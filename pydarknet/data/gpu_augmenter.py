"""Resizing and colour changes on a GPU, so that the host only decodes.

A picture goes up as bytes, through pinned memory. Its upload and its kernel run on a stream of
their own, beside the pass over the batch before.
"""

import math
import threading

from pydarknet.backends.cuda.arrays import CupyOps
from pydarknet.backends.reference import Array
from pydarknet.data.pixels import GREY, distort_pixel, interpolate, turned
from pydarknet.data.placement import Augmenter, Placement, Span
from pydarknet.jit import Floats, prange, scalar
from pydarknet.layers.passes import Shape


class GpuAugmenter(Augmenter):
    def __init__(self, ops: CupyOps) -> None:
        self.ops, self.device = ops, ops.device
        self._launching = threading.Lock()  # so that only the first thread builds the kernel

    def new_batch(self, shape: tuple[int, ...]) -> Array:
        batch = self.ops.zeros(shape)
        self.device.join_streams()  # the main stream may still be at work on that memory
        return batch

    def render(self, out: Array, placement: Placement) -> None:
        channels, height, width = out.shape
        sizes = Shape(*placement.image.shape), Shape(height, width, channels)
        turn = math.cos(placement.angle), math.sin(placement.angle)
        with self.device.side_stream():
            placement = placement._replace(image=self.device.send(placement.image.reshape(-1)))
            with self._launching:
                self.ops.each(render_row, height, placement, *turn, *sizes, out.reshape(-1))

    def finish(self) -> None:
        self.device.join_streams()


@scalar
def render_row(
    j: int, placement: Placement, cos: float, sin: float, source: Shape, target: Shape, out: Floats
) -> None:
    """`Augmenter.render` for row j, a pixel at a time. `placement.image` and `out` are flat."""
    for i in prange(target.w):
        inside = _covers(placement.across, i) and _covers(placement.down, j)
        if inside or placement.on_grey:
            red, green, blue = _shown(placement, cos, sin, source, i, j) if inside else (GREY, GREY, GREY)
            hsv = placement.hsv
            colour = distort_pixel(red, green, blue, 6 * hsv.hue, hsv.saturation, hsv.exposure, hsv.caps)
            for c in range(target.c):
                at, opacity = (c * target.h + j) * target.w + i, placement.opacity
                out[at] = colour[c] if opacity == 1 else out[at] + opacity * (colour[c] - out[at])


@scalar
def _covers(span: Span, i: int) -> bool:
    return span.start <= i < span.end


@scalar
def _shown(
    placement: Placement, cos: float, sin: float, source: Shape, i: int, j: int
) -> tuple[float, float, float]:
    """A grey picture's one channel serves as all three."""
    across, down = placement.across, placement.down
    x, y = turned(
        (i - across.origin) * across.step, (j - down.origin) * down.step, cos, sin, source.w, source.h
    )
    return (
        _channel_at(placement, source, x, y, 0),
        _channel_at(placement, source, x, y, 1 % source.c),
        _channel_at(placement, source, x, y, 2 % source.c),
    )


@scalar
def _channel_at(placement: Placement, source: Shape, x: float, y: float, c: int) -> float:
    return interpolate(placement.image, source.h, source.w, source.c, x, y, c, placement.border[c])
