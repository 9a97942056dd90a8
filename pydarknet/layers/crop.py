"""[crop]: a window of the picture, moved from 0..1 to −1..1 unless `noadjust`, as `crop_layer.c`.

Inference takes the middle. Training gives each image a random window, mirrors half of them if
`flip`, and, as C's GPU build does, varies `saturation`, `exposure` and each channel's `shift`.
No delta goes back through it.
"""

from typing import NamedTuple

import numpy as np

from pydarknet.backends.noise import mix
from pydarknet.backends.tape import Tensor
from pydarknet.formats.cfg import Section
from pydarknet.jit import Floats, Ints, prange, scalar
from pydarknet.layers.base import Context, Layer
from pydarknet.layers.passes import Pass, Shape

TOP, LEFT, FLIP, SATURATION, EXPOSURE, SHIFT = 0, 1, 2, 3, 5, 7  # which of an image's random numbers


class Options(NamedTuple):
    flip: int
    saturation: float
    exposure: float
    shift: float
    scale: float
    offset: float


class Crop(Layer):
    name = "crop"
    fixes_size = True

    def __init__(self, section: Section, context: Context) -> None:
        super().__init__(section, context)
        self.height, self.width = (section.integer(key, 1, low=1) for key in ("crop_height", "crop_width"))
        self.options = Options(
            section.integer("flip", 0),
            section.number("saturation", 1.0, low=0.01),
            section.number("exposure", 1.0, low=0.01),
            section.number("shift", 0.0),
            *((1.0, 0.0) if section.integer("noadjust", 0) else (2.0, -1.0)),
        )

    def shape(self, *inputs: Shape) -> Shape:
        if inputs[0].h < self.height or inputs[0].w < self.width:
            raise self.section.error(f"a crop of {self.details()} does not fit in its input of {inputs[0]}")
        return Shape(self.height, self.width, self.channels)

    def details(self) -> str:
        return f"{self.width} x {self.height}"

    @property
    def middle(self) -> tuple[slice, slice]:
        """The rows and the columns that inference takes."""
        top, left = (self.input_shape.h - self.height) // 2, (self.input_shape.w - self.width) // 2
        return slice(top, top + self.height), slice(left, left + self.width)

    def forward(self, run: Pass, *inputs: Tensor) -> Tensor:
        out, options = run.new_output(self), self.options
        if run.key.training:
            x, window = run.new(inputs[0].shape), run.new(out.shape)
            run.ops.copy(inputs[0], x)
            shapes = self.input_shape, run.shapes[self.index]
            run.ops.each(_crop, run.key.images, options, run.dropout_seeds, *shapes, x.flat(), window.flat())
            run.ops.copy(window, out)
        else:
            ones = run.backend.from_host(np.ones(self.channels, np.float32))
            run.ops.combine(options.scale, inputs[0][:, *self.middle], options.offset, ones, out)
        return out

    def backward(self, run: Pass, delta: Tensor, *inputs: Tensor) -> None:
        pass


@scalar
def _uniform(key: int, number: int) -> float:
    """In 0..1, and below 1."""
    return (mix(mix(key) + number) >> 8) / 16777216.0


@scalar
def _factor(key: int, number: int, most: float) -> float:
    """Between 1 and `most`, or the inverse of that."""
    factor = 1 + _uniform(key, number) * (most - 1)
    return 1 / factor if _uniform(key, number + 1) < 0.5 else factor


@scalar
def _crop(b: int, o: Options, keys: Ints, whole: Shape, window: Shape, x: Floats, out: Floats) -> None:
    """One image. Saturation scales each channel's distance from the largest, which is HSV's value."""
    key = int(keys[b])
    top, left = mix(key + TOP) % (whole.h - window.h + 1), mix(key + LEFT) % (whole.w - window.w + 1)
    flipped = o.flip != 0 and _uniform(key, FLIP) < 0.5
    saturation, exposure = _factor(key, SATURATION, o.saturation), _factor(key, EXPOSURE, o.exposure)
    for pixel in prange(window.h * window.w):
        row, column = top + pixel // window.w, left + pixel % window.w
        source = ((b * whole.h + row) * whole.w + (whole.w - 1 - column if flipped else column)) * whole.c
        value = x[source]
        for c in range(whole.c):
            value = max(value, x[source + c])
        for c in range(whole.c):
            level = exposure * (value - saturation * (value - x[source + c]))
            shift = (_uniform(key, SHIFT + c) - 0.5) * o.shift
            out[(b * window.h * window.w + pixel) * whole.c + c] = level * o.scale + o.offset + shift
