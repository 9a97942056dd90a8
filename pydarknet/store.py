"""A network's parameters on its device, what is derived from them, and their update."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from pydarknet.backends.reference import BATCH, DECAY, MOMENTUM, RATE, STEP, Array, Ops
from pydarknet.backends.tape import Tape
from pydarknet.errors import TrainingError
from pydarknet.layers.base import Layer, State
from pydarknet.parameters import Parameters

LEARNED = ("biases", "scales", "weights")


class Store:
    """Packed and folded filters are caches: made on first use, and refilled after an update."""

    def __init__(self, parameters: Parameters, ops: Ops) -> None:
        self.parameters, self.ops = parameters, ops
        self.settings = parameters.architecture.settings
        self.layers = parameters.architecture.layers
        self.states: list[State] = [
            {name: ops.from_host(array) for name, array in parameters[layer.index].items()}
            for layer in self.layers
        ]
        self.steps = 0  # updates so far: Adam's t, which C starts afresh with each process
        self._schedule = ops.zeros(5)
        self._refill: dict[bool, Callable[[], None]] = {}  # by `training`
        self._fresh: set[bool] = set()
        self._update: Callable[[], None] | None = None
        self._uncommitted = False

    def prepare(self, training: bool) -> None:
        """Bring the caches for training, or for inference, up to date."""
        if training not in self._refill:
            tape = Tape()
            for layer, state in zip(self.layers, self.states, strict=True):
                (layer.prepare_training if training else layer.prepare_inference)(self.ops, tape.ops, state)
            self._refill[training] = self.ops.compile(tape.calls)
        if training not in self._fresh:
            self._refill[training]()
            self._fresh.add(training)

    def invalidate(self) -> None:
        """To be called after any change to the parameters."""
        self._fresh.clear()

    def begin_batch(self) -> None:
        """Drop the gradients of a batch that never reached `update`."""
        if self._uncommitted:
            self.ops.compile([("clear", (array,)) for array in self.gradients()])()
        self._uncommitted = True

    def gradients(self) -> Iterator[Array]:
        """Everything that a batch adds to, in the backend's own layout."""
        for state in self.states:
            yield from (array for name, array in state.items() if name.endswith((".gradient", ".sums")))

    def update(self, rate: float) -> None:
        if self._update is None:
            self._update = self._compile_update()
        self.steps += 1
        schedule = np.zeros(5)
        schedule[[RATE, BATCH, STEP]] = rate, self.settings.batch, self.steps
        schedule[[MOMENTUM, DECAY]] = self.settings.momentum, self.settings.decay
        self.ops.write(self._schedule, schedule)
        self.invalidate()
        self._update()
        self._uncommitted = False

    def _compile_update(self) -> Callable[[], None]:
        """As in C, layers below `stopbackward` get no gradient, but their weights still decay."""
        tape, settings = Tape(), self.settings
        for layer, state in zip(self.layers, self.states, strict=True):
            optimizer = {name: self._optimizer_arrays(layer, name) for name in LEARNED if name in state}
            layer.commit(tape.ops, state, settings.subdivisions)
            for name, arrays in optimizer.items():
                if settings.adam:
                    constants = layer.learning_rate, settings.b1, settings.b2, settings.eps
                    updates, m, v = arrays.values()
                    tape.ops.adam(self._schedule, *constants, updates, m, v, state[name])
                else:
                    tape.ops.sgd(
                        self._schedule, layer.learning_rate, name == "weights", arrays["updates"], state[name]
                    )
        return self.ops.compile(tape.calls)

    def _optimizer_arrays(self, layer: Layer, name: str) -> dict[str, Array]:
        state, kinds = self.states[layer.index], ("updates", "m", "v") if self.settings.adam else ("updates",)
        for kind in kinds:
            if f"{name}.{kind}" not in state:
                state[f"{name}.{kind}"] = self.ops.zeros(state[name].shape)
        return {kind: state[f"{name}.{kind}"] for kind in kinds}

    def _optimizer(self) -> dict[str, Array]:
        return {
            f"{layer.index}.{name}.{kind}": array
            for layer in self.layers
            for name in LEARNED
            if name in self.states[layer.index]
            for kind, array in self._optimizer_arrays(layer, name).items()
        }

    def optimizer_state(self) -> dict[str, np.ndarray]:
        """Arrays in C's layout, named like "12.weights.updates". They may change at the next update."""
        arrays = {name: self.ops.to_host(array) for name, array in self._optimizer().items()}
        return {"steps": np.array(self.steps), **arrays}

    def restore_optimizer(self, saved: Mapping[str, np.ndarray]) -> None:
        arrays = self._optimizer()
        if set(saved) != {"steps", *arrays} or any(
            saved[name].shape != arrays[name].shape for name in arrays
        ):
            raise TrainingError(
                f"the saved momentum does not fit {self.parameters.architecture.path}: "
                "its layers or adam have changed"
            )
        for name, array in arrays.items():
            self.ops.write(array, saved[name])
        self.steps = int(saved["steps"])

    def to_host(self) -> Parameters:
        """The parameters, brought up to date from the device."""
        for index, state in enumerate(self.states):
            for name, array in self.parameters[index].items():
                if state[name] is not array:
                    array[...] = self.ops.to_host(state[name])
        return self.parameters
