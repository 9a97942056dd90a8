"""Whole networks: planning, fusion, threads, and what a caller may pass."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from nets import conv, head, net, residual_net, section, varied_net

from pydarknet.backends.reference import Ops
from pydarknet.errors import CfgError, DarknetError, DataError
from pydarknet.network.architecture import Architecture
from pydarknet.network.network import Network
from pydarknet.study.crosscheck.samples import lively_parameters, random_batches, random_truths


@pytest.fixture
def build(tmp_path):
    def build(text, device="cpu", **options):
        (tmp_path / "net.cfg").write_text(text)
        architecture = Architecture(tmp_path / "net.cfg")
        return Network(architecture, lively_parameters(architecture, 0), device=device, **options)

    return build


def train(network, iterations=2):
    """Every parameter after some iterations, less what it was."""

    def flat():
        parameters = network.device_parameters.to_host()
        return np.concatenate([a.ravel() for i in range(len(network.layers)) for a in parameters[i].values()])

    before = flat()
    for images, truths in random_batches(network.architecture, iterations, 0):
        network.accumulate(images, truths)
        network.update(1e-4)
    return flat() - before


def error(got, wanted):
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


def pixels(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


@pytest.mark.parametrize("seed", range(3))
def test_fusion_and_reuse_of_memory_change_nothing(build, seed):
    text = varied_net(seed) if seed else residual_net(seed)
    assert error(train(build(text, "reference")), train(build(text, "reference", keep=True))) < 1e-6


def test_mobile_blocks_run_as_one_unless_something_else_reads_them(build):
    def block(wide, narrow, stride=1, activation="relu"):
        depthwise = conv(wide, 3, groups=wide, stride=stride, activation=activation)
        return conv(wide) + depthwise + conv(narrow, activation="linear")

    text = net(45, 38) + conv(6, 3) + block(20, 8, stride=2)
    text += block(70, 8) + section("dropout") + section("shortcut", from_=-5)  # its output lies in the route
    text += block(24, 5) + block(24, 5, activation="logistic") + section("route", layers="-1,-6,-7")
    text += block(16, 8) + section("maxpool", size=2, stride=2) + head((0, 1))
    network, images = build(text), pixels(1, 3, 38, 45)
    (got,), (wanted,) = network.forward(images), build(text, "reference").forward(images)
    assert error(got, wanted) < 1e-5
    (plan,) = network.planner._plans.values()
    assert list(plan.recorded.bottlenecks) == [3, 6, 18]


def test_subdivisions_taken_at_once_give_the_same_update(build):
    class AllAtOnce(Ops):
        def subdivisions_at_once(self, subdivisions, *_):
            return subdivisions

    text = varied_net(1).replace("batch=4\nsubdivisions=2", "batch=6\nsubdivisions=3")
    apart, together = (train(build(text, kind(dtype=np.float64))) for kind in (Ops, AllAtOnce))
    assert error(together, apart) < 1e-6


def test_training_repeats_bit_for_bit_whichever_thread_takes_a_task(build):
    text = (
        net(64, 48)
        + conv(20, 3)
        + conv(40, 3)
        + conv(40, 3, groups=40)
        + conv(33, 3, stride=2)
        + head((0, 1))
    )
    first, second = (train(build(text, threads=5), 3) for _ in range(2))
    assert first.tobytes() == second.tobytes()


def test_a_batch_that_is_never_committed_leaves_no_trace(build):
    disturbed, (images, truths) = (
        build(residual_net(0)),
        random_batches(build(residual_net(0)).architecture, 1, 5)[0],
    )
    disturbed.accumulate(images * np.nan, truths)
    disturbed.loss(images, truths)
    assert train(disturbed).tobytes() == train(build(residual_net(0))).tobytes()


def test_inference_sees_an_update(build, tmp_path):
    network, images = build(residual_net(0)), pixels(1, 3, 24, 20)
    before = network.forward(images)[0]
    train(network)
    fresh = Network(network.architecture, network.device_parameters.to_host(), device="cpu")
    assert not np.array_equal(network.forward(images)[0], before)
    assert np.array_equal(network.forward(images)[0], fresh.forward(images)[0])


def test_any_batch_and_size_share_one_network(build):
    network, images = build(residual_net(0)), pixels(9, 3, 20, 28)
    alone = [network.forward(image[None])[1] for image in images]
    assert network.forward(pixels(2, 3, 96, 64))[1].shape[2:] == (48, 32)
    assert error(network.forward(images)[1], np.concatenate(alone)) < 1e-6


def test_two_threads_may_share_a_network(build):
    network, batches = build(residual_net(0)), [pixels(1, 3, 4 * side, 32) for side in range(4, 12)]
    expected = [network.forward(images)[0] for images in batches]
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(network.forward, batches * 20))
    assert all(np.array_equal(got[0], wanted) for got, wanted in zip(results, expected * 20, strict=True))


def test_numbas_threading_layer_is_never_started(build, tmp_path):
    train(build(residual_net(0)))
    script = """if True:
        import sys, numba, numpy, pydarknet
        net = pydarknet.load_network(sys.argv[1], device="cpu")
        net.train_step(numpy.zeros((4, 3, 16, 16), "f4"), [[]] * 4)
        net.detect(numpy.zeros((20, 20, 3), "u1"))
        numba.threading_layer()"""
    environment = os.environ | {"NUMBA_THREADING_LAYER": "workqueue"}
    command = [sys.executable, "-c", script, tmp_path / "net.cfg"]
    result = subprocess.run(
        command, env=environment, cwd=Path(__file__).parents[1], capture_output=True, text=True
    )
    assert "Threading layer is not initialized" in result.stderr


def test_any_number_of_truths_is_kept_unless_the_cfg_sets_max(build):
    truths = [random_truths(np.random.default_rng(0), 300, 4)]
    for options, count in ({}, 300), ({"max": 7}, 7):
        network = build(net(16, 16) + head(range(6), **options))
        assert network.loss(pixels(1, 3, 16, 16), truths)[0].stats.count == count


@pytest.mark.parametrize(
    "row",
    [
        (4, 0.5, 0.5, 0.1, 0.1),
        (-1, 0.5, 0.5, 0.1, 0.1),
        (0.5, 0.5, 0.5, 0.1, 0.1),
        (0, 120, 80, 30, 30),
        (0, 0.5, -0.1, 0.1, 0.1),
        (0, 0.5, 0.5, 0, 0.1),
        (0, np.nan, 0.5, 0.1, 0.1),
    ],
)
def test_a_truth_that_would_index_outside_the_grid_is_refused(build, row):
    good = 1, 0.5, 0.5, 0.2, 0.2
    with pytest.raises(DataError, match=r"image 2 has .* class from 0 to 3"):
        build(net(8, 8) + head((0,))).loss(pixels(4, 3, 8, 8), [[good, good], [], [row, good], [good]])


@pytest.mark.parametrize(
    ("images", "message"),
    [(np.zeros((1, 8, 8, 3), "f4"), r"\(N, 3, H, W\)"), (np.zeros((1, 3, 8, 8), "u1"), "floats in 0..1")],
)
def test_images_in_another_form_are_refused(build, images, message):
    with pytest.raises(DataError, match=message):
        build(net(8, 8) + head((0,))).forward(images)


def test_a_layers_output_needs_keep(build):
    network = build(residual_net(0))
    network.forward(pixels(1, 3, 16, 16))
    with pytest.raises(DarknetError, match="keep=True"):
        _ = network.layers[3].output


def test_a_size_that_breaks_a_route_names_the_nearest_that_work(build):
    with pytest.raises(CfgError, match=r"\[route\].*width=20 or 24 and height=16$"):
        build(residual_net(0)).forward(pixels(1, 3, 16, 22))


def test_a_later_reader_of_a_dropped_layer_sees_the_dropped_values_as_in_c(build):
    network = build(
        net(8, 8) + conv(5) + section("dropout") + section("route", layers=0) + head((0,)), keep=True
    )
    network.loss(pixels(2, 3, 8, 8), [[], []])
    kept = network.layers[2].output != 0
    assert 0.4 < kept.mean() < 0.6
    np.testing.assert_allclose(network.layers[2].output[kept], 2 * network.layers[0].output[kept])
