"""Compare training with the original, whose overwritten gradient is mended on C's side.

Two programs that round differently drift apart as they train: a value near 0 takes the other slope
of a leaky activation, and the difference grows. So there are two comparisons. *In step*, every
layer is fed C's tensors at every iteration, and the limits are tight. *On their own*, the two
train from the same start, and only the first iteration has limits.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from pydarknet.errors import DarknetError
from pydarknet.loss.stats import Stats
from pydarknet.network.device_parameters import LEARNED
from pydarknet.network.network import Network
from pydarknet.study.crosscheck.case import Case
from pydarknet.study.crosscheck.child import Darknet
from pydarknet.study.crosscheck.feeding import FedNetwork
from pydarknet.study.crosscheck.report import LOSS_TOLERANCE, TOLERANCE, Check, Verdict, norm, relative_error
from pydarknet.study.crosscheck.samples import Batch
from pydarknet.training.schedule import learning_rate
from pydarknet.training.step import commit_step

IN_STEP, LOSSES, ON_THEIR_OWN = "Training in step", "Losses in step", "Training on their own"
UPDATE_TOLERANCE = 0.15  # of a whole net's first update. Other slopes alone move a deep net's by 3 to 4%
LONG_SUM_TOLERANCE = 0.01

Values = dict[tuple[int, str], np.ndarray]  # flat, by layer and name
UPDATES = {"biases": "bias_updates", "scales": "scale_updates", "weights": "weight_updates"}  # C's fields
REGION_LINE = re.compile(r"Region (\d+) Avg IOU(.*)")


def require_comparable(case: Case, darknet: Darknet) -> None:
    net = case.architecture.settings
    if darknet.build.fork:
        raise DarknetError(
            "-train needs the original darknet: the fork's CPU build loses gradients in several ways. "
            "Leave -train out to compare the forward pass"
        )
    if net.adam and not darknet.build.gpu:
        raise net.section.error("C's CPU build ignores adam; remove the line to compare training", "adam")
    if net.policy == "random":
        raise net.section.error("each side would draw its own rates; use another policy for -train", "policy")
    if not case.heads or case.heads[-1] is not case.layers[-1]:
        raise net.section.error("C trains a detector only if its last layer is a detection layer")


class CTrainer:
    """C's network, loaded afresh and set to an iteration."""

    def __init__(self, case: Case, darknet: Darknet, start: int) -> None:
        self.case, self.c, self.net = case, darknet.c, case.architecture.settings
        case.load_in(darknet, training=True)
        self.capacity = self.c.start_training(start * self.net.batch)
        self.sources = [layer.inputs for layer in case.layers]
        self.sizes = {
            (layer.index, name): math.prod(shape)
            for layer in case.layers
            for name, shape in layer.parameter_shapes().items()
        }

    def cut(self, batch: Batch) -> Batch:
        """Without the truths that C has no room for."""
        return batch[0], [truth[: self.capacity] for truth in batch[1]]

    def subdivisions(self, batch: Batch) -> Iterator[tuple[int, np.ndarray, list[np.ndarray]]]:
        (images, truths), each = self.cut(batch), self.net.batch // self.net.subdivisions
        for first in range(0, self.net.batch, each):
            yield first, images[first : first + each], truths[first : first + each]

    def step(self, batch: Batch, mended: bool = True) -> float:
        """One iteration. Returns the loss that C would print."""
        cost = 0.0
        for _, images, truths in self.subdivisions(batch):
            cost += self.c.forward(images, truths)
            if mended:
                self.c.backward_mended(self.sources)
            else:
                self.c.backward_as_shipped()
        self.c.update()
        return cost / self.net.batch

    def parameters(self) -> Values:
        return self.c.read(self.sizes)

    def updates(self) -> Values:
        """Momentum plus the gradient so far, under the names of their parameters."""
        keys = [key for key in self.sizes if key[1] in LEARNED]
        arrays = self.c.read({(index, UPDATES[name]): self.sizes[index, name] for index, name in keys})
        return dict(zip(keys, arrays.values(), strict=True))


def our_parameters(network: Network) -> Values:
    parameters = network.device_parameters.to_host()
    return {
        (layer.index, name): array.flatten()
        for layer in network.architecture.layers
        for name, array in parameters[layer.index].items()
    }


def change_error(before: Values, ours: Values, theirs: Values, learned: bool = True) -> float:
    """The error in the change of all learned parameters together, or of all rolling statistics."""
    keys = [key for key in before if (key[1] in LEARNED) == learned]
    gap = math.hypot(*(norm(ours[key] - theirs[key]) for key in keys))
    change = math.hypot(*(norm(theirs[key] - before[key]) for key in keys))
    return relative_error(gap, 0.0, floor=change)


