"""Every operation, in plain array code: the oracle for the fast backends, and their base class.

Tensors are (N, H, W, C), and may be strided views. Operations return nothing. Each overwrites its
`out`, which overlaps no input unless it says so, and *adds* to anything called a gradient or sums.
A `residual`, unless None, is added to the result last. As in Darknet, a delta or gradient is the
negative of the derivative.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from pydarknet import activations
from pydarknet.backends.geometry import HALVING, Convolution, Window
from pydarknet.backends.noise import is_dropped
from pydarknet.dialect import BatchNorm
from pydarknet.resources import free_memory

Array = Any  # NumPy's or CuPy's; while a pass is being planned, a placeholder for one
Call = tuple[str, tuple[Any, ...]]  # an operation's name and its arguments

MEAN, VARIANCE, GAIN, SHIFT = range(4)  # the rows of batch norm's `terms`
RATE, BATCH, MOMENTUM, DECAY, STEP = range(5)  # the items of an update's `schedule`


class FoldedConvolution(NamedTuple):
    """A convolution as inference runs it, with batch norm folded into its filters and biases."""

    conv: Convolution
    filters: Array
    biases: Array
    activation: int


class Ops:
    description = "reference (plain NumPy)"
    inference_batch = 4  # the most images that a forward pass takes at once
    on_host = True  # otherwise `to_host` copies

    def __init__(self, xp: ModuleType = np, dtype: type = np.float32) -> None:
        self.xp, self.dtype = xp, dtype
        self.map_dtype = dtype  # of layers' outputs and deltas. A GPU may choose a narrower one

    # Memory and programs

    def zeros(self, shape: int | tuple[int, ...], dtype: type | None = None) -> Array:
        return self.xp.zeros(shape, dtype or self.dtype)

    def from_host(self, array: np.ndarray) -> Array:
        """The array on this backend, without a copy if possible."""
        return self.xp.asarray(array, self.dtype if array.dtype.kind == "f" else np.int32)

    def to_host(self, array: Array) -> np.ndarray:
        """As a NumPy array, without a copy if possible."""
        return array

    def write(self, out: Array, array: Array) -> None:
        """`array` is NumPy's, or this backend's own."""
        out[...] = self.xp.asarray(array, out.dtype)

    def wait(self) -> None:
        """Return once the device has done all that it was given."""

    def free_bytes(self) -> int:
        return free_memory()

    def scratch_bytes(self, calls: Sequence[Call]) -> int:
        """The memory that these operations on placeholders will need besides their arguments."""
        return 0

    def subdivisions_at_once(self, subdivisions: int, bytes_each: int, bytes_besides: int) -> int:
        """How many subdivisions one pass should take: a divisor of `subdivisions`."""
        return 1

    def compile(self, calls: Sequence[Call]) -> Callable[[], None]:
        """A function that runs these operations in order, on whatever their arrays then hold.

        A backend speeds an operation up by overriding its method. Each run of overridden operations
        goes to `fuse`, and the others run one by one.
        """
        runs = groupby(calls, lambda call: getattr(type(self), call[0]) is not getattr(Ops, call[0]))
        parts = [(overridden, partial(self._call_each, list(run))) for overridden, run in runs]
        programs = [self.fuse(part) if overridden else part for overridden, part in parts]

        def run_programs() -> None:
            for program in programs:
                program()

        return run_programs

    def fuse(self, operations: Callable[[], None]) -> Callable[[], None]:
        """A function with the same effect as `operations`, but without Python between the kernels."""
        return operations

    def _call_each(self, calls: Sequence[Call]) -> None:
        with np.errstate(all="ignore"):  # as on the other backends, overflow gives inf in silence
            for name, arguments in calls:
                getattr(self, name)(*arguments)

    # Element by element

    def each(self, function: Callable[..., None], count: int, *arguments: Any) -> None:
        """Call a `@scalar` function as function(i, *arguments) for each i below count, in any order."""
        for i in range(count):
            function(i, *arguments)

    def copy(self, x: Array, out: Array) -> None:
        """Any strides will do, so this also transposes."""
        out[...] = x

    def clear(self, out: Array) -> None:
        out[...] = 0

    def combine(self, alpha: float, x: Array, beta: float, residual: Array, out: Array) -> None:
        """out = alpha·x + beta·residual. Either may be `out` itself."""
        out[...] = alpha * x if residual is None else alpha * x + beta * residual

    def multiply(self, x: Array, factors: Array, residual: Array, out: Array) -> None:
        """out = x·factors + residual. Any axis of `factors` may have the length 1."""
        self._finish(x * factors, residual, out)

    def activate(self, activation: int, x: Array, terms: Array, residual: Array, out: Array) -> None:
        """out = activation(gain·x + shift) + residual. Without `terms`, gain is 1 and shift is 0."""
        self._finish(activations.activate(activation, self._affine(x, terms)), residual, out)

    def activate_backward(self, activation: int, x: Array, delta: Array, out: Array) -> None:
        out[...] = activations.activate_backward(activation, x, delta)

    def dropout(self, probability: float, keys: Array, layer: int, x: Array, out: Array) -> None:
        """Zero some elements, chosen by each image's key, and scale up the rest."""
        elements = self.xp.arange(x[0].size, dtype=np.int64).reshape(x.shape[1:])
        dropped = is_dropped(keys.astype(np.int64).reshape(-1, 1, 1, 1), layer, elements, probability)
        out[...] = self.xp.where(dropped, 0, x / (1 - probability))

    def _finish(self, result: Array, residual: Array, out: Array) -> None:
        out[...] = result if residual is None else result + residual

    # Convolution. A backend keeps filters and their gradient in a layout of its own.

    def algorithm(self, conv: Convolution) -> str:
        return "matmul per tap"

    def new_filters(self, conv: Convolution, backward: bool) -> Array:
        """Memory for the filters that the forward pass, or the backward pass, reads."""
        filters, channels, size, _ = conv.weight_shape
        return self.zeros((size, size, conv.groups, channels, filters // conv.groups))

    def pack_filters(
        self, conv: Convolution, backward: bool, weights: Array, gain: Array, out: Array
    ) -> None:
        """Fill `new_filters` from weights in C's layout, each filter times its gain, if any."""
        scaled = weights if gain is None else weights * gain.reshape(-1, 1, 1, 1)
        out[...] = scaled.reshape(conv.groups, -1, *conv.weight_shape[1:]).transpose(3, 4, 0, 2, 1)

    def new_gradient(self, conv: Convolution, pixels: int) -> Array:
        """It suits deltas of about so many pixels, and works for any."""
        return self.new_filters(conv, False)

    def collect_gradient(self, conv: Convolution, gradient: Array, updates: Array) -> None:
        """Add the gradient to `updates`, which is in C's layout, and zero it."""
        updates += gradient.transpose(2, 4, 3, 0, 1).reshape(conv.weight_shape)
        gradient[...] = 0

    def conv_forward(
        self,
        conv: Convolution,
        x: Array,
        filters: Array,
        biases: Array,
        activation: int,
        residual: Array,
        out: Array,
    ) -> None:
        """out = activation(x ⋆ filters + biases) + residual. `biases` may be None."""
        taps = self._taps(conv.window, self._pad(conv.window, x, 0), out)
        total = sum(self._by_group(conv, seen) @ filters[tap] for tap, seen in taps)
        total = self._by_pixel(total, out) + (0 if biases is None else biases)
        self._finish(activations.activate(activation, total), residual, out)

    def fuses_next_layer(self, conv: Convolution) -> bool:
        """Whether `conv_maxpool` and `conv_shortcut` are faster than their parts."""
        return False

    def conv_maxpool(
        self, conv: Convolution, x: Array, filters: Array, biases: Array, activation: int, out: Array
    ) -> None:
        """A convolution of even width and height, a rectifier, and the maximum of each 2×2 pixels."""
        whole = self.zeros((len(out), 2 * out.shape[1], 2 * out.shape[2], out.shape[3]))
        self.conv_forward(conv, x, filters, biases, activation, None, whole)
        self.maxpool(HALVING, whole, None, out)

    def conv_shortcut(
        self,
        conv: Convolution,
        x: Array,
        filters: Array,
        biases: Array,
        activation: int,
        source: Array,
        out: Array,
    ) -> None:
        """out = activation(x ⋆ filters + biases + source), if it is not linear. Source may lack channels."""
        self.conv_forward(conv, x, filters, biases, activations.Activation.LINEAR, None, out)
        out[..., : source.shape[3]] += source
        self.activate(activation, out, None, None, out)

    def fuses_bottleneck(self, convs: Sequence[Convolution], activations: Sequence[int]) -> bool:
        """Whether `bottleneck` is faster than these three convolutions, one after the other."""
        return False

    def bottleneck(self, steps: Sequence[FoldedConvolution], x: Array, residual: Array, out: Array) -> None:
        """Each convolution reads the one before it, and the last adds the residual."""
        for conv, filters, biases, activation in steps:
            y = self.zeros((len(x), *conv.window.output_size(*x.shape[1:3]), conv.filters))
            self.conv_forward(conv, x, filters, biases, activation, None, y)
            x = y
        self._finish(x, residual, out)

    def conv_backward(
        self, conv: Convolution, delta: Array, filters: Array, residual: Array, out: Array
    ) -> None:
        """out = the delta of the convolution's input + residual."""
        padded = self._pad(conv.window, self.zeros(out.shape), 0)
        for tap, seen in self._taps(conv.window, padded, delta):
            seen += self._by_pixel(self._by_group(conv, delta) @ filters[tap].transpose(0, 2, 1), seen)
        self._finish(self._unpad(conv.window, padded, out), residual, out)

    def conv_gradient(self, conv: Convolution, x: Array, delta: Array, gradient: Array) -> None:
        for tap, seen in self._taps(conv.window, self._pad(conv.window, x, 0), delta):
            gradient[tap] += self._by_group(conv, seen).transpose(0, 2, 1) @ self._by_group(conv, delta)

    def bias_gradient(self, delta: Array, gradient: Array) -> None:
        gradient += delta.sum(axis=(0, 1, 2), dtype=np.float64)

    def _by_group(self, conv: Convolution, x: Array) -> Array:
        """(N, H, W, C) -> (group, pixel, channel)"""
        return x.reshape(-1, conv.groups, x.shape[3] // conv.groups).transpose(1, 0, 2)

    def _by_pixel(self, x: Array, like: Array) -> Array:
        return x.transpose(1, 0, 2).reshape(like.shape)

    def _pad(self, window: Window, x: Array, value: float) -> Array:
        margins = (window.pad_before, window.padding - window.pad_before)
        return self.xp.pad(x, ((0, 0), margins, margins, (0, 0)), constant_values=value)

    def _unpad(self, window: Window, padded: Array, like: Array) -> Array:
        return padded[:, window.pad_before :, window.pad_before :][:, : like.shape[1], : like.shape[2]]

    def _taps(self, window: Window, padded: Array, like: Array) -> Iterator[tuple[tuple[int, int], Array]]:
        """Each tap of the window, with a view of the input that it reads for every output pixel."""
        for ky, kx in np.ndindex(window.size, window.size):
            seen = padded[:, ky * window.dilation :: window.stride_y, kx * window.dilation :: window.stride_x]
            yield (ky, kx), seen[:, : like.shape[1], : like.shape[2]]

    # Batch norm. `terms` is (subdivision, 4, C), and the images divide evenly among the subdivisions.

    def fold_batch_norm(
        self,
        norm: BatchNorm,
        mean: Array,
        variance: Array,
        scales: Array,
        biases: Array,
        gain: Array,
        shift: Array,
    ) -> None:
        """gain and shift, such that gain·x + shift = scale·(x − mean) / deviation + bias."""
        gain[...] = scales / self._deviation(norm, variance)
        shift[...] = biases - mean * gain

    def batch_norm_terms(
        self,
        norm: BatchNorm,
        x: Array,
        scales: Array,
        biases: Array,
        rolling_weights: Array,
        sums: Array,
        terms: Array,
    ) -> None:
        """Fill `terms` from each subdivision's own statistics.

        `sums`, unless None, is (2, C). Each subdivision adds its mean and variance × its rolling weight.
        """
        pixels = x.reshape(len(terms), -1, x.shape[3]).astype(np.float64)
        count = pixels.shape[1]
        terms[:, MEAN] = pixels.mean(axis=1)
        terms[:, VARIANCE] = pixels.var(axis=1) * (count / max(count - norm.unbiased, 1))
        mean, variance, gain, shift = terms.transpose(1, 0, 2)
        Ops.fold_batch_norm(self, norm, mean, variance, scales, biases, gain, shift)
        if sums is not None:
            sums += (rolling_weights.reshape(-1, 1, 1) * terms[:, :GAIN]).sum(axis=0)

    def batch_norm_backward(
        self,
        norm: BatchNorm,
        activation: int,
        x: Array,
        terms: Array,
        scales: Array,
        delta: Array,
        scale_gradient: Array,
        bias_gradient: Array,
        out: Array,
    ) -> None:
        """Back through `activate` and the statistics, as `backward_batchnorm_layer`."""
        shape = (len(terms), -1, x.shape[3])
        delta = activations.activate_backward(activation, self._affine(x, terms), delta).reshape(shape)
        centred, variance = x.reshape(shape) - terms[:, None, MEAN], terms[:, None, VARIANCE]
        total = delta.sum(axis=1, keepdims=True, dtype=np.float64)
        moment = (delta * centred).sum(axis=1, keepdims=True, dtype=np.float64)
        bias_gradient += total.sum(axis=(0, 1))
        scale_gradient += (moment / self._deviation(norm, variance)).sum(axis=(0, 1))

        padded, count = variance + norm.backward_inside, delta.shape[1]
        through = delta - total / count - centred * moment / (padded * count)
        out[...] = (scales / self.xp.sqrt(padded) * through).reshape(x.shape)

    def _deviation(self, norm: BatchNorm, variance: Array) -> Array:
        return self.xp.sqrt(variance + norm.inside) + norm.outside

    def _affine(self, x: Array, terms: Array) -> Array:
        if terms is None:
            return x
        pixels = x.reshape(len(terms), -1, x.shape[3])
        return (pixels * terms[:, None, GAIN] + terms[:, None, SHIFT]).reshape(x.shape)

    # Pooling

    def maxpool(self, window: Window, x: Array, argmax: Array, out: Array) -> None:
        """`argmax`, unless None, gets ky·size + kx of each first maximum. Padding never wins."""
        lowest = float(np.finfo(np.float32).min)
        taps = self._taps(window, self._pad(window, x, lowest), out)
        seen = self.xp.stack([seen for _, seen in taps])
        out[...] = seen.max(axis=0)
        if argmax is not None:
            argmax[...] = seen.argmax(axis=0)

    def maxpool_backward(
        self, window: Window, argmax: Array, delta: Array, residual: Array, out: Array
    ) -> None:
        padded = self._pad(window, self.zeros(out.shape), 0)
        for (ky, kx), seen in self._taps(window, padded, delta):
            seen += self.xp.where(argmax == ky * window.size + kx, delta, 0)
        self._finish(self._unpad(window, padded, out), residual, out)

    def avgpool(self, x: Array, out: Array) -> None:
        out[...] = x.mean(axis=(1, 2), keepdims=True, dtype=np.float64)

    # Updates. `updates` holds the batch's summed gradient, and for SGD the momentum too.

    def sgd(self, schedule: Array, rate_scale: float, decays: bool, updates: Array, values: Array) -> None:
        """As `update_convolutional_layer`."""
        if decays:
            updates -= schedule[DECAY] * schedule[BATCH] * values
        values += schedule[RATE] * rate_scale / schedule[BATCH] * updates
        updates *= schedule[MOMENTUM]

    def adam(
        self,
        schedule: Array,
        rate_scale: float,
        b1: float,
        b2: float,
        eps: float,
        updates: Array,
        m: Array,
        v: Array,
        values: Array,
    ) -> None:
        """As `adam_update_gpu`, which decays biases and scales too."""
        updates -= schedule[DECAY] * schedule[BATCH] * values
        m[...] = b1 * m + (1 - b1) * updates
        v[...] = b2 * v + (1 - b2) * updates**2
        m_hat, v_hat = m / (1 - b1 ** schedule[STEP]), v / (1 - b2 ** schedule[STEP])
        values += schedule[RATE] * rate_scale * m_hat / (self.xp.sqrt(v_hat) + eps)
        updates[...] = 0
