"""What training saves and validates has the batch norm statistics of its own weights."""

import signal
from pathlib import Path

import numpy as np
import pytest
from jobs import BACKUP, CFG, DATA, edit

import pydarknet
from pydarknet.formats.data import read_data
from pydarknet.network.network import Network
from pydarknet.training import batch_norm, loop
from pydarknet.training.run import open_run

pytestmark = pytest.mark.usefixtures("job")


def train(*weights, **options):
    return pydarknet.train(DATA, CFG, *weights, seed=1, device="reference", **options)


def load(weights):
    return pydarknet.load_network(CFG, weights, device="reference")


def statistics(net):
    return [net.parameters()[i][name].copy() for i in (0, 2) for name in ("rolling_mean", "rolling_variance")]


def settled(weights, **options):
    """What C's rolling average tends to on the same images, if the weights stand still."""
    edit(probability=0)
    with open_run(
        read_data(DATA), Path(CFG), weights, clear=True, seed=1, device="reference", **options
    ) as run:
        net, batches = run.network, range(batch_norm.FIRST, batch_norm.FIRST + batch_norm.BATCHES)
        net.set_statistics([{0: np.zeros((2, 4)), 2: np.zeros((2, 8))}])
        with loop.open_loader(run, range(2), batches) as loader:
            for batch in loader:
                net.accumulate(*batch)
                net.update(0.0)
    reached = 1 - (1 - net.dialect.batch_norm.rolling_rate) ** (2 * len(batches))
    return [values / reached for values in statistics(net)]


def assert_settled(weights, **options):
    """The rolling average weighs later batches a little more."""
    for ours, theirs in zip(statistics(load(weights)), settled(weights, **options), strict=True):
        assert np.linalg.norm(ours - theirs) < 0.05 * np.linalg.norm(theirs)


@pytest.mark.parametrize(("dialect", "random"), [("pjreddie", 0), ("alexeyab", 0), ("alexeyab", 1)])
def test_the_weights_of_one_iteration_have_settled_statistics(dialect, random):
    edit(max_batches=1, random=random)
    assert_settled(train(dialect=dialect), dialect=dialect)


def test_images_beyond_those_in_memory_count_the_same(monkeypatch):
    expected = train().read_bytes()
    monkeypatch.setattr(batch_norm, "KEPT_IMAGES", 4)
    assert train().read_bytes() == expected


@pytest.mark.parametrize("stop", ["signal", "callback", "clock"])
def test_a_backup_that_was_not_planned_has_them_too(stop, monkeypatch):
    def callback(report):
        if report.step.iteration == 3:
            if stop == "signal":
                signal.raise_signal(signal.SIGINT)
            elif stop == "callback":
                raise StopIteration

    monkeypatch.setattr(loop, "BACKUP_SECONDS", 0 if stop == "clock" else 600)
    monkeypatch.setattr(loop, "SIGNAL_SECONDS", 600)
    if stop == "signal":
        with pytest.raises(KeyboardInterrupt):
            train(callback=callback)
    else:
        train(callback=callback)
    edit(max_batches=13)
    assert_settled(BACKUP / "tiny.backup")


def count_passes(monkeypatch):
    passes, original = [], Network.batch_statistics
    monkeypatch.setattr(Network, "batch_statistics", lambda *both: passes.append(1) or original(*both))
    return passes


def test_on_a_slow_machine_a_signal_waits_for_one_subdivision(monkeypatch):
    passes = count_passes(monkeypatch)
    monkeypatch.setattr(loop, "SIGNAL_SECONDS", -1)
    with pytest.raises(KeyboardInterrupt):
        train(callback=lambda report: signal.raise_signal(signal.SIGINT))
    assert len(passes) == 1
    assert load(BACKUP / "tiny.backup").iteration == 1


@pytest.mark.parametrize(("batch_normalize", "expected"), [(0, 0), (1, 2 * 8)])
def test_validation_and_all_files_of_an_iteration_share_one_measurement(
    batch_normalize, expected, monkeypatch
):
    passes = count_passes(monkeypatch)
    edit(batch_normalize=batch_normalize)
    final = train(validate=True)
    assert len(passes) == expected
    assert final.read_bytes() == (BACKUP / "tiny_best.weights").read_bytes()


def test_what_is_learned_stays_the_same(monkeypatch):
    monkeypatch.setattr(loop, "BACKUP_EVERY", 2)
    measured = load(train()).parameters()
    monkeypatch.setattr(batch_norm.BatchNormStatistics, "measure", lambda *_, **__: None)
    rolling = load(train()).parameters()
    for layer in 0, 2, 3:
        for name, values in measured[layer].items():
            assert np.array_equal(values, rolling[layer][name]) != name.startswith("rolling")


def test_frozen_layers_keep_their_statistics():
    before = statistics(load(start := train(dialect="alexeyab").rename("start.weights")))
    edit(probability=".1\nstopbackward=1", hue=0.4)
    after = statistics(load(train(start, clear=True)))
    assert [np.array_equal(*pair) for pair in zip(before, after, strict=True)] == [True, True, False, False]


@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_after_measuring_a_subdivision_inference_gives_the_outputs_of_training(device):
    edit(probability=0)
    net = pydarknet.load_network(CFG, device=device)
    images, truths = np.random.default_rng(0).random((2, 3, 32, 32), np.float32), [[], []]
    net.forward(images)
    net.measure_statistics(images)
    np.testing.assert_allclose(net.forward(images)[0], net.loss(images, truths)[0].output, atol=1e-4)


def test_layers_that_share_parameters_share_the_mean_of_their_statistics():
    layer = "[convolutional]\nbatch_normalize=1\nfilters=4\nsize=1\nactivation=leaky\n"
    text = Path(CFG).read_text().replace("[dropout]", f"{layer}{layer}share_index=1\n[dropout]")
    Path(CFG).write_text(text)
    net = pydarknet.load_network(CFG, device="reference", keep=True)
    net.measure_statistics(np.random.default_rng(0).random((2, 3, 32, 32), np.float32))
    shared = net.parameters()[1]
    inputs = np.mean([net.layers[i].output.mean(axis=(0, 2, 3)) for i in (0, 1)], axis=0)
    np.testing.assert_allclose(shared["rolling_mean"], shared["weights"][:, :, 0, 0] @ inputs, atol=1e-5)
