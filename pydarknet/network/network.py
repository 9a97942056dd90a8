"""A network on a device: forward, the loss, backward and the update."""

import math
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pydarknet.backends import open_backend
from pydarknet.backends.noise import mix
from pydarknet.backends.reference import Ops
from pydarknet.backends.tape import Tensor
from pydarknet.errors import DarknetError, DataError
from pydarknet.formats.files import StrPath
from pydarknet.layers.base import Layer, Shape
from pydarknet.layers.head import Head
from pydarknet.layers.passes import PlanKey
from pydarknet.loss.report import MATCH_FIELDS, Match
from pydarknet.loss.stats import Stats
from pydarknet.network.architecture import Architecture
from pydarknet.network.device_parameters import DeviceParameters
from pydarknet.network.parameters import Parameters
from pydarknet.network.plan import Plan, Planner

LEAST_CAPACITY = 128  # truths per image. A fuller image makes a new plan, with twice the room


@dataclass(frozen=True)
class HeadLoss:
    """One head's loss. The first three are (N, anchors·(5 + classes), H, W), as in C."""

    logits: np.ndarray
    output: np.ndarray
    delta: np.ndarray
    roles: np.ndarray  # (N, anchors, H, W): the constants of `pydarknet.loss.report`
    assignments: list[list[Match]]  # for each image, the truths that this head took
    stats: Stats

    @property
    def cost(self) -> float:
        return self.stats.cost


class LayerView:
    """A layer, with the tensors of the latest pass: copies, (N, C, H, W)."""

    def __init__(self, network: "Network", layer: Layer) -> None:
        self._network, self.layer = network, layer

    def __getattr__(self, name: str) -> Any:
        return getattr(self.layer, name)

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


