"""[shortcut] with `weights_type`: activation(Σ factor × input), as the fork's `shortcut_layer.c`.

Each input has one learned weight, or one for each channel. `weights_normalization` turns the weights
into factors that sum to about 1. They are kept under the name `scales`, because on the fork's GPU they
do not decay. Their gradient here is exact; the fork's leaves most of the normalization out.
"""

from typing import Any

import numpy as np

from pydarknet.backends.reference import Ops
from pydarknet.backends.tape import Tensor
from pydarknet.formats.cfg import Section
from pydarknet.jit import Floats, exp, scalar
from pydarknet.layers.base import Context
from pydarknet.layers.merge import Merge
from pydarknet.layers.passes import Pass, State
from pydarknet.layers.shortcut import reflow

PLAIN, RELU, SOFTMAX = range(3)
NORMALIZATIONS = {"none": PLAIN, "relu": RELU, "avg_relu": RELU, "softmax": SOFTMAX}
WEIGHTS_TYPES = ("none", "per_feature", "per_layer", "per_channel")
LEAST_WEIGHT, EPSILON = 0.001, 0.0001  # RELU's floor, and what is added to the sum


class WeightedShortcut(Merge):
    name = "res"

    def __init__(self, section: Section, context: Context) -> None:
        super().__init__(section, context)
        self.width = self.channels if section.choice("weights_type", WEIGHTS_TYPES) == "per_channel" else 1
        self.normalization = NORMALIZATIONS[section.choice("weights_normalization", NORMALIZATIONS, "none")]

    def parameter_shapes(self) -> dict[str, tuple[int, ...]]:
        return {"scales": (len(self.inputs), self.width)}

    def initial_parameters(self, random: np.random.Generator) -> dict[str, np.ndarray]:
        return {"scales": np.ones((len(self.inputs), self.width), np.float32)}

    def normalize(self, ops: Ops, weights: Any, factors: Any) -> None:
        """Both are (input, width)."""
        ops.each(_normalize, self.width, *self._layout, weights.reshape(-1), factors.reshape(-1))

    @property
    def _layout(self) -> tuple[int, int, int]:
        return self.normalization, len(self.inputs), self.width

    def prepare_inference(self, ops: Ops, record: Ops, state: State) -> None:
        """Training uses the same factors."""
        if "factors" not in state:
            state["factors"] = ops.zeros(state["scales"].shape)
            state |= {f"factors {i}": row[None, None, None] for i, row in enumerate(state["factors"])}
        self.normalize(record, state["scales"], state["factors"])

    def prepare_training(self, ops: Ops, record: Ops, state: State, images: float) -> None:
        self.prepare_inference(ops, record, state)
        state["factors.gradient"] = ops.zeros((len(self.inputs), self.channels))
        state |= {f"gradient {i}": row for i, row in enumerate(state["factors.gradient"])}

    def commit(self, record: Ops, state: State, subdivisions: int) -> None:
        arrays = (
            state[name].reshape(-1) for name in ("scales", "factors", "factors.gradient", "scales.updates")
        )
        record.each(_add_gradient, self.width, *self._layout, self.channels, *arrays)
        record.clear(state["factors.gradient"])

    def merge(self, run: Pass, out: Tensor, *inputs: Tensor) -> None:
        state, total = run.states[self.index], None
        for i, x in enumerate(inputs):
            before, total = total, out if i == len(inputs) - 1 else run.new_output(self)
            run.ops.multiply(reflow(run, x, out.shape), state[f"factors {i}"], before, total)

    def merge_backward(self, run: Pass, delta: Tensor, *inputs: Tensor) -> None:
        state = run.states[self.index]
        for i, (index, x) in enumerate(zip(self.inputs, inputs, strict=True)):
            products, scaled = run.new_output(self), run.new_output(self)
            run.ops.multiply(delta, reflow(run, x, delta.shape), None, products)
            run.ops.bias_gradient(products, state[f"gradient {i}"])
            run.ops.multiply(delta, state[f"factors {i}"], None, scaled)
            run.send_delta(index, reflow(run, scaled, x.shape))


@scalar
def _share(kind: int, weight: float, largest: float) -> float:
    """A weight's factor, before it is divided by the sum."""
    return exp(weight - largest) if kind == SOFTMAX else max(weight, LEAST_WEIGHT)


@scalar
def _largest(c: int, inputs: int, width: int, weights: Floats) -> int:
    """Where column c's largest weight is."""
    best = c
    for at in range(c, inputs * width, width):
        if weights[at] > weights[best]:
            best = at
    return best


@scalar
def _total(c: int, kind: int, inputs: int, width: int, weights: Floats) -> float:
    total, largest = EPSILON, weights[_largest(c, inputs, width, weights)]
    for at in range(c, inputs * width, width):
        total += _share(kind, weights[at], largest)
    return total


@scalar
def _normalize(c: int, kind: int, inputs: int, width: int, weights: Floats, factors: Floats) -> None:
    """One column."""
    largest, total = weights[_largest(c, inputs, width, weights)], _total(c, kind, inputs, width, weights)
    for at in range(c, inputs * width, width):
        factors[at] = weights[at] if kind == PLAIN else _share(kind, weights[at], largest) / total


@scalar
def _column_sum(i: int, c: int, width: int, channels: int, gradient: Floats) -> float:
    """The gradient of input i's factor in column c. It was summed for each channel."""
    total = 0.0
    for channel in range(c, channels, width):
        total += gradient[i * channels + channel]
    return total


@scalar
def _add_gradient(
    c: int, kind: int, inputs: int, width: int, channels: int,
    weights: Floats, factors: Floats, gradient: Floats, updates: Floats,
) -> None:  # fmt: skip
    """One column, from the factors' gradient g. A share's gradient is (g − Σ factor · g) / total."""
    mean, total = 0.0, _total(c, kind, inputs, width, weights)
    for i in range(inputs):
        mean += factors[i * width + c] * _column_sum(i, c, width, channels, gradient)
    for i in range(inputs):
        at, g = i * width + c, _column_sum(i, c, width, channels, gradient)
        if kind == PLAIN:
            updates[at] += g
        elif kind == SOFTMAX:
            updates[at] += factors[at] * (g - mean)
        elif weights[at] > LEAST_WEIGHT:
            updates[at] += (g - mean) / total
    if kind == SOFTMAX:  # EPSILON is in units of the largest share
        updates[_largest(c, inputs, width, weights)] -= mean * EPSILON / total
