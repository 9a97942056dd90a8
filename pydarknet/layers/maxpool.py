"""[maxpool]: the largest value in each window, as `maxpool_layer.c`.

`padding` is the total for both sides, and the smaller half goes above and to the left. Its default
of size − 1 lets size=2 stride=1 keep the input's size. Padding is never the maximum, and of equal values
the first is.
"""

from typing import Any

from pydarknet.activations import RECTIFIERS
from pydarknet.backends.geometry import HALVING, Window
from pydarknet.backends.tape import Tensor
from pydarknet.formats.cfg import Section
from pydarknet.layers.base import Context, Layer
from pydarknet.layers.passes import Pass, Shape
from pydarknet.layers.windows import Blur


def read_pool(section: Section, strides: tuple[int, int]) -> Window:
    size = section.integer("size", section.integer("stride", 1, low=1), low=1)
    return Window(size, *strides, section.integer("padding", size - 1, low=0, high=2 * (size - 1)))


class Maxpool(Layer):
    name = "max"

    def __init__(self, section: Section, context: Context) -> None:
        super().__init__(section, context)
        self.blur = Blur.read(section, self.read_strides())
        self.window = read_pool(section, (1, 1) if self.blur else self.read_strides())
        section.refuse(maxpool_depth=0, maxpool_zero_nonmax=0)
        section.ignore("out_channels")

    def shape(self, *inputs: Shape) -> Shape:
        shape = Shape(*self.window.output_size(inputs[0].h, inputs[0].w), self.channels)
        return self.blur.shape(shape) if self.blur else shape

    def details(self) -> str:
        return f"{self.window.size} x {self.window.size} / {self.window.stride_x}"

    def forward(self, run: Pass, *inputs: Tensor) -> Tensor:
        out = run.new_map(Shape(*self.window.output_size(*inputs[0].shape[1:3]), self.channels))
        argmax = run.saved[self.index] = run.new(out.shape) if run.key.backward else None
        run.ops.maxpool(self.window, inputs[0], argmax, out)
        return self.blur.forward(run, out) if self.blur else out

    def can_follow(self, activation: int, *inputs: Shape) -> bool:
        is_even = inputs[0].h % 2 == inputs[0].w % 2 == 0
        return self.window == HALVING and is_even and not self.blur and activation in RECTIFIERS

    def follow(self, run: Pass, activation: int, *convolution: Any) -> Tensor:
        conv, x, filters, biases = convolution
        out = run.new_output(self)
        run.ops.conv_maxpool(conv, x, filters, biases, activation, out)
        return out

    def backward(self, run: Pass, delta: Tensor, *inputs: Tensor) -> None:
        if run.wants_delta(self.inputs[0]):
            if self.blur:
                delta = self.blur.backward(run, delta, run.saved[self.index])
            run.ops.maxpool_backward(
                self.window, run.saved[self.index], delta, *run.next_delta(self.inputs[0])
            )
