"""[shortcut]: activation(alpha·input + beta·source), as `shortcut_layer.c`.

The output has the input's shape. Where the source's differs, only the channels that both have are
summed, and the larger map is sampled at the whole ratio of the widths. Elsewhere the input passes
through, without alpha. (C's backward pass applies alpha there all the same. Ours does not.)

The fork adds any number of sources, and has no alpha or beta. It pairs values by their flat index
in C's layout, which comes to the same unless the maps differ in width or height.
"""

import math
from typing import Any

from pydarknet.activations import Activation
from pydarknet.backends.tape import Tensor
from pydarknet.formats.cfg import Section
from pydarknet.layers.base import Context
from pydarknet.layers.merge import Merge
from pydarknet.layers.passes import Pass, Shape


class Shortcut(Merge):
    name = "res"

    def __init__(self, section: Section, context: Context) -> None:
        super().__init__(section, context)
        self.flat = context.dialect.flat_shortcut
        self.alpha = 1.0 if self.flat else section.number("alpha", 1.0)
        self.beta = 1.0 if self.flat else section.number("beta", 1.0)
        if len(self.inputs) != 2 and not self.flat:
            raise section.error("from must name one layer; only -dialect alexeyab adds several", "from")
        section.ignore("weights_normalization")

    def shape(self, *inputs: Shape) -> Shape:
        x, source, *_ = inputs
        if not self.flat and (x.w // source.w, source.w // x.w) != (x.h // source.h, source.h // x.h):
            raise self.section.error(
                f"cannot add layer {self.inputs[1]} ({source}) to {x}: widths and heights differ in ratio",
                "from",
            )
        return x

    @property
    def is_plain_sum(self) -> bool:
        return len(self.inputs) == 2 and self.activation == Activation.LINEAR and self.alpha == self.beta == 1

    def can_follow(self, activation: int, *inputs: Shape) -> bool:
        """As in a ResNet, where the activation comes after the sum."""
        x, source, *others = inputs
        covers = x[:2] == source[:2] or (not self.flat and source.w > x.w and source.h > x.h)
        is_sum = self.alpha == self.beta == 1 and covers and not others
        return is_sum and activation == Activation.LINEAR != self.activation

    def follow(self, run: Pass, activation: int, *convolution: Any) -> Tensor:
        conv, x, filters, biases = convolution
        out = run.new_output(self)
        source = _shared(run.outputs[self.inputs[1]], out)
        run.ops.conv_shortcut(conv, x, filters, biases, self.activation, source, out)
        return out

    def merge(self, run: Pass, out: Tensor, *inputs: Tensor) -> None:
        x, *sources = inputs
        for source in sources:
            if self._by_index(x, source):
                source = reflow(run, source, x.shape)
            if x.shape != source.shape and x is not out:
                run.ops.copy(x, out)
            run.ops.combine(
                self.alpha, _shared(x, source), self.beta, _shared(source, x), _shared(out, source)
            )
            x = out

    def merge_backward(self, run: Pass, delta: Tensor, *inputs: Tensor) -> None:
        x, *sources = inputs
        to_input = delta
        if self.alpha != 1:
            to_input = run.new(x.shape)
            run.ops.copy(delta, to_input)
            run.ops.combine(self.alpha, _shared(delta, sources[0]), 0.0, None, _shared(to_input, sources[0]))
        run.send_delta(self.inputs[0], to_input)

        for index, source in zip(self.inputs[1:], sources, strict=True):
            to_source = delta
            if self._by_index(x, source):
                to_source = reflow(run, delta, source.shape)
            elif self.beta != 1 or x.shape != source.shape:
                to_source = run.new(source.shape)
                run.ops.clear(to_source)
                run.ops.combine(self.beta, _shared(delta, source), 0.0, None, _shared(to_source, x))
            run.send_delta(index, to_source)

    def _by_index(self, x: Tensor, source: Tensor) -> bool:
        return self.flat and x.shape[1:3] != source.shape[1:3]


def _shared(x: Tensor, other: Tensor) -> Tensor:
    """The part of x that is summed with the other map: the shared channels, at the smaller size."""
    step = max(x.shape[2] // other.shape[2], 1)
    _, h, w, c = map(min, x.shape, other.shape)
    return x[:, : h * step : step, : w * step : step, :c]


def reflow(run: Pass, x: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Each image's values in C's order, cut short or padded with zeros to fill another shape."""
    if x.shape == shape:
        return x
    rows = run.new((shape[0], 1, 1, max(math.prod(x.shape[1:]), math.prod(shape[1:]))))

    def start_as(n: int, h: int, w: int, c: int) -> Tensor:
        return rows.view(lambda array: array[..., : c * h * w].reshape(n, c, h, w)).channels_last()

    out = run.new(shape)
    run.ops.clear(rows)
    run.ops.copy(x, start_as(*x.shape))
    run.ops.copy(start_as(*shape), out)
    return out
