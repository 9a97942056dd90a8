"""Every fast operation against the float64 reference, on random shapes, inside guard bands."""

import numpy as np
import pytest
from backends.cuda.devices import DEVICES, open_device

from pydarknet.activations import Activation
from pydarknet.backends import open_backend
from pydarknet.backends.geometry import Convolution, Window
from pydarknet.backends.reference import FoldedConvolution, Ops
from pydarknet.dialect import PJREDDIE, PJREDDIE_CPU

GUARD = 64
TOLERANCE = 2e-6
WINOGRAD_TOLERANCE = 5e-6  # its transforms subtract large, nearly equal sums
CHANNELS = (1, 2, 3, 4, 6, 8, 12, 16, 17, 24, 31, 32, 47, 64, 65, 100, 130)


@pytest.fixture(scope="module", params=["cpu-1", "cpu-2", "cpu-7", *DEVICES])
def ops(request):
    if request.param in DEVICES:
        return open_device(request.param)
    device, _, threads = request.param.partition("-")
    return open_backend(device, int(threads) if threads else None)


class Bench:
    """Hands out arrays that lie in a field of NaN, which spoils whatever reads it and shows any write."""

    def __init__(self, ops, seed):
        self.ops, self.random, self.fields, self.calls = ops, np.random.default_rng(seed), [], []

    def put(self, values):
        """A tensor becomes some channels of a wider one, as under a route."""
        before, after = self.random.integers(0, 2, 2) * self.random.integers(0, 9, 2) * (values.ndim == 4)
        return self._embed(values, before, after)

    def dense(self, values):
        return self._embed(values, 0, 0)

    def _embed(self, values, before, after):
        shape = (*values.shape[:-1], before + values.shape[-1] + after)

        def inside(field):
            return field[GUARD:-GUARD].reshape(shape)[..., before : shape[-1] - after]

        host = np.full(np.prod(shape) + 2 * GUARD, np.nan, np.float32)
        inside(host)[...] = values
        field = self.ops.from_host(host)
        self.fields.append((field, inside))
        return inside(field)

    def normal(self, *shape):
        return self.put(self.random.standard_normal(shape))

    def maybe(self, *shape):
        return self.normal(*shape) if self.random.random() < 0.5 else None

    def out(self, *shape):
        return self.put(np.full(shape, np.nan))

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def shape(self):
        return (
            self.pick(1, 2, 3),
            self.random.integers(1, 24),
            self.random.integers(1, 24),
            self.pick(*CHANNELS),
        )

    def call(self, name, *arguments):
        self.calls.append((name, arguments))

    def run(self, scenario):
        results = scenario(self)
        self.ops.compile(self.calls)()
        for field, inside in self.fields:
            host = np.array(self.ops.to_host(field))
            inside(host)[...] = np.nan
            assert np.isnan(host).all(), "an operation wrote outside its array"
        return [np.array(self.ops.to_host(result)) for result in results]


def check(ops, scenario, seeds, tolerance=TOLERANCE):
    for seed in range(seeds):
        expected = Bench(Ops(dtype=np.float64), seed).run(scenario)
        for got, wanted in zip(Bench(ops, seed).run(scenario), expected, strict=True):
            assert got.shape == wanted.shape
            assert np.linalg.norm(got - wanted) <= tolerance * max(np.linalg.norm(wanted), 1), f"seed {seed}"


def convolve(bench, conv, n, h, w):
    """Forward, backward and the gradient, which is taken twice to see it add up."""
    h, w = max(h, conv.window.span), max(w, conv.window.span)
    out_shape = (n, *conv.window.output_size(h, w), conv.filters)
    x, delta = bench.normal(n, h, w, conv.channels), bench.normal(*out_shape)
    weights = bench.dense(bench.random.standard_normal(conv.weight_shape))
    updates = bench.dense(bench.random.standard_normal(conv.weight_shape))
    out, back, ops = bench.out(*out_shape), bench.out(*x.shape), bench.ops
    filters, backward_filters = ops.new_filters(conv, False), ops.new_filters(conv, True)
    gradient = ops.new_gradient(conv, bench.pick(1, 3000, 10**6))
    activation = bench.pick(Activation.LINEAR, Activation.LEAKY, Activation.MISH)

    bench.call("pack_filters", conv, False, weights, bench.maybe(conv.filters), filters)
    bench.call("pack_filters", conv, True, weights, None, backward_filters)
    bench.call(
        "conv_forward", conv, x, filters, bench.maybe(conv.filters), activation, bench.maybe(*out_shape), out
    )
    bench.call("conv_backward", conv, delta, backward_filters, bench.maybe(*x.shape), back)
    for times in 2, 1:
        for _ in range(times):
            bench.call("conv_gradient", conv, x, delta, gradient)
        bench.call("collect_gradient", conv, gradient, updates)
    return out, back, updates


