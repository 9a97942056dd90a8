"""What the fork adds to training: `ema_alpha`, and its two kinds of `stopbackward`."""

import numpy as np
import pytest
from jobs import TINY

import pydarknet

IMAGES = np.random.default_rng(0).random((4, 3, 32, 32), np.float32)
TRUTHS = [[(1, 0.4, 0.6, 0.3, 0.3)]] * 4

devices = pytest.mark.parametrize("device", ["reference", "cpu"])


def load(tmp_path, device, net="", dropout="", weights=None, dialect="alexeyab", keep=False):
    text = TINY.replace("burn_in=4\nmax_batches=12\npolicy=steps", net)
    (tmp_path / "net.cfg").write_text(text.replace("[dropout]", f"[dropout]\n{dropout}"))
    return pydarknet.load_network(tmp_path / "net.cfg", weights, device=device, dialect=dialect, keep=keep)


def first_layer(net):
    return {name: array.copy() for name, array in net.device_parameters.to_host()[0].items()}


def run(net, steps):
    """The first layer's parameters after each step."""
    return [(net.train_step(IMAGES, TRUTHS), first_layer(net))[1] for _ in range(steps)]


@devices
def test_the_average_starts_half_way_and_replaces_the_weights_1000_iterations_before_the_end(
    tmp_path, device
):
    nets = [load(tmp_path, device, f"max_batches=2006\nema_alpha={alpha}") for alpha in (0, 0.75)]
    for net in nets:
        net.seen = 1001 * 4
    plain, averaged = (run(net, 5) for net in nets)  # iterations 1002 to 1006
    for name in "weights", "scales", "biases":
        mean = 0.75 * (0.75 * plain[1][name] + 0.25 * plain[2][name]) + 0.25 * plain[3][name]
        np.testing.assert_array_equal(averaged[3][name], plain[3][name])
        np.testing.assert_allclose(averaged[4][name], mean, rtol=1e-5, atol=1e-8)
    np.testing.assert_array_equal(averaged[4]["rolling_mean"], plain[4]["rolling_mean"])


@devices
def test_the_average_survives_a_resume(tmp_path, device):
    options = "max_batches=2006\nema_alpha=.75"
    whole = load(tmp_path, device, options)
    whole.seen = 1001 * 4
    run(whole, 3)
    whole.save_weights(tmp_path / "part.weights")
    resumed = load(tmp_path, device, options, weights=tmp_path / "part.weights")
    resumed.restore_optimizer(whole.optimizer_state())
    np.testing.assert_array_equal(run(resumed, 3)[-1]["weights"], run(whole, 3)[-1]["weights"])


@devices
def test_stopbackward_n_ends_after_n_iterations(tmp_path, device):
    steps = run(load(tmp_path, device, dropout="stopbackward=2"), 3)
    assert [step["biases"].any() for step in steps] == [False, False, True]
    assert steps[0]["rolling_mean"].any()


def test_the_original_takes_any_stopbackward_as_1(tmp_path):
    assert not run(load(tmp_path, "reference", dropout="stopbackward=2", dialect="pjreddie"), 3)[-1][
        "biases"
    ].any()


@devices
def test_below_stopbackward_1_the_fork_changes_nothing_and_uses_the_rolling_statistics(tmp_path, device):
    net = load(tmp_path, device, dropout="stopbackward=1", keep=True)
    net.device_parameters.states[0]["rolling_variance"] += 1
    before = first_layer(net)
    np.testing.assert_equal(run(net, 2)[-1], before)
    in_training = net.layers[0].output[-1]
    net.forward(IMAGES)
    np.testing.assert_allclose(net.layers[0].output[-1], in_training, atol=1e-6)
    assert net.device_parameters.to_host()[2]["biases"].any()
