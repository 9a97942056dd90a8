"""[shortcut]: activation(alpha·input + beta·source), as `shortcut_layer.c`.

The output has the input's shape. Where the source's differs, only the channels that both have are
summed, and the larger map is sampled at the whole ratio of the widths. Elsewhere the input passes
through, without alpha. (C's backward pass applies alpha there all the same. Ours does not.)
"""

from pydarknet.activations import Activation
from pydarknet.backends.tape import Tensor
from pydarknet.formats.cfg import Section
from pydarknet.layers.base import Context, Layer, Shape
from pydarknet.layers.passes import Pass


class Shortcut(Layer):
    name = "res"

    def __init__(self, section: Section, context: Context) -> None:
        super().__init__(section, context)
        self.inputs += self.read_sources("from")
        if len(self.inputs) != 2:
            raise section.error("from must name one layer", "from")
        self.activation = self.read_activation("linear")
        self.alpha = section.number("alpha", 1.0)
        self.beta = section.number("beta", 1.0)

    def shape(self, *inputs: Shape) -> Shape:
        x, source = inputs
        if (x.w // source.w, source.w // x.w) != (x.h // source.h, source.h // x.h):
            raise self.section.error(
                f"cannot add layer {self.inputs[1]} ({source}) to {x}: widths and heights differ in ratio",
                "from",
            )
        return x

    def details(self) -> str:
        return str(self.inputs[1])

    @property
    def is_plain_sum(self) -> bool:
        return self.activation == Activation.LINEAR and self.alpha == self.beta == 1

    def forward(self, run: Pass, *inputs: Tensor) -> Tensor:
        x, source = inputs
        total = run.saved[self.index] = run.new_output(self)
        if x.shape != source.shape:
            run.ops.copy(x, total)
        run.ops.combine(self.alpha, _shared(x, source), self.beta, _shared(source, x), _shared(total, source))
        if self.activation == Activation.LINEAR:
            return total
        out = run.new_output(self)
        run.ops.activate(self.activation, total, None, None, out)
        return out

    def backward(self, run: Pass, delta: Tensor, *inputs: Tensor) -> None:
        x, source = inputs
        if self.activation != Activation.LINEAR:
            run.deltas[self.index] = run.new_output(self)
            run.ops.activate_backward(self.activation, run.saved[self.index], delta, run.deltas[self.index])
            delta = run.deltas[self.index]

        to_input = to_source = delta
        if self.alpha != 1:
            to_input = run.new(x.shape)
            run.ops.copy(delta, to_input)
            run.ops.combine(self.alpha, _shared(delta, source), 0.0, None, _shared(to_input, source))
        if self.beta != 1 or x.shape != source.shape:
            to_source = run.new(source.shape)
            run.ops.clear(to_source)
            run.ops.combine(self.beta, _shared(delta, source), 0.0, None, _shared(to_source, x))
        run.send_delta(self.inputs[0], to_input)
        run.send_delta(self.inputs[1], to_source)


def _shared(x: Tensor, other: Tensor) -> Tensor:
    """The part of x that meets a part of the other."""
    step = max(x.shape[2] // other.shape[2], 1)
    _, h, w, c = map(min, x.shape, other.shape)
    return x[:, : h * step : step, : w * step : step, :c]
