import nets
import numpy as np
import pytest
from checks import worst

from pydarknet.backends.reference import Ops
from pydarknet.network.network import Network
from pydarknet.network.parameters import Parameters
from pydarknet.study.crosscheck.given_inputs import GIVEN_INPUTS, compare_given_inputs
from pydarknet.study.crosscheck.report import Comparison, Verdict, relative_error
from pydarknet.study.crosscheck.samples import random_batches
from pydarknet.study.crosscheck.trainer import CTrainer, our_parameters
from pydarknet.study.crosscheck.training import compare_on_their_own

OPTIONS = {
    "plain": {},
    "one subdivision": {"subdivisions": 1},
    "four subdivisions": {"batch": 8, "subdivisions": 4},
    "stopbackward": {"stem": {"stopbackward": 1}},
    "per-layer learning_rate": {"block": {"learning_rate": 0.25}, "stem": {"learning_rate": 0}},
    "burn-in and steps": {"burn_in": 2, "policy": "steps", "steps": "3", "scales": "0.1"},
    "momentum and decay": {"momentum": 0.5, "decay": 0.1},
}


def assert_agrees_given_cs_inputs(case, darknet, iterations):
    batches = random_batches(case.architecture, iterations, case.seed)
    report = Comparison(checks=compare_given_inputs(case, darknet, batches, 0))
    assert [check for check in report.checks if check.verdict != Verdict.AGREES] == []
    for column in "output", "delta", "gradient", "rolling", "update":
        assert worst(report, GIVEN_INPUTS, column) <= 1e-4


@pytest.mark.parametrize("seed", range(6))
def test_each_layer_fed_cs_input_and_delta_gives_cs_gradients(seed, make_case, darknet):
    assert_agrees_given_cs_inputs(make_case(nets.varied_net(seed, for_training=True), seed=seed), darknet, 1)


@pytest.mark.parametrize("name", OPTIONS)
def test_a_training_option_acts_as_in_c_at_every_iteration(name, make_case, darknet):
    assert_agrees_given_cs_inputs(make_case(nets.residual_net(7, **OPTIONS[name])), darknet, 3)


def test_four_iterations_follow_fixed_c(make_case, darknet):
    updates, rolling = [], []
    for seed, options in enumerate(OPTIONS.values()):
        case = make_case(nets.residual_net(seed, **options), seed=seed)
        batches = random_batches(case.architecture, 4, seed)
        first, _, _, fourth, _ = compare_on_their_own(case, darknet, batches, 0)
        assert first.errors["loss"] <= 1e-4
        assert not first.differs
        updates.append(fourth.errors["update"])
        rolling.append(fourth.errors["rolling"])
    assert np.median(updates) <= 1e-4
    assert max(updates) <= 1e-2  # in some nets a value near 0 takes the other slope
    assert max(rolling) <= 1e-4


def test_the_fix_changes_a_residual_net_and_no_other(make_case, darknet):
    def lost(cfg):
        case = make_case(cfg)
        return compare_on_their_own(case, darknet, random_batches(case.architecture, 1, 0), 0)[-1].errors[
            "update"
        ]

    assert lost(nets.residual_net(0)) > 0.1
    assert lost(nets.net(12, 8) + nets.conv(5, 3) + nets.conv(7) + nets.head((0, 1, 2))) == 0


def test_on_a_large_map_it_is_c_whose_statistics_are_off(make_case, darknet):
    """This is why `crosscheck` calls such a difference known. Float64 is the judge."""
    stem = nets.conv(4, 1) + nets.section("maxpool", size=1, stride=64)
    case = make_case(nets.net(640, 640, batch=2, subdivisions=1, learning_rate=0) + stem + nets.head((0,)))
    Parameters(case.architecture).save(case.weights)  # whose rolling statistics start at 0
    ((images, truths),) = random_batches(case.architecture, 1, 0)
    images[:, :, :400] = 0.5  # as letterboxing leaves it
    c = CTrainer(case, darknet, 0)
    c.step((images, truths))

    def variance(network):
        network.accumulate(images, truths)
        network.update(0)
        return our_parameters(network)[0, "rolling_variance"]

    exact = variance(Network(case.architecture, case.parameters(), device=Ops(dtype=np.float64)))
    assert relative_error(variance(case.network()), exact) < 1e-5
    assert relative_error(c.parameters()[0, "rolling_variance"], exact) > 1e-4