def random_window(bench):
    size = bench.pick(1, 1, 2, 3, 3, 4, 5)
    stride = bench.pick(1, 1, 2, 3)
    padding = 2 * bench.pick(size // 2, size // 2, 0, 1, 3)
    return Window(size, stride, bench.pick(stride, stride, 1, 2), padding, bench.pick(1, 1, 1, 2))


def test_convolution_with_any_window(ops):
    def scenario(bench):
        n, h, w, channels = bench.shape()
        return convolve(bench, Convolution(random_window(bench), channels, bench.pick(*CHANNELS)), n, h, w)

    check(ops, scenario, 50, WINOGRAD_TOLERANCE)


def test_convolution_in_groups(ops):
    def scenario(bench):
        groups, (n, h, w, _) = bench.pick(2, 3, 5), bench.shape()
        channels, filters = groups * bench.pick(1, 2, 7, 16), groups * bench.pick(1, 2, 9, 20)
        return convolve(bench, Convolution(random_window(bench), channels, filters, groups), n, h, w)

    check(ops, scenario, 20, WINOGRAD_TOLERANCE)


def test_depthwise_convolution(ops):
    def scenario(bench):
        n, h, w, channels = bench.shape()
        return convolve(bench, Convolution(random_window(bench), channels, channels, channels), n, h, w)

    check(ops, scenario, 30)


def test_three_by_three_convolution_with_ragged_tiles(ops):
    def scenario(bench):
        stride, (n, h, w, _) = bench.pick(1, 2), bench.shape()
        sides = stride * bench.pick(16, 17, 40, 64, 65, 150), stride * bench.pick(16, 21, 32, 70, 140)
        window = Window(3, stride, stride, bench.pick(2, 2, 0, 4, 6))
        return convolve(
            bench, Convolution(window, *sides), n, stride * h - n % stride, stride * w - h % stride
        )

    check(ops, scenario, 40, WINOGRAD_TOLERANCE)


@pytest.mark.parametrize(
    ("size", "stride", "channels", "filters", "groups", "n", "h", "w"),
    [
        (3, 1, 3, 16, 1, 1, 9, 700),
        (3, 1, 24, 20, 1, 2, 70, 61),
        (3, 1, 300, 280, 1, 1, 5, 6),
        (3, 1, 256, 512, 1, 1, 13, 13),
        (3, 2, 200, 270, 1, 2, 5, 300),
        (1, 1, 520, 300, 1, 3, 13, 13),
        (1, 1, 6, 36, 1, 32, 20, 20),
        (3, 2, 240, 240, 240, 2, 9, 330),
        (3, 1, 36, 36, 36, 1, 80, 80),
    ],
)
def test_convolution_that_spans_many_blocks(ops, size, stride, channels, filters, groups, n, h, w):
    conv = Convolution(Window(size, stride, stride, size - 1), channels, filters, groups)
    check(ops, lambda bench: convolve(bench, conv, n, h, w), 1, WINOGRAD_TOLERANCE)


@pytest.mark.parametrize("activation", Activation, ids=lambda kind: kind.name)
def test_activation_in_both_directions(ops, activation):
    def scenario(bench):
        shape = bench.shape()
        x, out, back = (
            bench.put(4 * bench.random.standard_normal(shape)),
            bench.out(*shape),
            bench.out(*shape),
        )
        bench.call("activate", activation, x, None, bench.maybe(*shape), out)
        bench.call("activate_backward", activation, x, bench.normal(*shape), back)
        return out, back

    check(ops, scenario, 3)


@pytest.mark.parametrize("activation", Activation, ids=lambda kind: kind.name)
def test_activation_keeps_nan_and_survives_large_values(ops, activation):
    x = ops.from_host(np.array([[[[np.nan, -1e4, -100, 100, 1e4]]]], np.float32))
    out = ops.zeros(x.shape)
    ops.compile([("activate", (activation, x, None, None, out))])()
    assert np.isfinite(ops.to_host(out)).ravel().tolist() == [False, True, True, True, True]


@pytest.mark.parametrize("norm", [PJREDDIE.batch_norm, PJREDDIE_CPU.batch_norm], ids=["gpu", "cpu"])
def test_batch_norm_in_both_directions(ops, norm):
    def scenario(bench):
        groups, (n, h, w, c) = bench.pick(1, 1, 2, 3), bench.shape()
        shape, activation = (groups * n, h + 3, w + 1, c), bench.pick(Activation.LINEAR, Activation.SWISH)
        x, scales = bench.put(2 + bench.random.standard_normal(shape)), bench.normal(c)
        terms, sums = bench.out(groups, 4, c), bench.normal(2, c)
        out, back, gradients = bench.out(*shape), bench.out(*shape), (bench.normal(c), bench.normal(c))
        bench.call("batch_norm_terms", norm, x, scales, bench.normal(c), bench.normal(groups), sums, terms)
        bench.call("activate", activation, x, terms, bench.maybe(*shape), out)
        bench.call(
            "batch_norm_backward", norm, activation, x, terms, scales, bench.normal(*shape), *gradients, back
        )
        return terms, sums, out, back, *gradients

    check(ops, scenario, 20, 1e-5)  # float32 sums over as many as 2,000 pixels, then differences of them


def test_variance_survives_a_mean_far_from_zero(ops):
    def scenario(bench):
        x, terms = bench.put(1000 + bench.random.standard_normal((2, 50, 50, 5))), bench.out(1, 4, 5)
        bench.call(
            "batch_norm_terms", PJREDDIE.batch_norm, x, bench.normal(5), bench.normal(5), None, None, terms
        )
        return [terms[:, 1]]

    check(ops, scenario, 2, 1e-5)


def test_bias_gradient(ops):
    def scenario(bench):
        delta = bench.normal(*bench.shape())
        gradient = bench.normal(delta.shape[3])
        bench.call("bias_gradient", delta, gradient)
        return [gradient]

    check(ops, scenario, 10)


def test_maxpool_in_both_directions_with_ties(ops):
    def scenario(bench):
        size, (n, h, w, c) = bench.pick(1, 2, 2, 3, 5, 9), bench.shape()
        window = Window(
            size, bench.pick(1, 2, 3), bench.pick(1, 2, 3), bench.pick(size - 1, size - 1, 0, 2 * size - 2)
        )
        x = bench.put(bench.random.integers(-9, 0, (n, h + size, w + size, c)))
        shape = (n, *window.output_size(h + size, w + size), c)
        plain, out, argmax, back = (
            bench.out(*shape),
            bench.out(*shape),
            bench.out(*shape),
            bench.out(*x.shape),
        )
        bench.call("maxpool", window, x, None, plain)
        bench.call("maxpool", window, x, argmax, out)
        bench.call("maxpool_backward", window, argmax, bench.normal(*shape), bench.maybe(*x.shape), back)
        return plain, out, argmax, back

    check(ops, scenario, 25)


def test_copy_transposes_in_both_directions(ops):
    def scenario(bench):
        n, h, w, c = bench.shape()
        planes, copied, back = (
            bench.dense(np.full((n, c, h, w), np.nan)),
            bench.out(n, h, w, c),
            bench.out(n, h, w, c),
        )
        bench.call("copy", bench.normal(n, h, w, c), copied)
        bench.call("copy", copied, planes.transpose(0, 2, 3, 1))
        bench.call("copy", planes.transpose(0, 2, 3, 1), back)
        return copied, planes, back

    check(ops, scenario, 15)


def test_combine_broadcasts_strides_and_works_in_place(ops):
    def scenario(bench):
        n, h, w, c = bench.shape()
        mean, large, vector = bench.out(n, 1, 1, c), bench.out(n, 2 * h, 2 * w, c), bench.normal(c)
        bench.call("avgpool", bench.normal(n, h, w, c), mean)
        bench.call("clear", large)
        bench.call("combine", 0.5, mean, -2.0, bench.maybe(n, h, w, c), large[:, 1::2, ::2])
        bench.call("combine", 3.0, bench.normal(c), 0.25, vector, vector)
        return large, vector

    check(ops, scenario, 15)


def test_multiply_broadcasts_its_factors(ops):
    def scenario(bench):
        n, h, w, c = shape = bench.shape()
        factors, out = bench.normal(*bench.pick(shape, (n, 1, 1, c), (n, h, w, 1))), bench.out(*shape)
        bench.call("multiply", bench.normal(*shape), factors, bench.maybe(*shape), out)
        return [out]

    check(ops, scenario, 15)


def test_dropout_drops_the_same_values_everywhere(ops):
    def scenario(bench):
        shape = bench.shape()
        keys, out = bench.ops.from_host(bench.random.integers(0, 2**31, shape[0])), bench.out(*shape)
        bench.call("dropout", bench.pick(0.0, 0.15, 0.5), keys, 7, bench.normal(*shape), out)
        return [out]

    check(ops, scenario, 10)


def test_updates(ops):
    def scenario(bench):
        size, schedule = bench.pick(1, 13, 40000), bench.put(np.array([0.1, 8, 0.9, 0.01, 3]))
        sgd = bench.normal(size), bench.normal(size)
        adam = (
            bench.normal(size),
            bench.normal(size),
            bench.put(bench.random.random(size)),
            bench.normal(size),
        )
        bench.call("sgd", schedule, 0.5, bench.pick(True, False), *sgd)
        bench.call("adam", schedule, 0.5, 0.9, 0.75, 1e-7, *adam)
        return *sgd, *adam

    check(ops, scenario, 8)


def test_convolution_that_pools_as_it_writes(ops):
    def scenario(bench):
        n, h, w, channels = bench.shape()
        window = bench.pick(Window(3, 1, 1, 2), Window(3, 1, 1, 2), Window(1, 1, 1, 0), Window(5, 2, 2, 4))
        conv, w = Convolution(window, channels + 1, bench.pick(*CHANNELS)), bench.pick(w, 70)
        x = bench.normal(n, 2 * h * window.stride_y, 2 * w * window.stride_x, conv.channels)
        filters, out = bench.ops.new_filters(conv, False), bench.out(n, h, w, conv.filters)
        weights = bench.dense(bench.random.standard_normal(conv.weight_shape))
        activation = bench.pick(Activation.LINEAR, Activation.LEAKY, Activation.RELU)
        bench.call("pack_filters", conv, False, weights, None, filters)
        bench.call("conv_maxpool", conv, x, filters, bench.maybe(conv.filters), activation, out)
        return [out]

    check_fused(ops, scenario)


def test_convolution_that_activates_after_a_shortcut(ops):
    def scenario(bench):
        (n, h, w, channels), size, step = bench.shape(), bench.pick(1, 1, 3), bench.pick(1, 1, 2)
        conv = Convolution(Window(size, 1, 1, size - 1), channels + 1, bench.pick(*CHANNELS))
        x, filters = bench.normal(n, h, w, conv.channels), bench.ops.new_filters(conv, False)
        shared = bench.pick(conv.filters, conv.filters, conv.filters // 3 + 1)
        source = bench.dense(bench.random.standard_normal((n, h * step, w * step, shared)))[:, ::step, ::step]
        out = bench.dense(np.full((n, h, w, conv.filters), np.nan))
        weights = bench.dense(bench.random.standard_normal(conv.weight_shape))
        activation = bench.pick(Activation.LEAKY, Activation.RELU, Activation.MISH)
        bench.call("pack_filters", conv, False, weights, None, filters)
        bench.call("conv_shortcut", conv, x, filters, bench.maybe(conv.filters), activation, source, out)
        return [out]

    check_fused(ops, scenario)


def test_inverted_bottleneck(ops):
    def scenario(bench):
        (n, h, w, channels), wide, stride = bench.shape(), bench.pick(*CHANNELS), bench.pick(1, 2)
        convs = [
            Convolution(Window(1, 1, 1, 0), channels, wide),
            Convolution(Window(3, stride, stride, 2), wide, wide, wide),
            Convolution(Window(1, 1, 1, 0), wide, bench.pick(*CHANNELS)),
        ]
        steps, h = [], h * bench.pick(1, 4)
        for conv in convs:
            weights = bench.dense(bench.random.standard_normal(conv.weight_shape))
            filters = bench.ops.new_filters(conv, False)
            bench.call("pack_filters", conv, False, weights, None, filters)
            activation = bench.pick(Activation.LEAKY, Activation.RELU, Activation.LINEAR)
            steps.append(FoldedConvolution(conv, filters, bench.normal(conv.filters), activation))
        out = bench.out(n, *convs[1].window.output_size(h, w), convs[2].filters)
        bench.call("bottleneck", tuple(steps), bench.normal(n, h, w, channels), bench.maybe(*out.shape), out)
        return [out]

    check_fused(ops, scenario)


def check_fused(ops, scenario):
    if not ops.fuses_next_layer(Convolution(Window(3, 1, 1, 2), 3, 8)):
        pytest.skip("this backend runs the two layers one after the other")
    check(ops, scenario, 40, WINOGRAD_TOLERANCE)
