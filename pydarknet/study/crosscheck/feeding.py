"""A network in which each layer reads the other side's tensors, so that no error is inherited.

It runs the same layers and kernels as any other network. Only the wiring differs.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from pydarknet.backends.tape import Tape, Tensor
from pydarknet.layers.base import IMAGE, Layer
from pydarknet.layers.passes import PlanKey, Shape, State
from pydarknet.loss.stats import Stats
from pydarknet.network.device_parameters import DeviceParameters
from pydarknet.network.network import Network
from pydarknet.network.plan import LEAST_CAPACITY, Plan, Planner
from pydarknet.network.recording import NetworkPass

Arrays = Mapping[int, np.ndarray]  # by layer, in C's order, flat or not


class FedPass(NetworkPass):
    def record(self, fuse: bool) -> None:
        self.fed_outputs = {layer.index: self.new_output(layer) for layer in self.layers}
        self.fed_deltas = {layer.index: self.new_output(layer) for layer in self.layers if self.key.backward}
        self.tape.inputs += [*self.fed_outputs.values(), *self.fed_deltas.values()]
        self.sent: dict[int, dict[int, Tensor]] = {}  # by layer, then by source

        for layer in self.layers:
            self.outputs[layer.index] = layer.forward(self, *self.inputs(layer))
        for layer in self.layers[self.key.first_trained :] if self.key.backward else ():
            self.deltas = self.sent[layer.index] = {}
            layer.backward(self, self.fed_deltas[layer.index], *self.inputs(layer))

    def inputs(self, layer: Layer) -> list[Tensor]:
        return [self.fed_outputs.get(index, self.outputs[IMAGE]) for index in layer.inputs]


class FedPlanner(Planner):
    outputs: Arrays
    deltas: Arrays

    def plan(self, key: PlanKey) -> Plan:
        plan = super().plan(key)
        assert isinstance(plan.recorded, FedPass)
        for tensors, arrays in (
            (plan.recorded.fed_outputs, self.outputs),
            (plan.recorded.fed_deltas, self.deltas),
        ):
            for index, array in arrays.items():
                n, h, w, c = tensors[index].shape
                plan.write(tensors[index], array.reshape(n, c, h, w).transpose(0, 2, 3, 1))
        return plan

    def _record(self, key: PlanKey, states: Sequence[State]) -> NetworkPass:
        recorded = FedPass(key, self.architecture, states, self.ops)
        recorded.record(fuse=False)
        return recorded


class FedNetwork(Network):
    """After any of the `feed` methods, `layers[i].output` is computed from the inputs given."""

    planner: FedPlanner

    def __init__(self, parameters: DeviceParameters) -> None:
        super().__init__(parameters.parameters.architecture, parameters, keep=True)
        self.planner = FedPlanner(self.architecture, self.ops, parameters.states, True)

    def feed(self, images: np.ndarray, outputs: Arrays) -> None:
        self.planner.outputs, self.planner.deltas = outputs, {}
        self.forward(images)

    def feed_loss(
        self, images: np.ndarray, truths: Sequence[np.ndarray], outputs: Arrays
    ) -> dict[int, tuple[np.ndarray, Stats]]:
        """A subdivision's forward pass. Returns each head's delta and statistics."""
        self.planner.outputs, self.planner.deltas = outputs, {}
        losses = zip(self.heads, self.loss(images, truths), strict=True)
        return {head.index: (loss.delta, loss.stats) for head, loss in losses}

    def feed_backward(
        self, images: np.ndarray, truths: Sequence[np.ndarray], deltas: Arrays, position: int
    ) -> dict[int, dict[int, np.ndarray]]:
        """After `feed_loss`, add to the gradients. Returns what each layer sent to each of its sources."""
        self.planner.deltas = deltas
        n, c, h, w = images.shape
        first_trained = self.architecture.first_trained(self.iteration)
        key = PlanKey(n, Shape(h, w, c), True, True, 1, LEAST_CAPACITY, first_trained)
        plan = self._run(key, images, truths, position)
        assert isinstance(plan.recorded, FedPass)
        return {
            index: {
                source: plan.read(delta.channels_first()) for source, delta in sent.items() if source != index
            }
            for index, sent in plan.recorded.sent.items()
        }

    def collect_gradients(self) -> dict[str, np.ndarray]:
        """The batch's gradients, named as in `optimizer_state`. Its statistics are folded in too."""
        self.restore_optimizer({name: np.zeros_like(array) for name, array in self.optimizer_state().items()})
        tape = Tape()
        for layer, state in zip(self.architecture.layers, self.device_parameters.states, strict=True):
            layer.commit(tape.ops, state, self.settings.subdivisions)
        self.ops.compile(tape.calls)()
        return {name: array.copy() for name, array in self.optimizer_state().items()}

    def set_parameters(self, values: Mapping[tuple[int, str], np.ndarray]) -> None:
        for (index, name), array in values.items():
            out = self.device_parameters.states[index][name]
            self.ops.write(out, array.reshape(out.shape))
        self.device_parameters.invalidate()
