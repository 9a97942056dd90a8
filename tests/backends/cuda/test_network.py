"""Whole passes, through the eager first run, the capture and the replays, against the reference."""

import logging
import re

import nets
import numpy as np
import pytest
from backends.cuda.devices import DEVICES, open_device
from backends.cuda.nets import HEADS, SUBDIVISIONS, convolution, make_batch, write_cfg

from pydarknet.activations import Activation
from pydarknet.backends.cuda.arrays import CupyOps
from pydarknet.backends.geometry import Window
from pydarknet.backends.reference import Ops
from pydarknet.network.architecture import Architecture
from pydarknet.network.network import Network
from pydarknet.network.parameters import Parameters
from pydarknet.study.crosscheck.samples import random_batches


def open_network(cfg, ops):
    architecture = Architecture(cfg)
    parameters = Parameters(architecture)
    for layer in architecture.layers:
        parameters[layer.index].get("rolling_variance", np.zeros(0)).fill(1)
    return Network(architecture, parameters, device=ops)


def momentum(network):
    return np.concatenate([x.ravel() for name, x in network.optimizer_state().items() if "updates" in name])


def assert_close(actual, expected, tolerance):
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max() <= tolerance * np.abs(expected).max()


def assert_trains_as_the_reference(cfg, ops, tolerance, steps=3):
    ours, reference = open_network(cfg, ops), open_network(cfg, Ops())
    for step in range(steps):
        images, truths = make_batch(step)
        found, expected = (np.ravel(net.accumulate(images, truths)) for net in (ours, reference))
        assert [head.count for head in found] == [head.count for head in expected]
        for name in "cost", "iou", "any_objectness":
            assert_close(
                *(np.array([getattr(x, name) for x in heads]) for heads in (found, expected)), tolerance
            )
        for net in ours, reference:
            net.update(0.001 * (step + 1))
        for outputs in zip(ours.forward(images[:3]), reference.forward(images[:3]), strict=True):
            assert_close(*outputs, tolerance)

    for name, expected in reference.optimizer_state().items():
        if expected.any():
            assert_close(ours.optimizer_state()[name], expected, tolerance)
    for layer in ours.architecture.layers:
        for name, expected in reference.device_parameters.to_host()[layer.index].items():
            assert_close(ours.device_parameters.to_host()[layer.index][name], expected, tolerance)


@pytest.mark.parametrize("head", HEADS)
def test_training_and_detection_equal_the_reference(cuda, head, tmp_path, caplog):
    assert_trains_as_the_reference(write_cfg(tmp_path, head), cuda, 1e-4)
    warnings = [record.message for record in caplog.records if record.levelno >= logging.WARNING]
    assert not [text for text in warnings if "so the dialect is" not in text]


def test_adam_equals_the_reference(cuda, tmp_path):
    """Adam divides by a gradient's size, which would magnify the rounding of those near 0 but for eps."""
    assert_trains_as_the_reference(write_cfg(tmp_path, options="adam=1\neps=.01"), cuda, 1e-4)


def test_subdivisions_one_at_a_time_give_the_same(cuda, tmp_path, monkeypatch):
    monkeypatch.setattr(cuda, "subdivisions_at_once", lambda *_: 1)
    assert_trains_as_the_reference(write_cfg(tmp_path), cuda, 1e-4, steps=2)


def test_the_reference_runs_on_the_gpus_arrays(cuda, tmp_path):
    assert_trains_as_the_reference(write_cfg(tmp_path), CupyOps(cuda.device), 1e-4, steps=1)


@pytest.mark.parametrize(
    ("device", "precision", "bits"),
    [("kernels-on-host", "bf16", 7), ("on-gpu", "bf16", 7), ("on-gpu", "tf32", 10)],
)
def test_a_lower_precision_differs_by_a_few_of_its_roundings(device, precision, bits, tmp_path):
    """The net is smooth, since rounding moves an input past a kink, and changes the winner of a pool."""
    cfg = write_cfg(tmp_path)
    cfg.write_text(re.sub(r"(?<=maxpool]\nsize=)\d", "1", cfg.read_text().replace("leaky", "swish")))
    both = open_network(cfg, open_device(device, precision)), open_network(cfg, Ops())
    images, truths = make_batch(0)
    for _ in range(3):
        for outputs in zip(*(net.forward(images) for net in both), strict=True):
            assert_close(*outputs, 4 * 2**-bits)
        for net in both:
            net.accumulate(images, truths)
    for net in both:
        net.update(0.001)
    found, expected = map(momentum, both)
    assert np.linalg.norm(found - expected) < 4 * 2**-bits * np.linalg.norm(expected)


