"""Darknet's activations and their derivatives (`activations.h`).

One source serves arrays, SIMD vectors and GPU threads, so a choice by value is written `where`.
C takes a derivative from the output y. These take it from the input x, which gives the same value.

To add one, put its name in `Activation`, its value in `_activate_others` and its derivative in
`_derivative_of_others`. A cfg can then name it, on every backend and in `export`.
"""

import math
from enum import IntEnum
from typing import Any

from pydarknet.jit import exp, floor, scalar, scalar_out_of_line, where

Activation = IntEnum(
    "Activation",
    "LINEAR LEAKY RELU LOGISTIC SWISH MISH RELU6 HARD_MISH GELU "
    "LOGGY TANH RELIE RAMP ELU SELU PLSE LHTAN HARDTAN STAIR",
)

RECTIFIERS = Activation.LINEAR, Activation.LEAKY, Activation.RELU  # max(x, slope·x)

SELU_SCALE, SELU_ALPHA = 1.0507, 1.6732
GELU_LINEAR, GELU_CUBIC = 2 * 0.797885, 2 * 0.035677  # the usual tanh fit, as (1 + tanh u) / 2 = σ(2u)


@scalar
def logistic(x: Any) -> Any:
    return 1 / (1 + exp(-x))


@scalar
def activate(kind: int, x: Any) -> Any:
    """The three commonest kinds are compiled into the caller's loop. NaN passes through all."""
    if kind == Activation.LEAKY:
        return where(x > 0, x, 0.1 * x)
    if kind == Activation.RELU:
        return where(x < 0, 0.0, x)
    if kind == Activation.LINEAR:
        return x
    return _activate_others(kind, x)


@scalar
def activate_backward(kind: int, x: Any, delta: Any) -> Any:
    """delta × the derivative at x."""
    if kind == Activation.LEAKY:
        return where(x > 0, delta, 0.1 * delta)
    if kind == Activation.RELU:
        return where(x > 0, delta, 0.0)
    if kind == Activation.LINEAR:
        return delta
    return delta * _derivative_of_others(kind, x)


@scalar
def _tanh_of_softplus(x: Any) -> Any:
    """tanh(ln(1 + eˣ)) = n / (n + 2), where n = eˣ(eˣ + 2). Past 20 it rounds to 1."""
    e = exp(where(x > 20, 20.0, x))
    n = e * (e + 2)
    return n / (n + 2)


@scalar_out_of_line
def _activate_others(kind: int, x: Any) -> Any:
    if kind == Activation.MISH:
        return x * _tanh_of_softplus(x)
    if kind == Activation.SWISH:
        return x * logistic(x)
    if kind == Activation.LOGISTIC:
        return logistic(x)
    if kind == Activation.RELU6:
        return where(x < 0, 0.0, where(x > 6, 6.0, x))
    if kind == Activation.HARD_MISH:
        return where(x < -2, 0.0, where(x > 0, x, x * (0.5 * x + 1)))
    if kind == Activation.GELU:
        return x * logistic(x * (GELU_LINEAR + GELU_CUBIC * x * x))
    if kind == Activation.LOGGY:
        return 2 * logistic(x) - 1
    if kind == Activation.TANH:
        return 2 * logistic(2 * x) - 1
    if kind == Activation.RELIE:
        return where(x > 0, x, 0.01 * x)
    if kind == Activation.RAMP:
        return where(x > 0, 1.1 * x, 0.1 * x)
    if kind == Activation.ELU:
        return where(x < 0, exp(x) - 1, x)
    if kind == Activation.SELU:
        return SELU_SCALE * where(x < 0, SELU_ALPHA * (exp(x) - 1), x)
    if kind == Activation.PLSE:
        return where(x < -4, 0.01 * (x + 4), where(x > 4, 0.01 * (x - 4) + 1, 0.125 * x + 0.5))
    if kind == Activation.LHTAN:
        return where(x < 0, 0.001 * x, where(x > 1, 0.001 * (x - 1) + 1, x))
    if kind == Activation.HARDTAN:
        return where(x < -1, -1.0, where(x > 1, 1.0, x))
    if kind == Activation.STAIR:  # flat from each even number, rising from each odd one
        step = floor(0.5 * x)
        return where(x - 2 * step < 1, step, x - step - 1)
    return x * math.nan  # a kind that has no formula here; `has_formulas` finds it


@scalar_out_of_line
def _derivative_of_others(kind: int, x: Any) -> Any:
    if kind == Activation.MISH:
        t = _tanh_of_softplus(x)
        return t + x * (1 - t * t) * logistic(x)
    if kind == Activation.SWISH:
        s = logistic(x)
        return s * (1 + x * (1 - s))
    if kind == Activation.HARD_MISH:
        return where(x > 0, 1.0, where(x > -2, x + 1, 0.0))
    if kind == Activation.GELU:  # the fork puts y into this formula, which is for x
        s = logistic(x * (GELU_LINEAR + GELU_CUBIC * x * x))
        return s * (1 + x * (1 - s) * (GELU_LINEAR + 3 * GELU_CUBIC * x * x))
    y = _activate_others(kind, x)
    if kind == Activation.LOGISTIC:
        return y * (1 - y)
    if kind == Activation.RELU6:
        return where(x > 0, where(x < 6, 1.0, 0.0), 0.0)
    if kind == Activation.LOGGY:
        return 0.5 * (1 - y * y)
    if kind == Activation.TANH:
        return 1 - y * y
    if kind == Activation.RELIE:
        return where(x > 0, 1.0, 0.01)
    if kind == Activation.RAMP:
        return where(x > 0, 1.1, 0.1)
    if kind == Activation.ELU:
        return where(x < 0, y + 1, 1.0)
    if kind == Activation.SELU:
        return where(x < 0, y + SELU_SCALE * SELU_ALPHA, SELU_SCALE)
    if kind == Activation.PLSE:
        return where(x * x > 16, 0.01, 0.125)
    if kind == Activation.LHTAN:
        return where(x > 0, where(x < 1, 1.0, 0.001), 0.001)
    if kind == Activation.HARDTAN:
        return where(x * x < 1, 1.0, 0.0)
    if kind == Activation.STAIR:
        return where(y > floor(y), 1.0, 0.0)
    return x * math.nan


def has_formulas(kind: int) -> bool:
    """Whether a kind has both its value and its derivative above."""
    return not math.isnan(activate(kind, 1.0) + activate_backward(kind, 1.0, 1.0))
