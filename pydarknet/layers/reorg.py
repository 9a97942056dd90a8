"""[reorg]: YOLOv2's way to fold a map into a smaller and deeper one, as `reorg_layer.c`.

It is not space-to-depth. With stride s, C reads the C × H × W input as if it were C/s² × sH × sW,
takes that apart into its s² phases, and calls the result Cs² × H/s × W/s. The published weights
were trained on this order, so it stays. (C's backward pass overwrites its input's delta. Ours adds.)
"""

from collections.abc import Iterator
from itertools import product

from pydarknet.backends.tape import Tensor
from pydarknet.formats.cfg import Section
from pydarknet.layers.base import Context, Layer
from pydarknet.layers.passes import Pass, Shape


class Reorg(Layer):
    name = "reorg"

    def __init__(self, section: Section, context: Context) -> None:
        super().__init__(section, context)
        self.stride = section.integer("stride", 1, low=1, high=64)
        section.refuse(reverse=0, flatten=0, extra=0)
        if self.channels % self.stride**2:
            raise section.error(
                f"the square of stride must divide the {self.channels} input channels", "stride"
            )
        self.channels *= self.stride**2

    def shape(self, *inputs: Shape) -> Shape:
        h, w, _ = inputs[0]
        self.require_blocks(inputs[0], self.stride)
        return Shape(h // self.stride, w // self.stride, self.channels)

    def details(self) -> str:
        return f"/{self.stride}"

    def forward(self, run: Pass, *inputs: Tensor) -> Tensor:
        out = run.new_output(self)
        before, after = _in_c_layout(run, inputs[0]), _in_c_layout(run, out)
        run.ops.copy(inputs[0], before.channels_last())
        for phase, place in self._moves(before, after):
            run.ops.copy(phase, place)
        run.ops.copy(after.channels_last(), out)
        return out

    def backward(self, run: Pass, delta: Tensor, *inputs: Tensor) -> None:
        out = run.new(inputs[0].shape)
        before, after = _in_c_layout(run, out), _in_c_layout(run, delta)
        run.ops.copy(delta, after.channels_last())
        for phase, place in self._moves(before, after):
            run.ops.copy(place, phase)
        run.ops.copy(before.channels_last(), out)
        run.send_delta(self.inputs[0], out)

    def _moves(self, before: Tensor, after: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Each phase of the input, and where it goes. Both tensors are in C's layout."""
        (n, c, h, w), s = before.shape, self.stride
        spread = before.view(lambda array: array.reshape(n, c // s**2, s * h, s * w))
        stacked = after.view(lambda array: array.reshape(n, s, s, c // s**2, h, w))
        for y, x in product(range(s), repeat=2):
            yield spread[:, :, y::s, x::s], stacked[:, y, x]


class Reorg3d(Layer):
    """The fork's [reorg3d] is space-to-depth: each place within a block gets its own run of channels."""

    name = "reorg3d"

    def __init__(self, section: Section, context: Context) -> None:
        super().__init__(section, context)
        self.stride = section.integer("stride", 1, low=1, high=64)
        self.channels *= self.stride**2
        section.refuse(reverse=0)

    def shape(self, *inputs: Shape) -> Shape:
        self.require_blocks(inputs[0], self.stride)
        return Shape(inputs[0].h // self.stride, inputs[0].w // self.stride, self.channels)

    def details(self) -> str:
        return f"/{self.stride}"

    def forward(self, run: Pass, *inputs: Tensor) -> Tensor:
        out = run.new_output(self)
        for phase, place in self._moves(inputs[0], out):
            run.ops.copy(phase, place)
        return out

    def backward(self, run: Pass, delta: Tensor, *inputs: Tensor) -> None:
        out = run.new(inputs[0].shape, inputs[0].dtype)
        for phase, place in self._moves(out, delta):
            run.ops.copy(place, phase)
        run.send_delta(self.inputs[0], out)

    def _moves(self, before: Tensor, after: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        c, s = before.shape[3], self.stride
        for i, (y, x) in enumerate(product(range(s), repeat=2)):
            yield before[:, y::s, x::s], after[..., i * c : (i + 1) * c]


def _in_c_layout(run: Pass, like: Tensor) -> Tensor:
    return run.new(like.channels_first().shape)