@pytest.mark.parametrize("device", DEVICES)
def test_a_pool_of_small_integers_is_exact_in_bfloat16(device):
    def pooled(ops):
        random, window = np.random.default_rng(0), Window(3, 2, 2, 2)
        x, back = (ops.zeros((2, 7, 7, 8), ops.map_dtype) for _ in range(2))
        delta, out, argmax = (ops.zeros((2, 4, 4, 8), ops.map_dtype) for _ in range(3))
        for given in x, delta:
            ops.copy(ops.from_host(random.integers(-9, 9, given.shape).astype(np.float32)), given)
        ops.maxpool(window, x, argmax, out)
        ops.maxpool_backward(window, argmax, delta, None, back)
        return ops.to_host(out), ops.to_host(back)

    np.testing.assert_equal(pooled(open_device(device, "bf16")), pooled(Ops()))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("count", [4096, 4095], ids=["packs", "single"])
def test_bfloat16_is_rounded_as_numpy_rounds_it(device, count):
    ops = open_device(device, "bf16")
    values = np.random.default_rng(0).standard_normal(count, np.float32)
    values[:6] = np.nan, np.inf, -np.inf, 1 + 2**-8, 1 + 3 * 2**-8, 3.4e38  # with two ties
    narrow = ops.zeros(count, ops.map_dtype)
    ops.copy(ops.from_host(values), narrow)
    np.testing.assert_array_equal(ops.to_host(narrow), values.astype(ops.map_dtype).astype(np.float32))


def test_images_on_the_gpu_give_the_same_outputs(cuda, tmp_path):
    network, (images, _) = open_network(write_cfg(tmp_path), cuda), make_batch(0)
    assert_close(network.forward(cuda.from_host(images))[0], network.forward(images)[0], 1e-6)


def test_a_pass_is_one_graph_that_takes_every_subdivision(tmp_path):
    ops = open_device("kernels-on-host")
    network = open_network(write_cfg(tmp_path), ops)
    for _ in range(3):
        assert len(network.accumulate(*make_batch(0))) == SUBDIVISIONS
    (graph,) = ops.device.graphs
    assert [graph.count(f"cudnn {result}") for result in "ywx"] == [7, 7, 6]  # the image needs no delta


def test_a_graph_is_recorded_again_after_scratch_memory_has_moved():
    ops = open_device("kernels-on-host")
    total = ops.zeros(4)
    small = ops.compile([("bias_gradient", (ops.from_host(np.ones((1, 2, 3, 4))), total))])
    for _ in range(3):
        small()
    assert len(ops.device.graphs) == 1
    ops.bias_gradient(ops.zeros((1, 1, 1, 64)), ops.zeros(64))
    small()
    assert len(ops.device.graphs) == 2
    assert total.tolist() == [4 * 6] * 4


def test_an_inherited_operation_runs_between_two_graphs(cuda, monkeypatch):
    def square(ops, x):
        x[...] = x * x

    monkeypatch.setattr(Ops, "square", square, raising=False)
    x = cuda.from_host(np.ones(4))
    double = "combine", (2.0, x, 0.0, None, x)
    run = cuda.compile([double, ("square", (x,)), double])
    for expected in 8, 512, 2**21:
        run()
        assert cuda.to_host(x).tolist() == [expected] * 4


@pytest.mark.parametrize(("free", "expected"), [(10, 1), (100, 3), (150, 6), (200, 6), (250, 12)])
def test_as_many_subdivisions_as_fit_run_at_once(free, expected):
    ops = open_device("kernels-on-host")
    ops.device.memory = free
    assert ops.subdivisions_at_once(12, 10, 50) == expected
    ops.device.memory = 0  # now the arena has it
    assert ops.subdivisions_at_once(12, 10, 50) == expected


