"""A network's parameters on its device, what is derived from them, and their update."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from pydarknet.backends.reference import BATCH, DECAY, MOMENTUM, RATE, STEP, Array, Call, Ops
from pydarknet.backends.tape import Tape
from pydarknet.errors import TrainingError
from pydarknet.layers.base import Layer
from pydarknet.layers.passes import State
from pydarknet.network.parameters import Parameters

EMA_MARGIN = 1000  # iterations
LEARNED = ("biases", "scales", "weights")
COMMITTED = (
    ".updates",
    "rolling_mean",
    "rolling_variance",
)  # how the names of what `Layer.commit` writes end


class DeviceParameters:
    """Packed and folded filters are caches: made on first use, and refilled after an update."""

    def __init__(self, parameters: Parameters, ops: Ops) -> None:
        self.parameters, self.ops = parameters, ops
        self.settings = parameters.architecture.settings
        self.layers = parameters.architecture.layers
        self.states: list[State] = [
            {name: ops.from_host(array) for name, array in parameters[layer.index].items()}
            for layer in self.layers
        ]
        self.steps = 0  # updates so far: Adam's t. Without a saved state it restarts with the moments
        self._schedule = ops.zeros(5)
        self._refill: dict[bool, Callable[[], None]] = {}  # by `training`
        self._fresh: set[bool] = set()
        self._update: list[Callable[[], None]] = []
        self._add_up: Callable[[Sequence[Array]], None] | None = None
        self._leads = True
        self._averaging = False  # whether the `.ema` arrays hold an average
        self._blends: dict[tuple[float, bool], Callable[[], None]] = {}
        self._uncommitted = False

    def prepare(self, training: bool) -> None:
        """Bring the caches for training, or for inference, up to date."""
        if training not in self._refill:
            tape = Tape()
            for layer, state in zip(self.layers, self.states, strict=True):
                if training and not layer.frozen:
                    layer.prepare_training(self.ops, tape.ops, state, self._images_in_a_pass())
                else:
                    layer.prepare_inference(self.ops, tape.ops, state)
            self._refill[training] = self.ops.compile(tape.calls)
        if training not in self._fresh:
            self._refill[training]()
            self._fresh.add(training)

    def _images_in_a_pass(self) -> float:
        """A window counts as its share of an image."""
        net = self.settings
        share = math.prod(net.window) / (net.width * net.height) if net.window else 1
        return share * net.batch / net.subdivisions

    def invalidate(self) -> None:
        """To be called after any change to the parameters."""
        self._fresh.clear()

    def begin_batch(self) -> None:
        """Drop the gradients of a batch that never reached `update`."""
        if self._uncommitted:
            for array in self.gradients():
                self.ops.write(array, np.zeros(1))
        self._uncommitted = True

    def gradients(self) -> Iterator[Array]:
        """Everything that a batch adds to, in the backend's own layout."""
        for state in self.states:
            yield from (array for name, array in state.items() if name.endswith((".gradient", ".sums")))

    def share_batches(self, add_up: Callable[[Sequence[Array]], None], leads: bool) -> None:
        """Data-parallel training. `add_up` is an all-reduce: it sums arrays over all ranks, in place.

        The momentum and the rolling statistics are all-reduced with this batch's terms added. Only the
        rank that `leads` keeps their old values, so the sum counts those once. The arrays are in C's
        layout, which is the same on every backend.
        """
        self._add_up, self._leads, self._update = add_up, leads, []

    def update(self, rate: float) -> None:
        self._update = self._update or self._compile_update()
        self.steps += 1
        schedule = np.zeros(5)
        schedule[[RATE, BATCH, STEP]] = rate, self.settings.batch, self.steps
        schedule[[MOMENTUM, DECAY]] = self.settings.momentum, self.settings.decay
        self.ops.write(self._schedule, schedule)
        self.invalidate()
        for part in self._update:
            part()
        self._uncommitted = False

    def average(self, iteration: int) -> None:
        """The fork's `ema_alpha`, after this iteration's update.

        From half way, a moving average follows the weights. It replaces them 1000 iterations before
        the end.
        """
        alpha, total = self.settings.ema_alpha, self.settings.max_batches
        if not alpha or not total // 2 <= iteration <= total - EMA_MARGIN:
            self._averaging = False
            return
        if not self._averaging:
            self._blend(0.0, to_weights=False)
            self._averaging = True
        elif iteration < total - EMA_MARGIN:
            self._blend(alpha, to_weights=False)
        else:
            self._blend(1.0, to_weights=True)

    def _blend(self, alpha: float, to_weights: bool) -> None:
        """Write alpha × the average + (1 − alpha) × the weights over one of them."""
        if (alpha, to_weights) not in self._blends:
            tape = Tape()
            for layer, state in zip(self.layers, self.states, strict=True):
                for name in state.keys() & LEARNED:
                    arrays = self._optimizer_arrays(layer, name)["ema"], state[name]
                    mean, values = (array.reshape(len(array), 1, 1, -1) for array in arrays)
                    tape.ops.combine(alpha, mean, 1 - alpha, values, values if to_weights else mean)
            self._blends[alpha, to_weights] = self.ops.compile(tape.calls)
        self._blends[alpha, to_weights]()

    def _compile_update(self) -> list[Callable[[], None]]:
        """As in C, layers below `stopbackward` get no gradient, but decay unless they are frozen."""
        commit, tape, settings = Tape(), Tape(), self.settings
        for layer, state in zip(self.layers, self.states, strict=True):
            if layer.frozen:
                continue
            optimizer = {name: self._optimizer_arrays(layer, name) for name in LEARNED if name in state}
            layer.commit(commit.ops, state, settings.subdivisions)
            for name, arrays in optimizer.items():
                if settings.adam:
                    constants = layer.learning_rate, settings.b1, settings.b2, settings.eps
                    updates, m, v = arrays["updates"], arrays["m"], arrays["v"]
                    tape.ops.adam(self._schedule, *constants, updates, m, v, state[name])
                else:
                    tape.ops.sgd(
                        self._schedule, layer.learning_rate, name == "weights", arrays["updates"], state[name]
                    )
        if self._add_up is None:
            return [self.ops.compile(commit.calls + tape.calls)]
        summed = [array for state in self.states for name, array in state.items() if name.endswith(COMMITTED)]
        forget: list[Call] = [] if self._leads else [("clear", (array,)) for array in summed]
        return [
            self.ops.compile(forget + commit.calls),
            partial(self._add_up, summed),
            self.ops.compile(tape.calls),
        ]

    def _optimizer_arrays(self, layer: Layer, name: str) -> dict[str, Array]:
        state = self.states[layer.index]
        kinds = ["updates"] + ["m", "v"] * self.settings.adam + ["ema"] * bool(self.settings.ema_alpha)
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
        return {"steps": np.array(self.steps), "averaging": np.array(int(self._averaging)), **arrays}

    def restore_optimizer(self, saved: Mapping[str, np.ndarray]) -> None:
        arrays = self._optimizer()
        if set(saved) != {"steps", "averaging", *arrays} or any(
            saved[name].shape != arrays[name].shape for name in arrays
        ):
            raise TrainingError(
                f"the saved momentum does not fit {self.parameters.architecture.path}: "
                "its layers, adam or ema_alpha have changed"
            )
        for name, array in arrays.items():
            self.ops.write(array, saved[name])
        self.steps, self._averaging = int(saved["steps"]), bool(saved["averaging"])

    def to_host(self) -> Parameters:
        """The parameters, brought up to date from the device."""
        for index, state in enumerate(self.states):
            for name, array in self.parameters[index].items():
                if state[name] is not array:
                    array[...] = self.ops.to_host(state[name])
        return self.parameters
