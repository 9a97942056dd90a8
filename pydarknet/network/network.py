"""A network on a device: forward, the loss, backward and the update."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pydarknet.backends import open_backend
from pydarknet.backends.noise import mix
from pydarknet.backends.reference import MEAN, VARIANCE, Ops
from pydarknet.errors import DarknetError, DataError
from pydarknet.formats.files import StrPath
from pydarknet.interrupts import deferred
from pydarknet.layers.base import Layer
from pydarknet.layers.head import HeadStats
from pydarknet.layers.passes import PlanKey, Shape
from pydarknet.network.architecture import Architecture
from pydarknet.network.device_parameters import DeviceParameters
from pydarknet.network.memory import optimizer_bytes, subdivision_bytes
from pydarknet.network.parameters import Parameters
from pydarknet.network.plan import LEAST_CAPACITY, Plan, Planner
from pydarknet.network.trainable import require_trainable
from pydarknet.resources import fork_safe_lock


class LayerView:
    """A layer, with the tensors of the latest pass: copies, (N, C, H, W)."""

    layer: Layer
    _network: "Network"

    def __init__(self, network: "Network", layer: Layer) -> None:
        vars(self).update(_network=network, layer=layer)

    def __repr__(self) -> str:
        return repr(self.layer)

    def __reduce__(self) -> tuple[Any, ...]:
        return _layer_of, (self._network, self.layer.index)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.layer, name)

    def __setattr__(self, name: str, value: Any) -> None:
        """A head's loss options can change between passes. All else is built into the network."""
        settable = getattr(self.layer, "loss_options", ())
        if name not in settable:
            only = f" (only {' and '.join(settable)} can)" if settable else ""
            raise AttributeError(
                f"{name} of layer {self.layer.index} cannot be set{only}; change the cfg, and load it again"
            )
        setattr(self.layer, name, value)

    @property
    def output(self) -> np.ndarray:
        plan = self._latest()
        return plan.read(plan.recorded.outputs[self.layer.index].channels_first())

    @property
    def delta(self) -> np.ndarray:
        """As C's `l.delta` after the backward pass: for a convolution, past its activation and batch norm."""
        plan = self._latest()
        if not plan.recorded.key.capacity:
            raise DarknetError("the latest pass had no truths, and so no deltas; call train_step or loss")
        if self.layer.index not in plan.recorded.deltas:
            return np.zeros_like(self.output)
        return plan.read(plan.recorded.deltas[self.layer.index].channels_first())

    def _latest(self) -> Plan:
        if not self._network.planner.keep:
            raise DarknetError(
                "layers reuse each other's memory; load the network with keep=True to read them"
            )
        if self._network.latest is None:
            raise DarknetError("nothing has been run yet; call forward, loss or train_step first")
        return self._network.latest


def _layer_of(network: "Network", index: int) -> LayerView:
    return network.layers[index]