@pytest.mark.parametrize("device", ["on-gpu"])
def test_nccl_takes_part_in_an_update(device, tmp_path):
    """With one GPU there is nothing to add, so this shows only that the calls are right."""
    ops, alone = open_device(device), open_network(write_cfg(tmp_path), open_device(device))
    if not ops.device.has_nccl():
        pytest.skip("NCCL is not installed")
    network = open_network(write_cfg(tmp_path), ops)
    network.device_parameters.share_batches(ops.device.nccl_adder(0, 1, ops.device.nccl_id()), leads=True)
    for net in network, alone:
        net.accumulate(*make_batch(0))
        net.update(0.001)
    assert_close(*(net.device_parameters.to_host()[0]["weights"] for net in (network, alone)), 1e-5)


def test_the_rarer_layers_equal_the_reference(cuda, tmp_path):
    cfg = write_cfg(tmp_path)
    rarer = [
        convolution(8, 1, "logistic"),
        "[sam]\nfrom=-2\n",
        "[avgpool]\n",
        "[scale_channels]\nfrom=-2\n",
        convolution(1, 1, "logistic"),
        "[scale_channels]\nfrom=-2\nscale_wh=1\n",
        "[reorg]\nstride=2\n",
        "[upsample]\nstride=2\n",
    ]
    before, last, after = cfg.read_text().rpartition("[convolutional]")
    cfg.write_text("".join([before, convolution(8, 1), *rarer, last, after]))
    assert_trains_as_the_reference(cfg, cuda, 1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_every_layer_and_option_of_the_original_equals_the_reference(cuda, seed, tmp_path):
    (tmp_path / "net.cfg").write_text(nets.varied_net(seed, for_training=True))
    ours, reference = both = [open_network(tmp_path / "net.cfg", ops) for ops in (cuda, Ops())]
    (batch,) = random_batches(ours.architecture, 1, seed)
    for net in both:
        net.accumulate(*batch)
        net.update(0.001)
    for outputs in zip(ours.forward(batch[0]), reference.forward(batch[0]), strict=True):
        assert_close(*outputs, 1e-4)
    assert_close(momentum(ours), momentum(reference), 1e-4)


def test_a_sweep_refuses_a_map_whose_rows_lie_apart(cuda):
    x = cuda.zeros((1, 4, 5, 4))[:, :, :4]
    with pytest.raises(ValueError, match="strides"):
        cuda.activate(Activation.LEAKY, x, None, None, x)


def test_a_pool_over_more_images_than_a_grid_has_rows(cuda):
    """[scale_channels] with scale_wh=1 takes each pixel for an image."""
    x, out = np.random.default_rng(0).random((2**16, 1, 2, 1), np.float32), cuda.zeros((2**16, 1, 1, 1))
    cuda.avgpool(cuda.from_host(x), out)
    assert_close(cuda.to_host(out), x.mean(axis=2, keepdims=True), 1e-6)


@pytest.mark.parametrize("channels", [4, 3], ids=["packs", "single"])
def test_a_pool_hides_no_nan(cuda, channels):
    def pooled(ops):
        random = np.random.default_rng(0)
        x = random.choice([np.nan, np.inf, -np.inf, *range(20)], (2, 7, 7, channels))
        out, argmax = (ops.zeros((2, 4, 4, channels)) for _ in range(2))
        ops.maxpool(Window(3, 2, 2, 2), ops.from_host(x), argmax, out)
        return ops.to_host(out), ops.to_host(argmax)

    assert np.isnan(pooled(Ops())[0]).any()
    np.testing.assert_equal(pooled(cuda), pooled(Ops()))


def test_the_estimate_of_scratch_memory_is_what_convolutions_take(tmp_path):
    ops = open_device("kernels-on-host")
    network = open_network(write_cfg(tmp_path), ops)
    network.accumulate(*make_batch(0))
    (plan,) = network.planner._plans.values()
    assert ops.scratch_bytes(plan.recorded.tape.calls) == sum(len(ops._scratches[name]) for name in "xwy")


def test_free_memory_is_this_processs_share_less_cudnns_workspace():
    ops = open_device("kernels-on-host")
    ops.device.memory, ops.device.workspace_limit = 1000, 100
    assert ops.free_bytes() == 900
    ops.share_memory(2)
    ops.device.memory, ops.device.used_bytes = 700, lambda: 300
    assert ops.free_bytes() == 500 - 300 - 100
