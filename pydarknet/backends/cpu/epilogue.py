"""What follows a convolution's sums: bias, activation and residual."""

from typing import Any, NamedTuple

from pydarknet.activations import RECTIFIERS, Activation, activate
from pydarknet.backends.cpu.kernel import AsMap, pixel_at
from pydarknet.backends.cpu.machine import LANES
from pydarknet.backends.cpu.vector import Vector, load_some, splat, store_some
from pydarknet.jit import Floats, is_given, scalar, scalar_out_of_line, where


class Epilogue(NamedTuple):
    """out = activation(max(x, slope·x)) + residual, where x is the sum plus the bias.

    A rectifier is just a slope, applied while the sums are in registers. Any other activation takes
    an extra pass, while they are in cache.

    With `adds_first`, out = activation(x + residual), and the residual may lack the last channels.
    If `pooled` is given, it gets the maximum of each 2×2 pixels, and `out` is only a shape.
    """

    biases: Floats
    slope: float
    activation: int
    residual: AsMap
    out: AsMap
    adds_first: bool = False
    pooled: AsMap = None

    @classmethod
    def of(cls, biases: Floats, activation: int, residual: AsMap, out: AsMap) -> "Epilogue":
        if activation in RECTIFIERS:
            return cls(biases, -float(activate(activation, -1.0)), Activation.LINEAR, residual, out)
        return cls(biases, 1.0, activation, residual, out)


@scalar
def bias_at(epilogue: Epilogue, c: int, count: int) -> Vector:
    return load_some(epilogue.biases + c, count) if is_given(epilogue.biases) else splat(0)


@scalar
def rectify(epilogue: Epilogue, x: Vector) -> Vector:
    return where(epilogue.slope * x > x, epilogue.slope * x, x)


@scalar
def larger(a: Vector, b: Vector) -> Vector:
    """NaN is the maximum."""
    return where(b == b, where(b > a, b, a), b)


@scalar
def needs_extra_pass(epilogue: Epilogue) -> bool:
    return epilogue.activation != Activation.LINEAR or is_given(epilogue.residual.data)


@scalar
def specialise(loop: Any, activation: int, arguments: Any) -> None:
    """loop(activation, *arguments), compiled separately for each common activation, with no branch."""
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
def apply_epilogue(epilogue: Epilogue, n: int, y: int, x: int, pixels: int, first: int, end: int) -> None:
    """The extra pass, over channels first..end of some pixels of one line."""
    specialise(_apply_epilogue, epilogue.activation, (epilogue, n, y, x, pixels, first, end))


@scalar
def _apply_epilogue(
    activation: int, epilogue: Epilogue, n: int, y: int, x: int, pixels: int, first: int, end: int
) -> None:
    for column in range(x, x + pixels):
        residual, out = pixel_at(epilogue.residual, n, y, column), pixel_at(epilogue.out, n, y, column)
        for c in range(first, end, LANES):
            value = load_some(out + c, end - c)
            if epilogue.adds_first:
                value += load_some(residual + c, min(end, epilogue.residual.c) - c)
            value = activate(activation, value)
            if is_given(epilogue.residual.data) and not epilogue.adds_first:
                value += load_some(residual + c, end - c)
            store_some(out + c, value, end - c)
