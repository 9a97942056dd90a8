"""What follows a convolution's sums: bias, activation and addend."""

from typing import Any, NamedTuple

from pydarknet.activations import Activation, activate
from pydarknet.backends.cpu.kernel import AsMap, pixel_at
from pydarknet.backends.cpu.machine import LANES
from pydarknet.backends.cpu.vector import Vector, is_given, load_some, splat, store_some
from pydarknet.jit import Floats, scalar, scalar_out_of_line, where

RECTIFIERS = Activation.LINEAR, Activation.LEAKY, Activation.RELU


class Finish(NamedTuple):
    """out = activation(max(x, slope·x)) + addend, where x is the sum plus the bias.

    A rectifier is just a slope, applied while the sums are in registers. Any other activation is a
    second visit, while they are in cache.
    """

    biases: Floats
    slope: float
    activation: int
    addend: AsMap
    out: AsMap

    @classmethod
    def of(cls, biases: Floats, activation: int, addend: AsMap, out: AsMap) -> "Finish":
        if activation in RECTIFIERS:
            return cls(biases, -float(activate(activation, -1.0)), Activation.LINEAR, addend, out)
        return cls(biases, 1.0, activation, addend, out)


@scalar
def bias_at(how: Finish, c: int, count: int) -> Vector:
    return load_some(how.biases + c, count) if is_given(how.biases) else splat(0)


@scalar
def rectify(how: Finish, x: Vector) -> Vector:
    return where(how.slope * x > x, how.slope * x, x)


@scalar
def has_second_visit(how: Finish) -> bool:
    return how.activation != Activation.LINEAR or is_given(how.addend.data)


@scalar
def specialise(loop: Any, activation: int, arguments: Any) -> None:
    """loop(activation, *arguments), compiled apart for each common activation, with no test inside."""
    if activation == Activation.LEAKY:
        loop(Activation.LEAKY.value, *arguments)
    elif activation == Activation.RELU:
        loop(Activation.RELU.value, *arguments)
    elif activation == Activation.LINEAR:
        loop(Activation.LINEAR.value, *arguments)
    elif activation == Activation.MISH:
        loop(Activation.MISH.value, *arguments)
    else:
        loop(activation, *arguments)


@scalar_out_of_line
def finish_line(how: Finish, n: int, y: int, x: int, pixels: int, first: int, end: int) -> None:
    """The second visit, to channels first..end of some pixels of one line."""
    specialise(_finish_line, how.activation, (how, n, y, x, pixels, first, end))


@scalar
def _finish_line(
    activation: int, how: Finish, n: int, y: int, x: int, pixels: int, first: int, end: int
) -> None:
    for column in range(x, x + pixels):
        addend, out = pixel_at(how.addend, n, y, column), pixel_at(how.out, n, y, column)
        for c in range(first, end, LANES):
            value = activate(activation, load_some(out + c, end - c))
            if is_given(how.addend.data):
                value += load_some(addend + c, end - c)
            store_some(out + c, value, end - c)
