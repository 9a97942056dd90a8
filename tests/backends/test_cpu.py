"""The CPU engine with values and thread counts that random tests do not meet."""

from itertools import product

import numpy as np
import pytest

from pydarknet.activations import Activation
from pydarknet.backends import open_backend
from pydarknet.backends.cpu import filters
from pydarknet.backends.cpu.filters import Layout, Partition
from pydarknet.backends.geometry import Convolution, Window
from pydarknet.backends.reference import Ops
from pydarknet.dialect import PJREDDIE


def on_both(scenario):
    with np.errstate(all="ignore"):
        return scenario(open_backend("cpu", 1)), scenario(Ops())


def tensor(ops, shape, *odd_values):
    """Normal values, of which 1 in 500 is each of `odd_values`."""
    random, out = np.random.default_rng(0), ops.zeros(shape)
    out[...] = random.standard_normal(shape)
    for value in odd_values:
        out[random.random(shape) < 0.002] = value
    return out


@pytest.mark.parametrize("window", [Window(1, 1, 1, 0), Window(2, 2, 2, 1), Window(5, 1, 1, 4)])
def test_maxpool_treats_nan_and_infinity_as_the_reference_does(window):
    def scenario(ops):
        x = tensor(ops, (2, 13, 13, 19), np.inf, -np.inf, *[np.nan] * 10)
        plain, out, argmax = (ops.zeros((2, *window.output_size(13, 13), 19)) for _ in range(3))
        ops.maxpool(window, x, None, plain)
        ops.maxpool(window, x, argmax, out)
        return np.stack([plain, out, argmax])

    ours, reference = on_both(scenario)
    assert np.isnan(reference).any()
    np.testing.assert_array_equal(ours, reference)


def assert_no_nan_is_hidden(scenario):
    for ours, reference in zip(*on_both(scenario), strict=True):
        assert np.isnan(reference).any()
        assert np.isnan(ours[np.isnan(reference)]).all()


@pytest.mark.parametrize("activation", Activation)
def test_no_activation_hides_a_nan(activation):
    def scenario(ops):
        x, out = tensor(ops, (2, 13, 13, 19), np.nan), ops.zeros((2, 13, 13, 19))
        ops.activate(activation, x, None, None, out)
        return [out]

    assert_no_nan_is_hidden(scenario)


@pytest.mark.parametrize("activation", [Activation.LEAKY, Activation.RELU, Activation.MISH])
@pytest.mark.parametrize(
    ("size", "groups"), [(1, 1), (3, 1), (3, 16)], ids=["direct", "winograd", "depthwise"]
)
def test_no_convolution_hides_a_nan(size, groups, activation):
    conv = Convolution(window=Window(size, 1, 1, size - 1), channels=16, filters=16, groups=groups)

    def scenario(ops):
        x, weights = tensor(ops, (2, 13, 13, 16), np.nan), tensor(ops, conv.weight_shape)
        out, back, updates = ops.zeros(x.shape), ops.zeros(x.shape), ops.zeros(weights.shape)
        packed = {backward: ops.new_filters(conv, backward) for backward in (False, True)}
        for backward, room in packed.items():
            ops.pack_filters(conv, backward, weights, None, room)
        ops.conv_forward(conv, x, packed[False], None, activation, None, out)
        ops.conv_backward(conv, x, packed[True], None, back)
        gradient = ops.new_gradient(conv, 2 * 13 * 13)
        ops.conv_gradient(conv, x, tensor(ops, x.shape), gradient)
        ops.collect_gradient(conv, gradient, updates)
        return out, back, updates

    assert_no_nan_is_hidden(scenario)


def test_batch_norm_does_not_hide_a_nan():
    def scenario(ops):
        x, terms, scales = tensor(ops, (2, 13, 13, 19), np.nan), ops.zeros((1, 4, 19)), tensor(ops, 19)
        ops.batch_norm_terms(PJREDDIE.batch_norm, x, scales, scales, None, None, terms)
        return [terms]

    assert_no_nan_is_hidden(scenario)


@pytest.mark.parametrize("panel_width", [8, 16, 64])
def test_a_gradients_partition_covers_it_with_no_empty_task(panel_width, monkeypatch):
    monkeypatch.setattr(filters, "NR", panel_width)
    counts = [1, 3, 16, 31, 32, 33, 47, 63, 64, 65, 100, 127, 128, 129, 255, 256, 257, 1024, 2048]
    layouts = [Layout(1, *sides, taps, False, False) for *sides, taps in product(counts, counts, (1, 9))]
    layouts += [Layout(1, 1, outputs, 9, True, False) for outputs in counts]
    teams = [*range(1, 18), 24, 31, 32, 48, 64, 96, 128, 1024]
    for layout, threads, pixels in product(layouts, teams, (1, 3000, 10**6)):
        parts = Partition.of(layout, filters.gradient_copies(layout, pixels, threads), pixels, threads)
        assert (
            (parts.channel_parts - 1) * parts.channels < layout.inputs <= parts.channel_parts * parts.channels
        )
        assert (parts.panel_parts - 1) * parts.panels < layout.panels <= parts.panel_parts * parts.panels
        assert parts.copies == 1 or 1 < parts.copies * np.prod(layout.shape) <= 2**21
