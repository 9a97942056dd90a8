"""[upsample]: repeat each pixel stride × stride times, times `scale`, as `upsample_layer.c`.

A negative stride goes the other way, and sums each block. Either is the other's backward pass.
"""

from collections.abc import Iterator
from itertools import product

from pydarknet.backends.tape import Tensor
from pydarknet.formats.cfg import Section
from pydarknet.layers.base import Context, Layer
from pydarknet.layers.passes import Pass, Shape


class Upsample(Layer):
    name = "upsample"

    def __init__(self, section: Section, context: Context) -> None:
        super().__init__(section, context)
        stride = section.integer("stride", 2, low=-64, high=64)
        if stride == 0:
            raise section.error("stride=0 leaves nothing; stride=2 doubles the size", "stride")
        self.stride, self.reverse = abs(stride), stride < 0
        self.scale = section.number("scale", 1.0)

    def shape(self, *inputs: Shape) -> Shape:
        h, w, c = inputs[0]
        if not self.reverse:
            return Shape(h * self.stride, w * self.stride, c)
        self.require_blocks(inputs[0], self.stride)
        return Shape(h // self.stride, w // self.stride, c)

    def details(self) -> str:
        return f"1/{self.stride}" if self.reverse else f"{self.stride}x"

    def forward(self, run: Pass, *inputs: Tensor) -> Tensor:
        out = run.new_output(self)
        (self._sum if self.reverse else self._repeat)(run, inputs[0], out)
        return out

    def backward(self, run: Pass, delta: Tensor, *inputs: Tensor) -> None:
        out = run.new(inputs[0].shape)
        (self._repeat if self.reverse else self._sum)(run, delta, out)
        run.send_delta(self.inputs[0], out)

    def _repeat(self, run: Pass, small: Tensor, large: Tensor) -> None:
        for phase in self._phases(large):
            run.ops.combine(self.scale, small, 0.0, None, phase)

    def _sum(self, run: Pass, large: Tensor, small: Tensor) -> None:
        for i, phase in enumerate(self._phases(large)):
            run.ops.combine(self.scale, phase, 1.0, small if i else None, small)

    def _phases(self, large: Tensor) -> Iterator[Tensor]:
        """For each place within a block, that pixel of every block."""
        for y, x in product(range(self.stride), repeat=2):
            yield large[:, y :: self.stride, x :: self.stride]
