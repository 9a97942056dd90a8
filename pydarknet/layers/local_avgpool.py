"""[local_avgpool]: the mean of each window, without its padding, as the fork's `maxpool_layer.c`.

The window is that of [maxpool]. (Going back, C divides by size² even at the borders. Ours does not.)
"""

import numpy as np

from pydarknet.backends.tape import Tensor
from pydarknet.formats.cfg import Section
from pydarknet.layers.base import Context, Layer
from pydarknet.layers.maxpool import read_pool
from pydarknet.layers.passes import Pass, Shape
from pydarknet.layers.windows import Blur


class LocalAvgpool(Layer):
    name = "avg"

    def __init__(self, section: Section, context: Context) -> None:
        super().__init__(section, context)
        self.window = read_pool(section, self.read_strides())
        self._sum = Blur(self.window, (1.0,) * self.window.size**2)

    def shape(self, *inputs: Shape) -> Shape:
        return self._sum.shape(inputs[0])

    def details(self) -> str:
        return f"{self.window.size} x {self.window.size} / {self.window.stride_x}"

    def forward(self, run: Pass, *inputs: Tensor) -> Tensor:
        return self._divide(run, self._sum.forward(run, inputs[0]), inputs[0])

    def backward(self, run: Pass, delta: Tensor, *inputs: Tensor) -> None:
        run.send_delta(
            self.inputs[0], self._sum.backward(run, self._divide(run, delta, inputs[0]), inputs[0])
        )

    def _divide(self, run: Pass, sums: Tensor, x: Tensor) -> Tensor:
        """By the number of x's pixels in each window."""
        window, counts, out = self.window, [], run.new_output(self)
        for axis, stride in (1, window.stride_y), (2, window.stride_x):
            starts = np.arange(out.shape[axis]) * stride - window.pad_before
            counts.append(np.minimum(starts + window.size, x.shape[axis]) - np.maximum(starts, 0))
        run.ops.multiply(sums, run.backend.from_host(1 / np.outer(*counts)[None, :, :, None]), None, out)
        return out
