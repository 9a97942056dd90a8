"""[maxpool]: the largest value in each window, as `maxpool_layer.c`.

`padding` is the total for both sides, and the smaller half leads. Its default of size − 1 lets
size=2 stride=1 keep the input's size. Padding never wins, and of equal values the first does.
"""

from pydarknet.backends.geometry import Window
from pydarknet.backends.tape import Tensor
from pydarknet.formats.cfg import Section
from pydarknet.layers.base import Context, Layer
from pydarknet.layers.passes import Pass, Shape


class Maxpool(Layer):
    name = "max"

    def __init__(self, section: Section, context: Context) -> None:
        super().__init__(section, context)
        stride = section.integer("stride", 1, low=1)
        size = section.integer("size", stride, low=1)
        padding = section.integer("padding", size - 1, low=0, high=2 * (size - 1))
        self.window = Window(size, *self.read_strides(), padding)
        section.refuse(maxpool_depth=0, antialiasing=0, maxpool_zero_nonmax=0)
        section.ignore("out_channels")

    def shape(self, *inputs: Shape) -> Shape:
        return Shape(*self.window.output_size(inputs[0].h, inputs[0].w), self.channels)

    def details(self) -> str:
        return f"{self.window.size} x {self.window.size} / {self.window.stride_x}"

    def forward(self, run: Pass, *inputs: Tensor) -> Tensor:
        out = run.new_output(self)
        argmax = run.saved[self.index] = run.new(out.shape) if run.key.backward else None
        run.ops.maxpool(self.window, inputs[0], argmax, out)
        return out

    def backward(self, run: Pass, delta: Tensor, *inputs: Tensor) -> None:
        if run.wants_delta(self.inputs[0]):
            run.ops.maxpool_backward(
                self.window, run.saved[self.index], delta, *run.next_delta(self.inputs[0])
            )
