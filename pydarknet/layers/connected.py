"""[connected]: activation(batch_norm(weights · x) + biases), as `connected_layer.c`.

It is a 1×1 convolution of one pixel, whose channels are the input's values in C's order. So its
weights fit one size of input only.
"""

import math

import numpy as np

from pydarknet.backends.geometry import Convolution, Window
from pydarknet.backends.tape import Tensor
from pydarknet.formats.cfg import Section
from pydarknet.layers.base import Context
from pydarknet.layers.filters import Filters
from pydarknet.layers.passes import Pass, Shape


class Connected(Filters):
    name = "connected"
    fixes_size = uniform_init = True

    def __init__(self, section: Section, context: Context) -> None:
        super().__init__(section, context)
        self.channels = section.integer("output", 1, low=1)

    @property
    def conv(self) -> Convolution:  # type: ignore[override]
        return Convolution(Window(1, 1, 1, 0), math.prod(self.input_shape), self.channels)

    def shape(self, *inputs: Shape) -> Shape:
        return Shape(1, 1, self.channels)

    def details(self) -> str:
        return f"{self.conv.channels} -> {self.channels}"

    def parameter_shapes(self) -> dict[str, tuple[int, ...]]:
        """Unlike a convolution's, its batch norm follows the weights in a file."""
        shapes = super().parameter_shapes()
        return {"biases": shapes["biases"], "weights": shapes["weights"]} | shapes

    def from_file(
        self, values: dict[str, np.ndarray], version: tuple[int, int, int]
    ) -> dict[str, np.ndarray]:
        """The oldest files have a learning rate and a momentum for a version, and weights by input."""
        if max(version[:2]) <= 1000:
            return values
        weights = values["weights"].reshape(-1, self.channels).T
        return values | {"weights": np.ascontiguousarray(weights).reshape(self.conv.weight_shape)}

    def forward(self, run: Pass, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        if x.shape[1:3] != (1, 1):
            x = run.new((run.key.images, 1, 1, self.conv.channels), x.dtype)
            run.ops.copy(inputs[0], self._as_map(x))
        return self.convolve(run, x)

    def input_delta(self, run: Pass, raw_delta: Tensor, filters: Tensor) -> None:
        if self.input_shape[:2] == (1, 1):
            return super().input_delta(run, raw_delta, filters)
        row = run.new((run.key.images, 1, 1, self.conv.channels), raw_delta.dtype)
        out = run.new((run.key.images, *self.input_shape), row.dtype)
        run.ops.conv_backward(self.conv, raw_delta, filters, None, row)
        run.ops.copy(self._as_map(row), out)
        return run.send_delta(self.inputs[0], out)

    def _as_map(self, row: Tensor) -> Tensor:
        h, w, c = self.input_shape
        return row.view(lambda array: array.reshape(-1, c, h, w)).channels_last()
