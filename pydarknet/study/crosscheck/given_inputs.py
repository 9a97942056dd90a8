"""Compare training layer by layer, with each of our layers given C's parameters, inputs and delta."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from pydarknet.backends.reference import Ops
from pydarknet.loss.stats import Stats
from pydarknet.loss.yolo import OBJECTNESS
from pydarknet.network.device_parameters import LEARNED, DeviceParameters
from pydarknet.study.crosscheck.case import Case
from pydarknet.study.crosscheck.child import Darknet
from pydarknet.study.crosscheck.feeding import FedNetwork
from pydarknet.study.crosscheck.report import LOSS_TOLERANCE, TOLERANCE, Check, Verdict, norm, relative_error
from pydarknet.study.crosscheck.samples import Batch
from pydarknet.study.crosscheck.trainer import CTrainer, Values, gap_beyond_rounding, our_parameters
from pydarknet.training.schedule import learning_rate

GIVEN_INPUTS, LOSSES = "Training in step", "Losses in step"  # their names in the report's format
REGION_LINE = re.compile(r"Region (\d+) Avg IOU(.*)")
NO_OBJ = 3  # its place among the numbers of that line

Errors = dict[int, dict[str, float]]  # the worst of any iteration, by layer and column


def compare_given_inputs(case: Case, darknet: Darknet, batches: Sequence[Batch], start: int) -> list[Check]:
    """A row for each layer and for each head's loss."""
    run = _Run(case, darknet, start, [case.ops])
    for batch in batches:
        run.iterate(batch)
    checks = [Check.within(GIVEN_INPUTS, layer, run.layers[layer.index], TOLERANCE) for layer in case.layers]
    for head in case.heads:
        checks.append(check := Check.within(LOSSES, head, run.losses[head.index], LOSS_TOLERANCE))
        resummed = check.errors | run.resummed[head.index]
        if check.differs and (error := max(resummed.values())) <= LOSS_TOLERANCE:
            check.verdict = Verdict.KNOWN
            check.note = f"C's float32 sums round; with its terms summed in float64 the error is {error:.1e}"
    return checks


def errors_against_float64(case: Case, darknet: Darknet, batches: Sequence[Batch], start: int) -> Errors:
    """Each layer against the reference backend in float64, both given C's tensors."""
    run = _Run(case, darknet, start, [case.ops, Ops(dtype=np.float64)])
    for batch in batches:
        run.iterate(batch)
    return run.layers