def compare_training(case: Case, darknet: Darknet, batches: Sequence[Batch], start: int) -> list[Check]:
    """One iteration for each batch, after iteration `start`."""
    in_step = compare_in_step(case, darknet, batches, start)
    first, *others = compare_on_their_own(case, darknet, batches, start)
    if first.departs and any(check.verdict == Verdict.KNOWN for check in in_step):
        loss, rolling, update = first.errors.values()
        if max(loss, rolling) <= LONG_SUM_TOLERANCE and update <= UPDATE_TOLERANCE:
            first.verdict = Verdict.KNOWN
            first.note += "; it inherits the rounding of C's long sums"
    return [*in_step, first, *others]


def compare_on_their_own(case: Case, darknet: Darknet, batches: Sequence[Batch], start: int) -> list[Check]:
    """A row for each iteration, with the changes since the start, and then one for C's defect."""
    c = CTrainer(case, darknet, start)
    before = c.parameters()
    c.step(batches[0], mended=False)
    as_shipped = c.parameters()

    c, network, checks = CTrainer(case, darknet, start), case.network(), []
    network.seen = start * c.net.batch
    for number, batch in enumerate(batches, 1):
        loss = commit_step(network, network.accumulate(*c.cut(batch))).loss
        c_loss, ours, theirs = c.step(batch), our_parameters(network), c.parameters()
        errors = {"loss": relative_error(loss, c_loss), "rolling": change_error(before, ours, theirs, False)}
        check = Check.within(ON_THEIR_OWN, f"iteration {start + number}", errors, TOLERANCE)
        check.errors["update"] = change_error(before, ours, theirs)
        check.note = f"the loss is {loss:.6f} here and {c_loss:.6f} in C"
        if number == 1:
            lost = change_error(before, as_shipped, theirs)
            if check.errors["update"] > UPDATE_TOLERANCE:
                check.verdict = Verdict.DEPARTS
        else:
            check.verdict = Verdict.MEASURED
        checks.append(check)

    note = f"the gradient that it loses changes its first update by {lost:.1%}"
    return [*checks, Check(ON_THEIR_OWN, "C as shipped", {"update": lost}, Verdict.MEASURED, note)]


def compare_in_step(case: Case, darknet: Darknet, batches: Sequence[Batch], start: int) -> list[Check]:
    """A row for each layer and for each head's loss, with the worst error of any iteration."""
    run, checks = _InStep(case, darknet, start), []
    for batch in batches:
        run.iterate(batch)
    images, shapes = run.trainer.net.batch // run.trainer.net.subdivisions, case.shapes()
    for layer in case.layers:
        checks.append(Check.within(IN_STEP, layer, run.errors[IN_STEP, layer.index], TOLERANCE))
        if layer.parameter_shapes():
            _allow_for_sums(checks[-1], images * math.prod(shapes[layer.index][1:]))
    for head in case.heads:
        checks.append(Check.within(LOSSES, head, run.errors[LOSSES, head.index], LOSS_TOLERANCE))
        if max(checks[-1].errors["output"], checks[-1].errors["delta"]) <= LOSS_TOLERANCE:
            _allow_for_sums(checks[-1], images * math.prod(shapes[head.index]))
    return checks


def _allow_for_sums(check: Check, terms: int) -> None:
    """C keeps its statistics, gradients and cost in a float32, so n terms may be off by n roundings."""
    if check.departs and max(check.errors.values()) <= min(terms * 2**-24, LONG_SUM_TOLERANCE):
        check.verdict, check.note = Verdict.KNOWN, f"C sums {terms:,} terms in float32"


