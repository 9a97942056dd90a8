"""[local]: a convolution in which every output pixel has filters of its own, as `local_layer.c`.

Each pixel's window is copied out, and the windows are laid side by side. The layer is then a 1×1
convolution of one pixel, with a group for each window. (C starts the filters of all pixels but the
first at 0. Here all are drawn.)
"""

import math

import numpy as np

from pydarknet.activations import Activation
from pydarknet.backends.geometry import Convolution, Window
from pydarknet.backends.reference import Ops
from pydarknet.backends.tape import Tensor
from pydarknet.formats.cfg import Section
from pydarknet.layers.base import Context, Layer
from pydarknet.layers.passes import Pass, Shape, State
from pydarknet.layers.windows import padded_zeros, taps


class Local(Layer):
    name = "local"
    fixes_size = True

    def __init__(self, section: Section, context: Context) -> None:
        super().__init__(section, context)
        self.channels = section.integer("filters", 1, low=1)
        size, stride = section.integer("size", 1, low=1), section.integer("stride", 1, low=1)
        pad = section.integer("pad", 0, low=0)
        if pad and size != 2 * pad + 1:  # otherwise C's output has the wrong size
            raise section.error("here pad counts pixels; use pad=0, or size = 2 x pad + 1", "pad")
        self.window = Window(size, stride, stride, 2 * pad)
        self.activation = self.read_activation("logistic")

    def shape(self, *inputs: Shape) -> Shape:
        return Shape(*self.window.output_size(inputs[0].h, inputs[0].w), self.channels)

    @property
    def conv(self) -> Convolution:
        h, w, filters = self.shape(self.input_shape)
        depth = self.input_shape.c * self.window.size**2
        return Convolution(Window(1, 1, 1, 0), h * w * depth, h * w * filters, groups=h * w)

    def details(self) -> str:
        return f"{self.channels}  {self.window.size} x {self.window.size} / {self.window.stride_x}"

    def flops(self, output: Shape) -> int:
        return 2 * math.prod(self.conv.weight_shape)

    def parameter_shapes(self) -> dict[str, tuple[int, ...]]:
        """Biases are by filter and then pixel, and weights by pixel and then filter."""
        return {"biases": (self.channels, self.conv.groups), "weights": self.conv.weight_shape}

    def initial_parameters(self, random: np.random.Generator) -> dict[str, np.ndarray]:
        shapes = self.parameter_shapes()
        weights = (2 * random.random(shapes["weights"], np.float32) - 1) * math.sqrt(2 / shapes["weights"][1])
        return {"biases": np.zeros(shapes["biases"], np.float32), "weights": weights}

    def prepare_inference(self, ops: Ops, record: Ops, state: State) -> None:
        """Training uses the same filters and biases."""
        if "filters" not in state:
            state["filters"], state["by_pixel"] = (
                ops.new_filters(self.conv, False),
                ops.zeros(self.conv.filters),
            )
        record.pack_filters(self.conv, False, state["weights"], None, state["filters"])
        record.copy(state["biases"].T[None, None], state["by_pixel"].reshape(1, 1, -1, self.channels))

    def prepare_training(self, ops: Ops, record: Ops, state: State, images: float) -> None:
        self.prepare_inference(ops, record, state)
        state["backward_filters"] = ops.new_filters(self.conv, True)
        record.pack_filters(self.conv, True, state["weights"], None, state["backward_filters"])
        state["weights.gradient"] = ops.new_gradient(self.conv, round(images))
        state["by_pixel.gradient"], state["biases.gradient"] = (
            ops.zeros(self.conv.filters) for _ in range(2)
        )

    def commit(self, record: Ops, state: State, subdivisions: int) -> None:
        record.collect_gradient(self.conv, state["weights.gradient"], state["weights.updates"])
        by_pixel = state["by_pixel.gradient"].reshape(1, 1, -1, self.channels)
        by_filter = state["biases.gradient"].reshape(1, 1, self.channels, -1)
        record.copy(by_pixel.transpose(0, 1, 3, 2), by_filter)
        record.combine(1.0, by_filter[0, 0], 1.0, state["biases.updates"], state["biases.updates"])
        record.clear(by_pixel)

    def forward(self, run: Pass, *inputs: Tensor) -> Tensor:
        state, (padded, inside) = run.states[self.index], padded_zeros(run, self.window, inputs[0])
        run.ops.copy(inputs[0], inside)
        windows = self._new_windows(run)
        for i, tap in enumerate(taps(self.window, padded)):
            run.ops.copy(tap, windows[..., i])
        raw, out = run.new_output(self), run.new_output(self)
        filters, biases = state["filters"], state["by_pixel"]
        run.ops.conv_forward(self.conv, _row(windows), filters, biases, Activation.LINEAR, None, _row(raw))
        run.ops.activate(self.activation, raw, None, None, out)
        run.saved[self.index] = windows, raw
        return out

    def backward(self, run: Pass, delta: Tensor, *inputs: Tensor) -> None:
        state, (windows, raw) = run.states[self.index], run.saved[self.index]
        raw_delta = run.deltas[self.index] = run.new_output(self)
        run.ops.activate_backward(self.activation, raw, delta, raw_delta)
        run.ops.bias_gradient(_row(raw_delta), state["by_pixel.gradient"])
        run.ops.conv_gradient(self.conv, _row(windows), _row(raw_delta), state["weights.gradient"])
        if not run.wants_delta(self.inputs[0]):
            return

        deltas, (padded, inside) = self._new_windows(run), padded_zeros(run, self.window, inputs[0])
        run.ops.conv_backward(self.conv, _row(raw_delta), state["backward_filters"], None, _row(deltas))
        for i, tap in enumerate(taps(self.window, padded)):
            dense = run.new(tap.shape, tap.dtype)
            run.ops.copy(deltas[..., i], dense)
            run.ops.combine(1.0, dense, 1.0, tap, tap)
        run.ops.combine(1.0, inside, 1.0, *run.next_delta(self.inputs[0]))

    def _new_windows(self, run: Pass) -> Tensor:
        """(N, H, W, C, tap): for each output pixel, its window in the order of its weights."""
        h, w, _ = run.shapes[self.index]
        return run.new((run.key.images, h, w, self.input_shape.c, self.window.size**2), run.backend.map_dtype)


def _row(x: Tensor) -> Tensor:
    return x.view(lambda array: array.reshape(len(array), 1, 1, -1))
