"""One pass through all the layers, at one input size, recorded on a tape."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from pydarknet.backends.reference import Ops
from pydarknet.backends.tape import Tensor
from pydarknet.layers.base import IMAGE, Layer
from pydarknet.layers.convolutional import Convolutional
from pydarknet.layers.dropout import Dropout
from pydarknet.layers.head import Head
from pydarknet.layers.passes import Pass, PlanKey, State
from pydarknet.network.architecture import Architecture


class Stage(NamedTuple):
    """One layer's part of the tape, in one direction."""

    layer: Layer
    backward: bool
    end: int  # it starts where the stage before it ends


class NetworkPass(Pass):
    def __init__(
        self, key: PlanKey, architecture: Architecture, states: Sequence[State], backend: Ops
    ) -> None:
        width = max((head.truth_width for head in architecture.heads), default=0)
        super().__init__(key, architecture.shapes(key.size.w, key.size.h), states, backend, width)
        self.layers = architecture.layers
        self._readers = Counter(index for layer in self.layers for index in layer.inputs)
        self.stages: list[Stage] = []
        self.statistics: dict[int, Tensor] = {}  # by layer, batch norm's terms in a pass that measures them
        self.outputs[IMAGE] = self.new((key.images, *key.size), backend.map_dtype)
        self.ops.copy(self.images.channels_last(), self.outputs[IMAGE])

    @property
    def measures(self) -> bool:
        """A training pass without truths measures batch norm's statistics, and skips dropout and heads."""
        return self.key.training and not self.key.capacity

    def record(self, fuse: bool) -> None:
        fused = self._fuse_shortcuts() | self._fuse_followers() | self._fuse_bottlenecks() if fuse else set()
        for layer in self.layers:
            start = len(self.tape.calls)
            if layer.index in fused or (self.measures and isinstance(layer, Dropout | Head)):
                self.outputs[layer.index] = self.outputs[layer.index - 1]
            else:
                self.outputs[layer.index] = layer.forward(self, *self.inputs(layer))
            self.stages.append(Stage(layer, False, len(self.tape.calls)))
            for name, arguments in self.tape.calls[start:]:
                if self.measures and name == "batch_norm_terms":
                    self.statistics[layer.index] = arguments[-1]
        if self.key.backward:
            for layer in reversed(self.layers[self.key.first_trained :]):
                if layer.index in self.deltas:
                    layer.backward(self, self.deltas[layer.index], *self.inputs(layer))
                    self.stages.append(Stage(layer, True, len(self.tape.calls)))

    def inputs(self, layer: Layer) -> list[Tensor]:
        return [self.outputs[index] for index in layer.inputs]

    def _fuse_shortcuts(self) -> set[int]:
        """A layer that only a shortcut reads adds the residual as it writes. Returns those shortcuts."""
        readers, fused = self._readers, set()
        for layer in self.layers:
            if layer.is_plain_sum:
                before, source = layer.inputs
                while self.layers[before].in_place and not self.key.training and readers[before] == 1:
                    before -= 1  # outside training, dropout does nothing
                alike = self.shapes[before] == self.shapes[source]
                if alike and self.layers[before].takes_residual and readers[before] == 1:
                    self.residuals[before] = source
                    fused.add(layer.index)
        return fused

    def _fuse_followers(self) -> set[int]:
        """In inference, a convolution may do the work of its only reader. Returns those readers."""
        for conv, layer in pairwise([] if self.key.training else self.layers):
            if (
                not isinstance(conv, Convolutional)
                or conv.blur
                or not self.backend.fuses_next_layer(conv.conv)
            ):
                continue
            is_only_reader = layer.inputs[0] == conv.index and self._readers[conv.index] == 1
            if is_only_reader and layer.can_follow(conv.activation, *(self.shapes[i] for i in layer.inputs)):
                self.followers[conv.index] = layer
        return {layer.index for layer in self.followers.values()}

    def _fuse_bottlenecks(self) -> set[int]:
        """In inference, the last convolution of a mobile block may do all three. Returns the first two."""
        fused: set[int] = set()
        for end in range(3, 0 if self.key.training else len(self.layers) + 1):
            block = [at for at in self.layers[end - 3 : end] if isinstance(at, Convolutional) and not at.blur]
            if (
                len(block) == 3
                and self._readers[end - 3] == self._readers[end - 2] == 1
                and end - 3 not in self.bottlenecks
                and end - 1 not in self.followers
                and self.backend.fuses_bottleneck([at.conv for at in block], [at.activation for at in block])
            ):
                self.bottlenecks[end - 1] = block
                fused |= {end - 3, end - 2}
        return fused