class Network:
    """Threads may share a network. Their passes take turns."""

    def __init__(
        self,
        architecture: Architecture,
        parameters: Parameters,
        *,
        device: str | Ops = "auto",
        keep: bool = False,
        seed: int = 0,
        threads: int | None = None,
        precision: str = "fp32",
    ) -> None:
        self.architecture, self.settings, self.dialect = (
            architecture,
            architecture.settings,
            architecture.dialect,
        )
        self.layers = [LayerView(self, layer) for layer in architecture.layers]
        self.heads = architecture.heads
        self.seen, self.seed = parameters.seen, seed
        self.ops = device if isinstance(device, Ops) else open_backend(device, threads, precision)
        self.device = self.ops.description
        self.device_parameters = DeviceParameters(parameters, self.ops)
        self.planner = Planner(architecture, self.ops, self.device_parameters.states, keep)
        self.latest: Plan | None = None  # only with `keep`
        self._lock = threading.RLock()
        self._at_once: dict[tuple[Shape, int], int] = {}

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
        self, images: np.ndarray, truths: Sequence[np.ndarray], *, training: bool = True
    ) -> list[HeadLoss]:
        """Each head's loss. Nothing is updated.

        With `training`, the images make one subdivision and give batch norm its statistics, as
        when C trains. Otherwise batch norm uses the rolling statistics, and dropout does nothing.
        """
        size, truths = self._size_of(images), self._checked(truths, len(images))
        with self._lock:
            plan = self._run(PlanKey(len(images), size, training, capacity=_capacity(truths)), images, truths)
            return [self._head_loss(plan, head) for head in self.heads]

    def accumulate(
        self, images: np.ndarray, truths: Sequence[np.ndarray], subdivisions: range | None = None
    ) -> list[list[Stats]]:
        """Forward and backward, for `update` to commit. Returns figures by subdivision and head.

        The images are the cfg's whole batch, or those of a range of its `subdivisions`.
        """
        self.settings.require_trainable()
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

        stats: list[list[Stats]] = []
        with self._lock:
            self.device_parameters.begin_batch()
            for first in range(0, len(images), key.images):
                some = slice(first, first + key.images)
                plan = self._run(key, images[some], truths[some], position=subdivisions.start * each + first)
                stats += map(list, zip(*(self._figures(plan, head) for head in self.heads), strict=True))
        return stats

    def update(self, rate: float) -> None:
        """Commit the batch: its gradients at this learning rate, and its rolling statistics."""
        with self._lock:
            self.device_parameters.update(rate)
            self.seen += self.settings.batch
            self.device_parameters.average(self.iteration)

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

    def free_bytes(self) -> int:
        return self.ops.free_bytes()

    def training_bytes(self, width: int, height: int, subdivisions: int) -> int:
        """About what training would take, beyond the parameters themselves."""
        size = Shape(height, width, self.settings.channels)
        return self._learning_bytes() + self._subdivision_bytes(size, subdivisions)

    def _learning_bytes(self) -> int:
        copies = 6 if self.settings.adam else 4  # filters packed both ways, the gradient, and the optimiser's
        copies += bool(self.settings.ema_alpha)
        return 4 * copies * self.architecture.parameter_count()

    def _subdivision_bytes(self, size: Shape, subdivisions: int) -> int:
        images, deepest = self.settings.batch // subdivisions, self.architecture.first_trained(math.inf)
        return self.planner.arena_bytes(PlanKey(images, size, True, True, 1, LEAST_CAPACITY, deepest))

    def _subdivisions_at_once(self, size: Shape, count: int) -> int:
        if (size, count) not in self._at_once:
            bytes_each = self._subdivision_bytes(size, self.settings.subdivisions)
            self._at_once[size, count] = self.ops.subdivisions_at_once(
                count, bytes_each, self._learning_bytes()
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
            plan.write(inputs.keys, mix(mix(mix(self.seed) + self.iteration) + positions) >> 1)
        if key.backward:
            # A subdivision's statistics fade a little with each one that follows it in the batch.
            rate, each = self.dialect.batch_norm.rolling_rate, key.images // key.subdivisions
            following = self.settings.subdivisions - 1 - position // each - np.arange(key.subdivisions)
            plan.write(inputs.rolling_weights, rate * (1 - rate) ** following)
        if key.capacity:
            rows = np.zeros((key.images, key.capacity, 5), np.float32)
            for image_rows, truth in zip(rows, truths, strict=True):
                image_rows[: len(truth)] = truth
            each = key.images // key.subdivisions  # C counts a subdivision as seen before it runs it
            seen = self.seen + position + (np.arange(key.images) // each + 1) * each
            plan.write(inputs.seen, np.minimum(seen, 2**31 - 1))
            plan.write(inputs.truths.rows, rows.reshape(-1))
            plan.write(inputs.truths.counts, np.array([len(truth) for truth in truths]))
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
        """The loss trusts its truths to index memory, so every one is checked here."""
        classes = self.architecture.classes
        if len(truths) != images:
            raise DataError(f"{images} images need {images} arrays of truths, got {len(truths)}")
        arrays = [np.asarray(given if len(given) else np.zeros((0, 5)), np.float32) for given in truths]
        for image, rows in enumerate(arrays):
            if rows.ndim != 2 or rows.shape[1] != 5:
                raise DataError(
                    f"image {image}: truths must be (n, 5) of class, x, y, w, h, got {rows.shape}"
                )
        rows = np.concatenate(arrays)  # all at once, since a GPU waits meanwhile
        kind, box = rows[:, 0], rows[:, 1:]
        good = (kind == np.clip(np.floor(kind), 0, classes - 1)) & (box[:, 2:] > 0).all(axis=1)
        good &= ((box >= 0) & (box <= (1, 1, 2, 2))).all(axis=1)
        if not good.all():
            owners, first = np.repeat(range(images), list(map(len, arrays))), good.argmin()
            raise DataError(
                f"image {owners[first]} has the truth {rows[first].tolist()}; it needs a class from 0 to "
                f"{classes - 1}, then a centre and a size above 0, as fractions of the image"
            )
        return [rows[: self.heads[-1].max_boxes] for rows in arrays]

    def _matches(self, plan: Plan, head: Head) -> list[np.ndarray]:
        report = plan.recorded.saved[head.index].report
        rows = plan.read(report.matches).reshape(-1, report.capacity, MATCH_FIELDS)
        return [image[:count] for image, count in zip(rows, plan.read(report.match_counts), strict=True)]

    def _figures(self, plan: Plan, head: Head) -> list[Stats]:
        """For each subdivision."""
        report, groups = plan.recorded.saved[head.index].report, plan.recorded.key.subdivisions

        def sums(tensor: Tensor) -> list[float]:
            return plan.read(tensor).reshape(groups, -1).sum(axis=1, dtype=np.float64).tolist()

        matches, each = self._matches(plan, head), plan.recorded.key.images // groups
        slots = report.roles.shape[0] // groups
        return [
            Stats.of(head.index, cost, slots, objectness, np.concatenate(matches[i * each : (i + 1) * each]))
            for i, (cost, objectness) in enumerate(
                zip(sums(report.costs), sums(report.objectness), strict=True)
            )
        ]

    def _head_loss(self, plan: Plan, head: Head) -> HeadLoss:
        tensors = plan.recorded.saved[head.index]
        images, _, h, w = tensors.output.shape
        return HeadLoss(
            logits=plan.read(tensors.logits),
            output=plan.read(tensors.output),
            delta=plan.read(tensors.delta),
            roles=plan.read(tensors.report.roles).reshape(images, -1, h, w),
            assignments=[[Match.from_row(row) for row in rows] for rows in self._matches(plan, head)],
            stats=self._figures(plan, head)[0],
        )


def _capacity(truths: Sequence[np.ndarray]) -> int:
    return max(LEAST_CAPACITY, 1 << max(map(len, truths)).bit_length())
