"""A classifier's losses: Darknet's `softmax_layer.c` and `cost_layer.c`.

An image's truths are rows of (class, weight). A class's target is the sum of its rows' weights, so
one row of weight 1 is the usual label, and two rows describe a blend of two pictures.
"""

from typing import NamedTuple

from pydarknet.jit import Floats, Ints, log, prange, scalar
from pydarknet.loss.region import softmax

EVERY_CLASS = -1  # a row with this class adds its weight to every target: label smoothing
CROSS_ENTROPY, SQUARED, ABSOLUTE = range(3)
LEAST_PROBABILITY = 1e-37  # keeps the cost finite when a probability underflows, where C's is inf


class ClassLayer(NamedTuple):
    classes: int
    output: Floats  # (image, classes), and so is delta
    delta: Floats
    costs: Floats  # (image,)
    hits: Floats  # (image,): 1 if the largest output belongs to the largest target


class Labels(NamedTuple):
    rows: Floats  # (image, capacity, 2): class, weight
    counts: Ints  # (image,)
    capacity: int


@scalar
def activate_image(b: int, starts: Ints, groups: int, logits: Floats, output: Floats) -> None:
    """A softmax within each group of classes. Group g is starts[g] to starts[g + 1]."""
    for group in prange(groups):
        softmax(logits, b * starts[groups] + starts[group], starts[group + 1] - starts[group], 1, output)


@scalar
def target_of(labels: Labels, b: int, k: int) -> float:
    target = 0.0
    for row in range(b * labels.capacity, b * labels.capacity + labels.counts[b]):
        if int(labels.rows[2 * row]) in (k, EVERY_CLASS):
            target += labels.rows[2 * row + 1]
    return target


@scalar
def forward_class_layer(b: int, l: ClassLayer, loss: int, labels: Labels) -> None:
    """Write delta and the cost for image b.

    After a softmax, target − output is the negative gradient of the cross-entropy by the logits.
    C's cost leaves the target out of −target · ln(output), which matters only for mixed labels.
    """
    first, cost = b * l.classes, 0.0
    for k in prange(l.classes):
        target, output = target_of(labels, b, k), l.output[first + k]
        l.delta[first + k] = target - output
        if loss == SQUARED:
            cost += (target - output) * (target - output)
        elif loss == ABSOLUTE:
            l.delta[first + k] = 1 if target > output else -1
            cost += abs(target - output)
        elif target != 0:
            cost += -target * log(LEAST_PROBABILITY if output < LEAST_PROBABILITY else output)
    l.costs[b] = cost

    best = 0
    for k in range(l.classes):
        if l.output[first + k] > l.output[first + best]:
            best = k
    l.hits[b] = 1 if labels.counts[b] > 0 else 0
    for row in range(b * labels.capacity, b * labels.capacity + labels.counts[b]):
        if target_of(labels, b, int(labels.rows[2 * row])) > target_of(labels, b, best):
            l.hits[b] = 0