class _InStep:
    def __init__(self, case: Case, darknet: Darknet, start: int) -> None:
        self.case, self.darknet, self.c = case, darknet, darknet.c
        self.trainer, self.network = (
            CTrainer(case, darknet, start),
            FedNetwork(case.network().device_parameters),
        )
        self.network.seen = start * self.trainer.net.batch
        self.errors: dict[tuple[str, int], dict[str, float]] = defaultdict(dict)

    def note(self, index: int, column: str, error: float, table: str = IN_STEP) -> None:
        errors = self.errors[table, index]
        errors[column] = max(errors.get(column, 0.0), error)

    def iterate(self, batch: Batch) -> None:
        before, momentum = self.trainer.parameters(), self.trainer.updates()
        self.network.set_parameters(before)
        delta_sizes: dict[int, float] = defaultdict(float)
        for position, images, truths in self.trainer.subdivisions(batch):
            activated = self.forward(images, truths)
            for index, size in self.backward(images, truths, position, activated).items():
                delta_sizes[index] = math.hypot(delta_sizes[index], size)

        gradients, updates = self.network.collect_gradients(), self.trainer.updates()
        for (index, name), total in updates.items():
            # Under a later batch norm, a bias's deltas may sum to nothing but rounding errors.
            floor = 0.0 if name == "weights" else delta_sizes[index]
            ours, theirs = gradients[f"{index}.{name}.updates"], total - momentum[index, name]
            self.note(index, "gradient", relative_error(ours, theirs, floor))
        self.compare_changes(before, "rolling", learned=False)
        self.update(updates)
        self.compare_changes(before, "update", learned=True)

    def forward(self, images: np.ndarray, truths: list[np.ndarray]) -> dict[int, np.ndarray]:
        """Returns our outputs of the layers that have an activation."""
        self.darknet.printed()
        self.c.forward(images, truths)
        outputs, costs, printed = self.c.outputs(), self.c.costs(), _region_figures(self.darknet.printed())
        losses = self.network.feed_loss(images, truths, outputs)
        ours = {view.index: view.output for view in self.network.layers}
        for index, output in ours.items():
            self.note(index, "output", relative_error(output, outputs[index]))
        for index, their_delta in self.c.deltas(list(losses)).items():
            delta, stats = losses[index]
            self.note(index, "output", relative_error(ours[index], outputs[index]), LOSSES)
            self.note(index, "delta", relative_error(delta, their_delta), LOSSES)
            self.note(index, "cost", relative_error(stats.cost, costs[index]), LOSSES)
            if index in printed:
                gaps = np.abs(_as_printed(stats) - printed[index])
                self.note(index, "figures", float(gaps.max()), LOSSES)
        return {layer.index: ours[layer.index] for layer in self.case.layers if hasattr(layer, "activation")}

    def backward(
        self, images: np.ndarray, truths: list[np.ndarray], position: int, activated: dict[int, np.ndarray]
    ) -> dict[int, float]:
        """Returns the size of the delta that each layer received."""
        received, theirs = self.c.backward_traced(self.trainer.sources, activated)
        ours = self.network.feed_backward(images, truths, received, position)
        for index, sent in theirs.items():
            for source in sent.keys() & received.keys():
                self.note(index, "delta", relative_error(ours.get(index, {}).get(source, 0.0), sent[source]))
        return {index: norm(delta) for index, delta in received.items()}

    def update(self, updates: Values) -> None:
        """Both sides start from C's gradient and momentum."""
        network = self.network
        state = network.optimizer_state()
        for (index, name), array in updates.items():
            key = f"{index}.{name}.updates"
            state[key] = array.reshape(state[key].shape)
        network.restore_optimizer(state)
        network.update(learning_rate(network.settings, network.iteration + 1, network.seed))
        self.c.update()
        state = network.optimizer_state()
        for (index, name), momentum in self.trainer.updates().items():
            self.note(index, "update", relative_error(state[f"{index}.{name}.updates"], momentum))

    def compare_changes(self, before: Values, column: str, learned: bool) -> None:
        """A change is far smaller than its parameter, so the parameter's last bit does not count."""
        ours, after = our_parameters(self.network), self.trainer.parameters()
        roundings = 1 if learned else 2 * self.trainer.net.subdivisions
        for (index, name), theirs in after.items():
            if (name in LEARNED) != learned:
                continue
            gap = np.abs(ours[index, name] - theirs) - roundings * np.spacing(np.abs(theirs))
            change = norm(theirs - before[index, name])
            if name == "rolling_mean":  # a mean may be 0, so it is measured against its deviation
                rate = self.case.architecture.dialect.batch_norm.rolling_rate
                change = max(change, rate * norm(np.sqrt(after[index, "rolling_variance"])))
            self.note(index, column, relative_error(gap.clip(min=0), 0.0, floor=change))


def _region_figures(lines: list[str]) -> dict[int, np.ndarray]:
    """The numbers of each head's `Region` line. C's mean of nothing is nan, and ours is 0."""
    return {
        int(line[1]): np.nan_to_num([float(number) for number in re.findall(r": ([^,]+)", line[2])])
        for line in map(REGION_LINE.match, lines)
        if line
    }


def _as_printed(f: Stats) -> list[float]:
    return [f.avg_iou, f.avg_class, f.avg_obj, f.avg_no_obj, f.recall50, f.recall75, f.count]
