"""[yolo] on the same logits as C: output, delta, cost and the figures of the Region line."""

import nets
import numpy as np
import pytest

from pydarknet.loss.report import IGNORED, PROMOTED
from pydarknet.study.crosscheck.given_inputs import LOSSES, compare_given_inputs
from pydarknet.study.crosscheck.samples import random_truths

W, H = 13, 10
RANDOM = np.random.default_rng(0)
SOME = random_truths(RANDOM, 12, nets.CLASSES)
BORDERS = [[1, i / W, j / H, 0.3, 0.4] for i, j in zip(range(1, W), [*range(1, H), 3, 6, 7], strict=True)]

CASES = {
    "ordinary": (SOME, {}),
    "no truths": ([], {}),
    "90 truths": (random_truths(RANDOM, 90, nets.CLASSES), {}),
    "two truths in one slot": ([[1, 0.51, 0.52, 0.3, 0.3], [3, 0.52, 0.53, 0.31, 0.29]], {}),
    "the same class twice in one slot": ([[0, 0.51, 0.52, 0.3, 0.3], [0, 0.52, 0.53, 0.31, 0.29]], {}),
    "centres on cell borders": (BORDERS, {}),
    "ignore_thresh": (SOME, {"ignore_thresh": 0.2}),
    "truth_thresh": (SOME, {"ignore_thresh": 0.2, "truth_thresh": 0.35}),
    "truth_thresh below ignore_thresh": (SOME, {"ignore_thresh": 0.7, "truth_thresh": 0.3}),
    "more truths than max": (SOME, {"max": 5}),
}


def bare_yolo(mask, **options):
    """A max pool of size 1 changes nothing, so the images are the logits. C crashes going back through it."""
    channels = len(mask) * (5 + nets.CLASSES)
    net = nets.net(W, H, channels=channels, batch=2, subdivisions=1)
    return net + nets.section("maxpool", size=1, stopbackward=1) + nets.yolo(mask, **options)


def batch(mask, truths):
    logits = np.random.default_rng(1).normal(0, 1, (2, len(mask) * (5 + nets.CLASSES), H, W))
    return logits.astype(np.float32), [SOME[:2], np.array(truths, np.float32).reshape(-1, 5)]


@pytest.mark.parametrize("mask", [(0, 1, 2), (4, 1)], ids=str)
@pytest.mark.parametrize("name", CASES)
def test_output_delta_cost_and_figures_are_within_1e_5_of_c(name, mask, make_case, darknet):
    truths, options = CASES[name]
    checks = compare_given_inputs(make_case(bare_yolo(mask, **options)), darknet, [batch(mask, truths)], 0)
    (errors,) = (check.errors for check in checks if check.table == LOSSES)
    assert list(errors) == ["output", "delta", "cost", "figures"]
    assert max(errors.values()) <= 1e-5


def test_the_cases_are_what_their_names_say(make_case):
    def loss(name):
        truths, options = CASES[name]
        return make_case(bare_yolo((0, 1, 2), **options)).network().loss(*batch((0, 1, 2), truths))[0]

    first, second = loss("two truths in one slot").assignments[1]
    assert first.location == second.location
    assert {IGNORED, PROMOTED} <= set(loss("truth_thresh").roles.ravel())
    assert len(loss("centres on cell borders").assignments[1]) == len(BORDERS)
