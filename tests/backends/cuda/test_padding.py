"""Channels are padded for tensor cores, and the padding never reaches a result."""

import numpy as np
import pytest
from backends.cuda.devices import DEVICES, open_device

from pydarknet.activations import Activation
from pydarknet.backends.geometry import Convolution, Window
from pydarknet.backends.reference import Ops

THREE_BY_THREE = Window(3, 1, 1, 2)


def convolve(ops, conv, x, weights, delta):
    """The output, the input's delta and the weights' gradient."""
    x, weights, delta = map(ops.from_host, (x, weights, delta))
    out, back, updates = (ops.zeros(like.shape) for like in (delta, x, weights))
    filters, gradient = ops.new_filters(conv, False), ops.new_gradient(conv, 1)
    ops.pack_filters(conv, False, weights, None, filters)
    ops.conv_forward(conv, x, filters, None, Activation.LINEAR, None, out)
    ops.conv_backward(conv, delta, filters, None, back)
    ops.conv_gradient(conv, x, delta, gradient)
    ops.collect_gradient(conv, gradient, updates)
    return [ops.to_host(result) for result in (out, back, updates)]


def shapes(conv):
    return (2, 3, 4, conv.channels), conv.weight_shape, (2, 3, 4, conv.filters)


@pytest.mark.parametrize(
    ("precision", "conv", "expected"),
    [
        ("tf32", Convolution(THREE_BY_THREE, 3, 32), (32, 3, 3, 4)),
        ("bf16", Convolution(THREE_BY_THREE, 3, 32), (32, 3, 3, 8)),
        ("tf32", Convolution(THREE_BY_THREE, 64, 255), (256, 3, 3, 64)),
        ("tf32", Convolution(THREE_BY_THREE, 12, 18), (20, 3, 3, 12)),
        ("bf16", Convolution(THREE_BY_THREE, 12, 18), (24, 3, 3, 16)),
        ("bf16", Convolution(THREE_BY_THREE, 6, 6, groups=6), (6, 3, 3, 1)),
    ],
)
def test_channels_fill_whole_16_bytes_unless_they_are_in_groups(precision, conv, expected):
    ops = open_device("kernels-on-host", precision)
    assert ops.new_filters(conv, False).shape == ops.new_gradient(conv, 1).shape == expected


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", ["fp32", "tf32", "bf16"])
@pytest.mark.parametrize(("channels", "filters"), [(3, 16), (8, 255), (5, 7), (1, 1)])
def test_a_padded_convolution_is_exact_though_scratch_memory_held_nan(device, precision, channels, filters):
    """Sums of -1, 0 and 1 that stay below 256 are exact in every precision."""
    ops, wider = open_device(device, precision), Convolution(THREE_BY_THREE, 9, 257)
    convolve(ops, wider, *(np.full(shape, np.nan) for shape in shapes(wider)))

    conv, random = Convolution(THREE_BY_THREE, channels, filters), np.random.default_rng(0)
    arrays = [random.integers(-1, 2, shape).astype(np.float32) for shape in shapes(conv)]
    for found, expected in zip(convolve(ops, conv, *arrays), convolve(Ops(), conv, *arrays), strict=True):
        assert 0 < abs(expected).max() < 256
        np.testing.assert_allclose(found, expected, rtol=0, atol=0.01)  # an engine may be Winograd's
