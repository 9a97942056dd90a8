"""One pass through the layers, at one input size, recorded on a tape."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pydarknet.backends.reference import Ops
from pydarknet.backends.tape import Tape, Tensor
from pydarknet.layers.base import IMAGE, Layer, Shape, State
from pydarknet.loss.boxes import Truths


class PlanKey(NamedTuple):
    """All that a recorded pass depends on."""

    images: int
    size: Shape
    training: bool = False  # batch statistics and dropout
    backward: bool = False
    subdivisions: int = 1  # the images divide evenly among these
    capacity: int = 0  # the most truths in an image; 0 if no loss is wanted
    first_trained: int = 0  # no delta goes below this layer


class Stage(NamedTuple):
    """One layer's part of the tape, in one direction."""

    layer: Layer
    backward: bool
    end: int  # it starts where the stage before it ends


class Pass:
    def __init__(
        self,
        key: PlanKey,
        layers: Sequence[Layer],
        shapes: Sequence[Shape],
        states: Sequence[State],
        backend: Ops,
        keep: bool,
    ) -> None:
        self.key, self.layers, self.shapes, self.states, self.backend = key, layers, shapes, states, backend
        self.tape = Tape()
        self.ops = self.tape.ops
        self.stages: list[Stage] = []
        self.outputs: dict[int, Tensor] = {}
        self.deltas: dict[int, Tensor] = {}
        self.saved: dict[int, Any] = {}  # what a layer's forward leaves for its backward, or for the caller
        self.first_trained = key.first_trained
        self._sums = {} if keep else self._find_sums()

        n, size = key.images, key.size
        self.images = self.new((n, size.c, size.h, size.w))
        self.keys = self.new((n,), np.int32)  # for dropout
        self.seen = self.new((n,), np.int32)  # C's `seen` when each image goes through, for [region]
        self.rolling_weights = self.new(
            (key.subdivisions,)
        )  # each subdivision's weight in the rolling statistics
        self.truths = Truths(self.new((n * key.capacity * 5,)), self.new((n,), np.int32), key.capacity)
        self.tape.inputs += [self.images, self.keys, self.seen, self.rolling_weights]
        self.tape.inputs += [self.truths.rows, self.truths.counts]

    def record(self) -> None:
        self.outputs[IMAGE] = self.new((self.key.images, *self.key.size), self.backend.map_dtype)
        self.ops.copy(self.images.channels_last(), self.outputs[IMAGE])
        already_summed = {layer.index for layer in self._sums.values()}
        for layer in self.layers:
            if layer.index in already_summed:
                self.outputs[layer.index] = self.outputs[layer.index - 1]
            else:
                self.outputs[layer.index] = layer.forward(self, *self.inputs(layer))
            self.stages.append(Stage(layer, False, len(self.tape.calls)))
        if self.key.backward:
            for layer in reversed(self.layers[self.first_trained :]):
                if layer.index in self.deltas:
                    layer.backward(self, self.deltas[layer.index], *self.inputs(layer))
                    self.stages.append(Stage(layer, True, len(self.tape.calls)))

    def inputs(self, layer: Layer) -> list[Tensor]:
        return [self.outputs[index] for index in layer.inputs]

    def _find_sums(self) -> Mapping[int, Layer]:
        """Layers that can do a following layer's sum as they write, since nothing else reads them."""
        readers = Counter(index for layer in self.layers for index in layer.inputs)
        sums = {}
        for layer in self.layers:
            if layer.is_plain_sum:
                before, source = layer.inputs
                while self.layers[before].in_place and not self.key.training and readers[before] == 1:
                    before -= 1  # outside training, dropout does nothing
                alike = self.shapes[before] == self.shapes[source]
                if alike and self.layers[before].takes_residual and readers[before] == 1:
                    sums[before] = layer
        return sums

    # For the layers

    def new(self, shape: tuple[int, ...], dtype: type | None = None) -> Tensor:
        return Tensor(shape, dtype or self.backend.dtype)

    def new_output(self, layer: Layer) -> Tensor:
        return self.new((self.key.images, *self.shapes[layer.index]), self.backend.map_dtype)

    def residual(self, layer: Layer) -> Tensor | None:
        return self.outputs[self._sums[layer.index].inputs[1]] if layer.index in self._sums else None

    def wants_delta(self, index: int) -> bool:
        return index >= self.first_trained

    def send_delta(self, index: int, delta: Tensor) -> None:
        """Add to a layer's delta. The first to arrive is not copied: no delta is ever changed."""
        if not self.wants_delta(index):
            return
        if index in self.deltas:
            self.ops.combine(1.0, delta, 1.0, *self.next_delta(index))
        else:
            self.deltas[index] = delta

    def next_delta(self, index: int) -> tuple[Tensor | None, Tensor]:
        """The `residual` and `out` for an operation that adds to a layer's delta."""
        so_far, self.deltas[index] = self.deltas.get(index), self.new_output(self.layers[index])
        return so_far, self.deltas[index]
