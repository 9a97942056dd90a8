"""The fast GPU backend: cuDNN's convolutions, the kernels of kernels/, and CUDA graphs.

An operation defined here only launches kernels, on its arguments and on scratch memory, so a run
of them can be replayed as one graph. Any other is the reference's, and runs between two graphs.
"""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from pydarknet.activations import Activation
from pydarknet.backends.cuda.arrays import CupyOps
from pydarknet.backends.geometry import Convolution, Window
from pydarknet.backends.reference import GAIN, SHIFT, Array, Call
from pydarknet.dialect import BatchNorm
from pydarknet.errors import log

if TYPE_CHECKING:
    from pydarknet.backends.cuda.device import Device

ARENA_SHARE = 0.7  # of the memory that gradients and momentum leave. The rest is for batches and validation


class CudaOps(CupyOps):
    inference_batch = 16

    def __init__(self, device: "Device", graphs: bool = True) -> None:
        super().__init__(device)
        self.graphs = graphs  # until one cannot be recorded
        self._capturable = graphs  # whether cuDNN's engines have to be
        self.description = (
            f"cuda:{device.index} ({device.name}, {device.precision}{'' if graphs else ', no graphs'})"
        )
        self._scratches: dict[str, Array] = {}
        self._moves = 0  # how often scratch memory has moved. A graph holds addresses, so each move ends it
        self._arena_limit = 0
        if device.precision == "bf16":
            from ml_dtypes import bfloat16

            self.map_dtype = bfloat16

    # Memory and programs

    def to_host(self, array: Array) -> np.ndarray:
        if array.itemsize == 2:
            narrow, array = array, self.zeros(array.shape)
            self.compile([("copy", (narrow, array))])()
        return super().to_host(array)

    def free_bytes(self) -> int:
        """Room is kept for the largest workspace that cuDNN may ask for."""
        held = len(self._scratches.get("workspace", ()))
        return max(super().free_bytes() + held - self.device.workspace_limit, 0)

    def scratch_bytes(self, calls: Sequence[Call]) -> int:
        """The largest input and output that `_room` copies, and the largest gradient of filters."""
        largest = {"x": 0, "y": 0, "w": 0}
        for conv, *arguments in (arguments for name, arguments in calls if name == "conv_forward"):
            for name, tensor in ("x", arguments[0]), ("y", arguments[-1]):
                channels = self._padded(conv, tensor.shape[3])
                if channels != tensor.shape[3] or tensor.root is not tensor:
                    largest[name] = max(largest[name], math.prod(tensor.shape[:3]) * channels)
            largest["w"] = max(largest["w"], math.prod(self._filter_shape(conv)))
        return sum(largest.values()) * np.dtype(self.map_dtype).itemsize

    def subdivisions_at_once(self, subdivisions: int, bytes_each: int, bytes_besides: int) -> int:
        """Free memory is measured once: a later size will reuse the arena that the first one fills."""
        self._arena_limit = self._arena_limit or int(ARENA_SHARE * (self.free_bytes() - bytes_besides))
        fitting = (n for n in range(1, subdivisions + 1) if n * bytes_each <= self._arena_limit)
        return max((n for n in fitting if subdivisions % n == 0), default=1)

    def fuse(self, operations: Callable[[], None]) -> Callable[[], None]:
        """The first call launches one by one: it builds kernels, picks engines and finds scratch memory."""
        replay, moves = operations, None

        def run() -> None:
            nonlocal replay, moves
            if moves is None:
                operations()
                moves = -1
                return
            if moves != self._moves:
                replay, moves = self._capture(operations), self._moves
            replay()

        return run

    def _capture(self, operations: Callable[[], None]) -> Callable[[], None]:
        if self.graphs:
            try:
                return self.device.capture(operations)
            except RuntimeError as error:
                log.warning("CUDA could not record a graph, so kernels are launched one by one: %s", error)
                self.graphs = False
        return operations

    def _scratch(self, name: str, shape: tuple[int, ...], dtype: type = np.float32) -> Array:
        """An array whose contents last until the end of the operation."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if name not in self._scratches or len(self._scratches[name]) < size:
            self._scratches.pop(name, None)
            self._moves += 1
            self._scratches[name] = self.zeros(size, np.uint8)
        return self._scratches[name][:size].view(dtype).reshape(shape)

    # Element by element

    def copy(self, x: Array, out: Array) -> None:
        axes = sorted(range(out.ndim), key=lambda axis: -out.strides[axis])  # neighbours write side by side
        x, out = self.xp.broadcast_to(x, out.shape).transpose(axes), out.transpose(axes)
        self.launch.map("copy", out.shape, x, out)

    def clear(self, out: Array) -> None:
        self.launch.map("clear", out.shape, out)

    def combine(self, alpha: float, x: Array, beta: float, residual: Array, out: Array) -> None:
        self.launch.map("combine", out.shape, float(alpha), x, float(beta), residual, out)

    def multiply(self, x: Array, factors: Array, residual: Array, out: Array) -> None:
        self.launch.map("multiply", out.shape, x, factors, residual, out)

    def activate(self, activation: int, x: Array, terms: Array, residual: Array, out: Array) -> None:
        gain, shift = (None, None) if terms is None else (terms[:, GAIN], terms[:, SHIFT])
        images = len(x) if terms is None else len(x) // len(terms)
        self.launch.sweep("activate", activation, out.shape, images, x, gain, shift, residual, out)

    def activate_backward(self, activation: int, x: Array, delta: Array, out: Array) -> None:
        self.launch.sweep("activate_backward", activation, out.shape, x, delta, out)

    def dropout(self, probability: float, keys: Array, layer: int, x: Array, out: Array) -> None:
        self.launch.map(
            "dropout", out.shape, np.float64(probability), self.launch.pointer(keys), layer, x, out
        )

    # Convolution. Filters are channels-last too, in both directions. They have the type of the maps.
    #
    # Tensor cores take channels 16 bytes at a time. So counts such as 3 and 255 are padded with
    # zeros: filters once, and a map as it passes through scratch memory. Groups are left as they are.

    def algorithm(self, conv: Convolution) -> str:
        return "cuDNN"

    def new_filters(self, conv: Convolution, backward: bool) -> Array:
        return self.zeros(self._filter_shape(conv), self.map_dtype)

    def new_gradient(self, conv: Convolution, pixels: int) -> Array:
        return self.zeros(self._filter_shape(conv))

    def pack_filters(
        self, conv: Convolution, backward: bool, weights: Array, gain: Array, out: Array
    ) -> None:
        weights = weights.transpose(0, 2, 3, 1)
        if gain is None:
            self.copy(weights, _corner(out, weights.shape))
        else:
            self.multiply(weights, gain[:, None, None, None], None, _corner(out, weights.shape))

    def unpack_filters(self, conv: Convolution, filters: Array) -> Array:
        """A view of filters, or of their gradient, in C's layout."""
        return _corner(filters.transpose(0, 3, 1, 2), conv.weight_shape)

    def collect_gradient(self, conv: Convolution, gradient: Array, updates: Array) -> None:
        self.combine(1.0, self.unpack_filters(conv, gradient), 1.0, updates, updates)
        self.clear(gradient)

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
        y = self._room(conv, "y", out)
        self._convolve("y", conv, self._given(conv, "x", x), filters, y)
        if y is not out or biases is not None or activation != Activation.LINEAR or residual is not None:
            y = _corner(y, out.shape)
            self.launch.sweep("activate", activation, out.shape, len(out), y, None, biases, residual, out)

    def conv_backward(
        self, conv: Convolution, delta: Array, filters: Array, residual: Array, out: Array
    ) -> None:
        x = self._room(conv, "x", out)
        self._convolve("x", conv, x, filters, self._given(conv, "y", delta))
        if x is not out or residual is not None:
            self.activate(Activation.LINEAR, _corner(x, out.shape), None, residual, out)

    def conv_gradient(self, conv: Convolution, x: Array, delta: Array, gradient: Array) -> None:
        w = self._scratch("w", gradient.shape, self.map_dtype)
        self._convolve("w", conv, self._given(conv, "x", x), w, self._given(conv, "y", delta))
        self.combine(1.0, w, 1.0, gradient, gradient)

    def bias_gradient(self, delta: Array, gradient: Array) -> None:
        sums = self._sum("sum_values", None, 1, delta)
        self.launch.map("scale_sums", gradient.shape, 1.0, sums, gradient, gradient)

    def _convolve(self, result: str, conv: Convolution, x: Array, w: Array, y: Array) -> None:
        def workspace(nbytes: int) -> Array:
            return self._scratch("workspace", (nbytes + 1,), np.uint8)

        self.device.convolutions(self._capturable).run(result, conv.window, x, w, y, workspace)

    def _filter_shape(self, conv: Convolution) -> tuple[int, ...]:
        filters, channels, size, _ = conv.weight_shape
        return self._padded(conv, filters), size, size, self._padded(conv, channels)

    def _padded(self, conv: Convolution, channels: int) -> int:
        step = 16 // np.dtype(self.map_dtype).itemsize if conv.groups == 1 else 1
        return math.ceil(channels / step) * step

    def _room(self, conv: Convolution, name: str, x: Array) -> Array:
        """x itself if cuDNN can take it, and otherwise scratch memory of x's shape, padded.

        A source of a route, for one, is a slice of the route's channels, which cuDNN cannot take.
        """
        shape = (*x.shape[:3], self._padded(conv, x.shape[3]))
        is_dense = x.flags.c_contiguous and self.device.address(x) % 16 == 0
        if is_dense and x.shape == shape and x.dtype == self.map_dtype:
            return x
        return self._scratch(name, shape, self.map_dtype)

    def _given(self, conv: Convolution, name: str, x: Array) -> Array:
        """`_room`, holding x. Stale NaN in the padding would survive a product with zero."""
        room = self._room(conv, name, x)
        if room is not x:
            self.copy(x, _corner(room, x.shape))
        if room.shape != x.shape:
            self.clear(room[..., x.shape[3] :])
        return room

    # Batch norm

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
        self.launch.map("fold_batch_norm", gain.shape, norm, mean, variance, scales, biases, gain, shift)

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
        images = len(x) // len(terms)
        sizes = len(terms), images, images * x.shape[1] * x.shape[2]
        moments, rolling_weights = (
            self._sum("sum_moments", None, len(terms), x),
            self.launch.pointer(rolling_weights),
        )
        self.launch.map(
            "batch_norm_terms",
            scales.shape,
            norm,
            *sizes,
            x,
            moments,
            scales,
            biases,
            rolling_weights,
            sums,
            terms,
        )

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
        images = len(x) // len(terms)
        sizes, gradients = (len(terms), images * x.shape[1] * x.shape[2]), (scale_gradient, bias_gradient)
        sums = self._sum("sum_deltas", activation, len(terms), x, terms, delta)
        factors = self._scratch("factors", (len(terms), 3, len(scales)))
        self.launch.map(
            "batch_norm_factors", scales.shape, norm, *sizes, sums, terms, scales, *gradients, factors
        )
        self.launch.sweep("batch_norm_backward", activation, out.shape, images, x, terms, factors, delta, out)

    def _sum(
        self, kernel: str, activation: int | None, subdivisions: int, x: Array, *more: Array
    ) -> np.uint64:
        """Launch a sum_* kernel, and return the address of its doubles."""
        sums = self._scratch("sums", (subdivisions * 2 * x.shape[3] * 2,))
        self.clear(sums)
        address = self.launch.pointer(sums)
        self.launch.sweep(kernel, activation, x.shape, len(x) // subdivisions, x, *more, address)
        return address

    # Pooling

    def maxpool(self, window: Window, x: Array, argmax: Array, out: Array) -> None:
        self.launch.map("maxpool", out.shape, window, *x.shape[1:3], x, argmax, out)

    def maxpool_backward(
        self, window: Window, argmax: Array, delta: Array, residual: Array, out: Array
    ) -> None:
        self.launch.map(
            "maxpool_backward", out.shape, window, *delta.shape[1:3], argmax, delta, residual, out
        )

    def avgpool(self, x: Array, out: Array) -> None:
        sums = self._sum("sum_values", None, len(x), x)
        self.launch.map("scale_sums", out.shape, 1 / (x.shape[1] * x.shape[2]), sums, None, out)

    # Updates

    def sgd(self, schedule: Array, rate_scale: float, decays: bool, updates: Array, values: Array) -> None:
        arrays = self._flat(updates, values)
        self.launch.map(
            "sgd", arrays[0].shape, self.launch.pointer(schedule), float(rate_scale), decays, *arrays
        )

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
        constants, arrays = map(float, (rate_scale, 1 - b1, 1 - b2, eps)), self._flat(updates, m, v, values)
        self.launch.map("adam", arrays[0].shape, self.launch.pointer(schedule), *constants, *arrays)

    def _flat(self, *arrays: Array) -> Sequence[Array]:
        """Weights in C's layout end in an axis of 1 or 3, which would rule out 16-byte loads."""
        return [x.reshape(-1) for x in arrays] if all(x.flags.c_contiguous for x in arrays) else arrays


def _corner(padded: Array, shape: tuple[int, ...]) -> Array:
    """A view without the padding."""
    return padded[tuple(map(slice, shape))]
