"""[avgpool]: each channel's mean over the whole map, as `avgpool_layer.c`."""

from pydarknet.backends.tape import Tensor
from pydarknet.layers.base import Layer
from pydarknet.layers.passes import Pass, Shape


class Avgpool(Layer):
    name = "avg"

    def shape(self, *inputs: Shape) -> Shape:
        return Shape(1, 1, self.channels)

    def forward(self, run: Pass, *inputs: Tensor) -> Tensor:
        out = run.new_output(self)
        run.ops.avgpool(inputs[0], out)
        return out

    def backward(self, run: Pass, delta: Tensor, *inputs: Tensor) -> None:
        if run.wants_delta(self.inputs[0]):
            _, h, w, _ = inputs[0].shape
            run.ops.combine(1 / (h * w), delta, 1.0, *run.next_delta(self.inputs[0]))