class Network:
    """Threads may share a network. Their passes take turns."""

    def __init__(
        self,
        architecture: Architecture,
        parameters: Parameters | DeviceParameters,
        *,
        device: str | Ops = "cpu",
        keep: bool = False,
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        if isinstance(parameters, Parameters):
            ops = device if isinstance(device, Ops) else open_backend(device, threads)
            parameters = DeviceParameters(parameters, ops)
        self.architecture, self.heads = architecture, architecture.heads
        self.settings, self.dialect = architecture.settings, architecture.dialect
        self.layers = [LayerView(self, layer) for layer in architecture.layers]
        self.device_parameters, self.seen, self.seed = parameters, parameters.parameters.seen, seed
        self.ops, self.device = parameters.ops, parameters.ops.description
        self.planner = Planner(architecture, self.ops, self.device_parameters.states, keep)
        self.latest: Plan | None = None  # only with `keep`
        self._lock = fork_safe_lock()
        self._trainable = False  # whether the cfg has passed `require_trainable`
        self._at_once: dict[tuple[Shape, int], int] = {}

    def __repr__(self) -> str:
        architecture, net = self.architecture, self.settings
        task = f"a {self.heads[-1].task} of {architecture.classes} classes, " if self.heads else ""
        return (
            f"<{architecture.path.name}: {task}{len(self.layers)} layers, {architecture.parameter_count():,} "
            f"parameters, {net.width} x {net.height}, dialect {self.dialect.name}, on {self.device}>"
        )

    @property
    def iteration(self) -> int:
        return self.seen // max(self.settings.batch, 1)

    def forward(self, images: np.ndarray) -> list[np.ndarray]:
        """For images (N, C, H, W) in 0..1, each head's `l.output`; with no head, the last layer's."""
        size = self._size_of(images)
        step = len(images) if self.planner.keep else self.ops.inference_batch
        parts = []
        with self._lock:
            for first in range(0, len(images), step):
                some = images[first : first + step]
                plan = self._run(PlanKey(len(some), size), some)
                shown = self.heads or self.architecture.layers[-1:]
                parts.append(
                    [plan.read(plan.recorded.outputs[layer.index].channels_first()) for layer in shown]
                )
        return (
            parts[0] if len(parts) == 1 else [np.concatenate(outputs) for outputs in zip(*parts, strict=True)]
        )

    def loss(
        self, images: np.ndarray, truths: Sequence[np.ndarray], *, training: bool = True, record: bool = False
    ) -> list[Any]:
        """Each head's loss. Nothing is updated.

        With `training`, the images make one subdivision and give batch norm its statistics, as
        when C trains. Otherwise batch norm uses the rolling statistics, and dropout does nothing.
        With `record`, the result also has the target and the weight behind each delta.
        """
        size, truths = self._size_of(images), self._checked(truths, len(images))
        with self._lock:
            plan = self._run(
                PlanKey(len(images), size, training, capacity=_capacity(truths), record=record),
                images,
                truths,
            )
            return [head.result(plan.recorded, plan.read) for head in self.heads]

    def accumulate(
        self, images: np.ndarray, truths: Sequence[np.ndarray], subdivisions: range | None = None
    ) -> list[list[HeadStats]]:
        """Forward and backward, for `update` to commit. Returns statistics by subdivision and head.

        The images are the cfg's whole batch, or those of a range of its `subdivisions`.
        """
        if not self._trainable:
            require_trainable(self.architecture)
            self._trainable = True
        if subdivisions is None:
            subdivisions = range(self.settings.subdivisions)
        each = self.settings.batch // self.settings.subdivisions
        size = self._size_of(images)
        if len(images) != each * len(subdivisions):
            raise DataError(
                f"{self.settings.section.where('batch')}: a step takes {each * len(subdivisions)} images, "
                f"got {len(images)}"
            )
        truths = self._checked(truths, len(images))
        at_once = self._subdivisions_at_once(size, len(subdivisions))
        first_trained = self.architecture.first_trained(self.iteration)
        key = PlanKey(each * at_once, size, True, True, at_once, _capacity(truths), first_trained)

        stats: list[list[HeadStats]] = []
        with self._lock:
            self.device_parameters.begin_batch()
            for first in range(0, len(images), key.images):
                some = slice(first, first + key.images)
                plan = self._run(key, images[some], truths[some], position=subdivisions.start * each + first)
                stats += map(
                    list, zip(*(head.stats(plan.recorded, plan.read) for head in self.heads), strict=True)
                )
        return stats

    def update(self, rate: float) -> None:
        """Commit the batch: its gradients at this learning rate, and its rolling statistics."""
        with self._lock:
            self.device_parameters.update(rate)
            self.seen += self.settings.batch
            self.device_parameters.average(self.iteration)

    def batch_statistics(self, images: np.ndarray) -> dict[int, np.ndarray]:
        """By layer, the (2, C) mean and variance that batch norm finds in one subdivision, without dropout.

        Frozen layers are left out.
        """
        with self._lock:
            plan = self._run(PlanKey(len(images), self._size_of(images), training=True), images)
            found: dict[int, list[np.ndarray]] = {}  # layers that share parameters have one entry
            for index, terms in plan.recorded.statistics.items():
                owner = self.architecture.layers[index].owner
                found.setdefault(owner.index, []).append(plan.read(terms)[0, [MEAN, VARIANCE]])
            return {index: np.mean(values, axis=0) for index, values in found.items()}

    def set_statistics(self, found: Sequence[Mapping[int, np.ndarray]]) -> None:
        """Replace the rolling statistics with the mean of some results of `batch_statistics`."""
        with self._lock, deferred():
            self.device_parameters.invalidate()
            for index in found[0]:
                mean, variance = np.array([one[index] for one in found], np.float64).mean(axis=0)
                state = self.device_parameters.states[index]
                self.ops.write(state["rolling_mean"], mean)
                self.ops.write(state["rolling_variance"], variance)

    def parameters(self) -> Parameters:
        """Up to date, on the host. They change at the next update or, with a GPU, at the next call."""
        with self._lock:
            parameters = self.device_parameters.to_host()
            parameters.seen = self.seen
            return parameters

    def save_weights(self, path: StrPath) -> None:
        with self._lock:
            self.parameters().save(path)

    def optimizer_state(self) -> dict[str, np.ndarray]:
        return self.device_parameters.optimizer_state()

    def restore_optimizer(self, state: Mapping[str, np.ndarray]) -> None:
        self.device_parameters.restore_optimizer(state)

    def _subdivisions_at_once(self, size: Shape, count: int) -> int:
        if (size, count) not in self._at_once:
            bytes_each = subdivision_bytes(self.planner, size, self.settings.subdivisions)
            self._at_once[size, count] = self.ops.subdivisions_at_once(
                count, bytes_each, optimizer_bytes(self.architecture)
            )
        return self._at_once[size, count]

    def _run(
        self, key: PlanKey, images: np.ndarray, truths: Sequence[np.ndarray] = (), position: int = 0
    ) -> Plan:
        plan = self.load(key, images, truths, position)
        plan.run()
        self.latest = plan if self.planner.keep else None
        return plan

    def load(self, key: PlanKey, images: np.ndarray, truths: Sequence[np.ndarray], position: int = 0) -> Plan:
        """A pass, ready to run. `position` is the first image's place in its batch."""
        self.device_parameters.prepare(key.training)
        plan = self.planner.plan(key)
        inputs = plan.recorded
        plan.write(inputs.images, images)
        if key.training:
            positions = position + np.arange(key.images, dtype=np.int64)
            plan.write(inputs.dropout_seeds, mix(mix(mix(self.seed) + self.iteration) + positions) >> 1)
        if key.backward:
            # A subdivision's statistics fade a little with each one that follows it in the batch.
            rate, each = self.dialect.batch_norm.rolling_rate, key.images // key.subdivisions
            following = self.settings.subdivisions - 1 - position // each - np.arange(key.subdivisions)
            plan.write(inputs.rolling_weights, rate * (1 - rate) ** following)
        if key.capacity:
            rows = np.zeros(inputs.truth_rows.shape, np.float32)
            for image_rows, truth in zip(rows, truths, strict=True):
                image_rows[: len(truth)] = truth
            each = key.images // key.subdivisions  # C counts a subdivision as seen before it runs it
            seen = self.seen + position + (np.arange(key.images) // each + 1) * each
            plan.write(inputs.seen, np.minimum(seen, 2**31 - 1))
            plan.write(inputs.truth_rows, rows)
            plan.write(inputs.truth_counts, np.array([len(truth) for truth in truths]))
        return plan

    def _size_of(self, images: np.ndarray) -> Shape:
        channels = self.settings.channels
        is_array = isinstance(images, (np.ndarray, self.ops.xp.ndarray))
        if not is_array or images.dtype.kind != "f":
            got = images.dtype if is_array else type(images).__name__
            raise DataError(f"images must be a NumPy array of floats in 0..1, got {got}")
        if images.ndim != 4 or images.shape[1] != channels or not images.size:
            raise DataError(f"images must have the shape (N, {channels}, H, W), got {images.shape}")
        return Shape(images.shape[2], images.shape[3], channels)

    def _checked(self, truths: Sequence[np.ndarray], images: int) -> list[np.ndarray]:
        if len(truths) != images:
            raise DataError(f"{images} images need {images} arrays of truths, got {len(truths)}")
        return self.architecture.last_head.check_truths(truths)


def _capacity(truths: Sequence[np.ndarray]) -> int:
    return max(LEAST_CAPACITY, 1 << max(map(len, truths)).bit_length())