class _Run:
    """With one backend, it is compared with C. With two, the first is compared with the second."""

    def __init__(self, case: Case, darknet: Darknet, start: int, backends: Sequence[Ops]) -> None:
        self.case, self.darknet, self.c = case, darknet, darknet.c
        self.trainer = CTrainer(case, darknet, start)
        self.networks = [FedNetwork(DeviceParameters(case.parameters(), ops)) for ops in backends]
        for network in self.networks:
            network.seen = start * self.trainer.net.batch
        self.layers: Errors = defaultdict(dict)
        self.losses: Errors = defaultdict(dict)
        self.resummed: Errors = defaultdict(dict)  # `losses`, against float64 sums of C's own terms

    def compare(
        self,
        index: int,
        column: str,
        ours: Sequence[Any],
        theirs: Any,
        error: Callable[..., float] = relative_error,
    ) -> None:
        """`ours` has a value for each backend."""
        _keep_worst(self.layers[index], column, error(*[*ours, theirs][:2]))

    def iterate(self, batch: Batch) -> None:
        before, momentum = self.trainer.parameters(), self.trainer.updates()
        for network in self.networks:
            network.set_parameters(before)
        delta_sizes: dict[int, float] = defaultdict(float)
        for position, images, truths in self.trainer.subdivisions(batch):
            activated = self.forward(images, truths)
            for index, size in self.backward(images, truths, position, activated).items():
                delta_sizes[index] = math.hypot(delta_sizes[index], size)

        gradients, updates = (
            [network.collect_gradients() for network in self.networks],
            self.trainer.updates(),
        )
        for (index, name), total in updates.items():
            # Under a later batch norm, a bias's deltas may sum to nothing but rounding errors.
            error = partial(relative_error, floor=0.0 if name == "weights" else delta_sizes[index])
            ours = [each[f"{index}.{name}.updates"] for each in gradients]
            self.compare(index, "gradient", ours, total - momentum[index, name], error)
        self.compare_changes(before, "rolling", learned=False)
        self.update(updates)
        self.compare_changes(before, "update", learned=True)

    def forward(self, images: np.ndarray, truths: list[np.ndarray]) -> dict[int, Sequence[np.ndarray]]:
        """Returns our outputs of the layers that have an activation."""
        self.darknet.printed()
        self.c.forward(images, truths)
        outputs, printed = self.c.outputs(), _region_figures(self.darknet.printed())
        losses = [network.feed_loss(images, truths, outputs) for network in self.networks]
        ours = {index: [network.layers[index].output for network in self.networks] for index in outputs}
        for index, output in outputs.items():
            self.compare(index, "output", ours[index], output)

        costs = self.c.costs()
        for index, their_delta in self.c.deltas(list(losses[0])).items():
            (delta, stats), errors, resummed = losses[0][index], self.losses[index], self.resummed[index]
            _keep_worst(errors, "output", relative_error(ours[index][0], outputs[index]))
            _keep_worst(errors, "delta", relative_error(delta, their_delta))
            _keep_worst(errors, "cost", relative_error(stats.cost, costs[index]))
            _keep_worst(resummed, "cost", relative_error(stats.cost, norm(their_delta) ** 2))
            if index in printed:
                figures = printed[index]
                _keep_worst(errors, "figures", np.abs(_as_printed(stats) - figures).max())
                slots = outputs[index].reshape(-1, 5 + self.case.architecture.classes, delta[0, 0].size)
                figures[NO_OBJ] = slots[:, OBJECTNESS].mean(dtype=np.float64)
                _keep_worst(resummed, "figures", np.abs(_as_printed(stats) - figures).max())
        return {layer.index: ours[layer.index] for layer in self.case.layers if hasattr(layer, "activation")}

    def backward(
        self,
        images: np.ndarray,
        truths: list[np.ndarray],
        position: int,
        activated: dict[int, Sequence[np.ndarray]],
    ) -> dict[int, float]:
        """Returns the size of the delta that each layer received."""
        received, theirs = self.c.backward_traced(self.trainer.sources, activated)
        ours = [network.feed_backward(images, truths, received, position) for network in self.networks]
        for index, sent in theirs.items():
            for source in sent.keys() & received.keys():
                self.compare(
                    index, "delta", [each.get(index, {}).get(source, 0.0) for each in ours], sent[source]
                )
        return {index: norm(delta) for index, delta in received.items()}

    def update(self, updates: Values) -> None:
        """All sides start from C's gradient and momentum."""
        for network in self.networks:
            state = network.optimizer_state()
            for (index, name), array in updates.items():
                key = f"{index}.{name}.updates"
                state[key] = array.reshape(state[key].shape)
            network.restore_optimizer(state)
            network.update(learning_rate(network.settings, network.iteration + 1, network.seed))
        self.c.update()
        states = [network.optimizer_state() for network in self.networks]
        for (index, name), momentum in self.trainer.updates().items():
            self.compare(index, "update", [state[f"{index}.{name}.updates"] for state in states], momentum)

    def compare_changes(self, before: Values, column: str, learned: bool) -> None:
        ours, after = [our_parameters(network) for network in self.networks], self.trainer.parameters()
        roundings = 1 if learned else 2 * self.trainer.net.subdivisions
        for (index, name), theirs in after.items():
            if (name in LEARNED) != learned:
                continue
            change = norm(theirs - before[index, name])
            if not learned:  # settled statistics hardly change, so measure against what a batch adds to them
                rate, variance = (
                    self.case.architecture.dialect.batch_norm.rolling_rate,
                    after[index, "rolling_variance"],
                )
                change = max(change, rate * norm(np.sqrt(variance) if name == "rolling_mean" else variance))
            error = partial(_error_of_change, change, roundings)
            self.compare(index, column, [each[index, name] for each in ours], theirs, error)


def _keep_worst(errors: dict[str, float], column: str, error: float) -> None:
    errors[column] = max(errors.get(column, 0.0), math.inf if math.isnan(error) else float(error))


def _error_of_change(change: float, roundings: int, ours: np.ndarray, theirs: np.ndarray) -> float:
    return relative_error(gap_beyond_rounding(ours, theirs, roundings), 0.0, floor=change)


def _region_figures(lines: list[str]) -> dict[int, np.ndarray]:
    """The numbers of each head's `Region` line. C's mean of nothing is nan, and ours is 0."""
    return {
        int(line[1]): np.nan_to_num([float(number) for number in re.findall(r": ([^,]+)", line[2])])
        for line in map(REGION_LINE.match, lines)
        if line
    }


def _as_printed(f: Stats) -> list[float]:
    return [f.avg_iou, f.avg_class, f.avg_obj, f.avg_no_obj, f.recall50, f.recall75, f.count]
