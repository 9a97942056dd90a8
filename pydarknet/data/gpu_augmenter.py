"""Resizing and colour changes on a GPU, so that the host only decodes.

A picture goes up as bytes, through pinned memory. Its upload and its kernel run on a stream of
their own, beside the pass over the batch before.
"""

import threading

from pydarknet.backends.cuda.arrays import CupyOps
from pydarknet.backends.reference import Array
from pydarknet.data.pixels import GREY, RowPair, blend_columns, blend_rows, distort_pixel, row_pair
from pydarknet.data.placement import Augmenter, Placement, Span
from pydarknet.jit import Floats, floor, prange, scalar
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
        with self.device.side_stream():
            placement = placement._replace(image=self.device.send(placement.image.reshape(-1)))
            with self._launching:
                self.ops.each(render_row, height, placement, *sizes, out.reshape(-1))

    def finish(self) -> None:
        self.device.join_streams()


@scalar
def render_row(j: int, placement: Placement, source: Shape, target: Shape, out: Floats) -> None:
    """`Augmenter.render` for row j, a pixel at a time. `placement.image` and `out` are flat."""
    for i in prange(target.w):
        inside = _covers(placement.across, i) and _covers(placement.down, j)
        if inside or placement.on_grey:
            red, green, blue = _shown(placement, source, i, j) if inside else (GREY, GREY, GREY)
            hsv = placement.hsv
            colour = distort_pixel(red, green, blue, 6 * hsv.hue, hsv.saturation, hsv.exposure, hsv.caps)
            for c in range(target.c):
                out[(c * target.h + j) * target.w + i] = colour[c]


@scalar
def _covers(span: Span, i: int) -> bool:
    return span.start <= i < span.end


@scalar
def _shown(placement: Placement, source: Shape, i: int, j: int) -> tuple[float, float, float]:
    """A grey picture's one channel serves as all three."""
    x, y = (
        (i - placement.across.origin) * placement.across.step,
        (j - placement.down.origin) * placement.down.step,
    )
    return (
        _interpolate(placement, source, x, y, 0),
        _interpolate(placement, source, x, y, 1 % source.c),
        _interpolate(placement, source, x, y, 2 % source.c),
    )


@scalar
def _interpolate(placement: Placement, source: Shape, x: float, y: float, c: int) -> float:
    pair = row_pair(min(max(y, -1.0), float(source.h)), source.h, 1 / 255)
    column = int(floor(x))
    left, right = _column(placement, source, pair, column, c), _column(placement, source, pair, column + 1, c)
    return blend_columns(left, right, x - column)


@scalar
def _column(placement: Placement, source: Shape, pair: RowPair, column: int, c: int) -> float:
    if not 0 <= column < source.w:
        return placement.border[c]
    upper = placement.image[(pair.upper * source.w + column) * source.c + c]
    lower = placement.image[(pair.lower * source.w + column) * source.c + c]
    return blend_rows(pair, upper, lower, placement.border[c])
