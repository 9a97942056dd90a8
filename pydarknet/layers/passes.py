"""What a layer works with as it records its part of a pass: shapes, parameters, tensors and deltas."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from pydarknet.backends.reference import Array, Ops
from pydarknet.backends.tape import Tape, Tensor

State = dict[str, Array]  # a layer's parameters on the device, and what is derived from them, by name


class Shape(NamedTuple):
    h: int
    w: int
    c: int

    def __str__(self) -> str:
        return f"{self.w} x {self.h} x {self.c}"


class PlanKey(NamedTuple):
    """All that a recorded pass depends on."""

    images: int
    size: Shape
    training: bool = False  # batch statistics and dropout
    backward: bool = False
    subdivisions: int = 1  # the images divide evenly among these
    capacity: int = 0  # the most truths in an image; 0 if no loss is wanted
    first_trained: int = 0  # no delta goes below this layer
    record: bool = False  # the loss also writes down its targets and weights


class Numbered(Protocol):
    index: int


class Pass:
    def __init__(
        self, key: PlanKey, shapes: Sequence[Shape], states: Sequence[State], backend: Ops, truth_width: int
    ) -> None:
        self.key, self.shapes, self.states, self.backend = key, shapes, states, backend
        self.tape = Tape()
        self.ops = self.tape.ops
        self.outputs: dict[int, Tensor] = {}
        self.deltas: dict[int, Tensor] = {}
        self.saved: dict[int, Any] = {}  # what a layer's forward leaves for its backward, or for the caller
        self.residuals: dict[int, int] = {}  # for a layer that does the next shortcut's sum, the other term
        self.followers: dict[int, Any] = {}  # for a convolution that does the next layer's work, that layer
        self.bottlenecks: dict[int, Any] = {}  # for a convolution that does the two before it too, all three

        n, size = key.images, key.size
        self.images = self.new((n, size.c, size.h, size.w))
        self.dropout_seeds = self.new((n,), np.int32)
        self.seen = self.new((n,), np.int32)  # C's `seen` when each image goes through
        self.rolling_weights = self.new((key.subdivisions,))  # of each subdivision, in the rolling statistics
        self.truth_rows, self.truth_counts = (
            self.new((n, key.capacity, truth_width)),
            self.new((n,), np.int32),
        )
        self.tape.inputs += [self.images, self.dropout_seeds, self.seen, self.rolling_weights]
        self.tape.inputs += [self.truth_rows, self.truth_counts]

    def new(self, shape: tuple[int, ...], dtype: type | None = None) -> Tensor:
        return Tensor(shape, dtype or self.backend.dtype)

    def new_map(self, shape: Shape) -> Tensor:
        return self.new((self.key.images, *shape), self.backend.map_dtype)

    def new_output(self, layer: Numbered) -> Tensor:
        return self.new_map(self.shapes[layer.index])

    def residual(self, layer: Numbered) -> Tensor | None:
        return self.outputs[self.residuals[layer.index]] if layer.index in self.residuals else None

    def wants_delta(self, index: int) -> bool:
        return index >= self.key.first_trained

    def send_delta(self, index: int, delta: Tensor) -> None:
        """Add to a layer's delta. The first is not copied, since deltas are never changed in place."""
        if not self.wants_delta(index):
            return
        if index in self.deltas:
            self.ops.combine(1.0, delta, 1.0, *self.next_delta(index))
        else:
            self.deltas[index] = delta

    def next_delta(self, index: int) -> tuple[Tensor | None, Tensor]:
        """The `residual` and `out` for an operation that adds to a layer's delta."""
        so_far, self.deltas[index] = self.deltas.get(index), self.new_map(self.shapes[index])
        return so_far, self.deltas[index]
