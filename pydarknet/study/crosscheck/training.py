"""Compare training with the original, whose overwritten gradient is fixed on C's side.

Two programs that round differently drift apart as they train: a value near 0 takes the other slope
of a leaky activation, and the difference grows. So there are two comparisons. In one, every layer
is given C's inputs at every iteration. In the other, the two train on their own from the same
start, and only the first iteration has limits.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from pydarknet.errors import CfgError, DarknetError, log
from pydarknet.layers.crop import Crop
from pydarknet.network.device_parameters import LEARNED
from pydarknet.study.crosscheck.case import Case
from pydarknet.study.crosscheck.child import Darknet
from pydarknet.study.crosscheck.given_inputs import GIVEN_INPUTS, compare_given_inputs, errors_against_float64
from pydarknet.study.crosscheck.report import TOLERANCE, Check, Verdict, norm, relative_error
from pydarknet.study.crosscheck.samples import Batch, random_batches
from pydarknet.study.crosscheck.trainer import CTrainer, Values, gap_beyond_rounding, our_parameters
from pydarknet.training.step import commit_step

ON_THEIR_OWN = "Training on their own"
UPDATE_TOLERANCE = (
    1e-3  # of a whole net's first update, which inherits the errors of all layers in both directions
)
LONG_SUM_LIMIT = 0.01
SMALL_SIDE = 64  # of an input whose sums are short, and that every usual stride divides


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
        raise net.section.error("C trains a net only if its last layer is a head, such as [yolo]")
    for layer in case.layers:
        if isinstance(layer, Crop):
            raise layer.section.error("each side would draw its own windows; remove it to compare training")


def change_error(before: Values, ours: Values, theirs: Values, learned: bool = True) -> float:
    """The error in the change of all learned parameters together, or of all rolling statistics."""
    keys = [key for key in before if (key[1] in LEARNED) == learned]
    gap = math.hypot(*(norm(gap_beyond_rounding(ours[key], theirs[key])) for key in keys))
    change = math.hypot(*(norm(theirs[key] - before[key]) for key in keys))
    return relative_error(gap, 0.0, floor=change)


def compare_training(case: Case, darknet: Darknet, batches: Sequence[Batch], start: int) -> list[Check]:
    """One iteration for each batch, after iteration `start`."""
    given = compare_given_inputs(case, darknet, batches, start)
    first, *others = compare_on_their_own(case, darknet, batches, start)
    _excuse_long_sums(case, darknet, batches, start, given)
    if first.differs and any(check.verdict == Verdict.KNOWN for check in given):
        with suppress(CfgError), _small_inputs(case) as small:
            repeated = compare_on_their_own(case, darknet, small, start)[0]
            repeated.subject += f" at {SMALL_SIDE} x {SMALL_SIDE}"
            first.verdict = Verdict.MEASURED
            first.note += "; it includes C's long sums, so the next row repeats it with short ones"
            others.insert(0, repeated)
    return [*given, first, *others]


def _excuse_long_sums(
    case: Case, darknet: Darknet, batches: Sequence[Batch], start: int, checks: list[Check]
) -> None:
    """C sums a layer's statistics and gradients in one float32. That is the cause of an error only if

    1. the error is small,
    2. the layer agrees with C on a small input, so its formulas are C's, and
    3. it agrees with float64 on this input, so the rounding is not ours.
    """
    net, shapes = case.architecture.settings, case.shapes()
    terms = [net.batch // net.subdivisions * math.prod(shape[1:]) for shape in shapes]
    suspects = {
        layer.index: check
        for layer, check in zip(
            case.layers, (each for each in checks if each.table == GIVEN_INPUTS), strict=True
        )
        if check.differs and layer.parameter_shapes() and max(check.errors.values()) <= LONG_SUM_LIMIT
    }
    if not suspects:
        return
    log.info("Testing whether C's rounding explains the errors of %d layers", len(suspects))
    try:
        with _small_inputs(case) as small:
            when_small = compare_given_inputs(case, darknet, small * len(batches), start)
    except CfgError:  # the net cannot take that size
        return
    suspects = {index: check for index, check in suspects.items() if not when_small[index].differs}
    exact = errors_against_float64(case, darknet, batches, start) if suspects else {}
    for index, check in suspects.items():
        error = max(exact[index].values())
        check.note = f"the error against float64 is {error:.1e}"
        if error <= TOLERANCE:
            check.verdict = Verdict.KNOWN
            check.note += f", and C sums {terms[index]:,} terms in float32"


@contextmanager
def _small_inputs(case: Case) -> Iterator[list[Batch]]:
    """Shrink the case for a while. Gives one generated batch."""
    net = case.architecture.settings
    try:
        case.change(width=SMALL_SIDE, height=SMALL_SIDE, batch=2 * net.subdivisions)
        yield random_batches(case.architecture, 1, case.seed)
    finally:
        case.change(width=net.width, height=net.height, batch=net.batch)


def compare_on_their_own(case: Case, darknet: Darknet, batches: Sequence[Batch], start: int) -> list[Check]:
    """A row for each iteration, with the changes since the start, and then one for C's defect."""
    c = CTrainer(case, darknet, start)
    before = c.parameters()
    c.step(batches[0], fixed=False)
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
            our_first = ours
        else:
            check.verdict = Verdict.MEASURED
        checks.append(check)

    if not checks[0].differs and checks[0].errors["update"] > UPDATE_TOLERANCE:
        c, guide = CTrainer(case, darknet, start), case.inference_network(keep=True)
        c.step(batches[0], guide=guide)
        error = change_error(before, our_first, c.parameters())
        checks[0].verdict = Verdict.KNOWN if error <= UPDATE_TOLERANCE else Verdict.DIFFERS
        checks[0].note += f"; when C takes our slopes and maxima, the update's error is {error:.1e}"

    note = f"the gradient that it loses changes its first update by {lost:.1%}"
    return [*checks, Check(ON_THEIR_OWN, "C as shipped", {"update": lost}, Verdict.MEASURED, note)]
