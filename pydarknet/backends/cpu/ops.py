"""The operations that the CPU engine overrides. Each turns its arguments into launches."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pydarknet.activations import Activation
from pydarknet.backends.cpu import (
    bottleneck,
    depthwise,
    direct,
    filters,
    machine,
    norm,
    pointwise,
    pool,
    winograd,
)
from pydarknet.backends.cpu.epilogue import Epilogue
from pydarknet.backends.cpu.filters import Layout, Partition, phases
from pydarknet.backends.cpu.kernel import Launch, kernel
from pydarknet.backends.cpu.program import Program, Team, aligned_zeros
from pydarknet.backends.geometry import Convolution
from pydarknet.backends.reference import Array, FoldedConvolution, Ops
from pydarknet.errors import DeviceError
from pydarknet.resources import usable_cores


def _launching(plan: Callable[..., Launch | Iterable[Launch]]) -> Callable[..., None]:
    """An operation that launches what plan(*arguments) returns."""
    return lambda self, *arguments: self.launch(plan(*arguments))


class CpuOps(Ops):
    def __init__(self, threads: int | None = None) -> None:
        super().__init__()
        if threads is not None and not 1 <= threads <= 1024:
            raise DeviceError(f"threads must be from 1 to 1024, got {threads}")
        self.threads = threads or usable_cores()
        self.description = f"cpu ({machine.NAME}, {self.threads} thread{'s' * (self.threads > 1)})"
        self._team = Team(self.threads)
        self._queue: list[Launch] | None = None  # while `fuse` collects launches

    def fuse(self, operations: Callable[[], None]) -> Callable[[], None]:
        launches = self._queue = []
        try:
            operations()
        finally:
            self._queue = None
        return Program(launches, self._team)

    def launch(self, planned: Launch | Iterable[Launch]) -> None:
        launches = [planned] if isinstance(planned, Launch) else list(planned)
        if self._queue is None:
            Program(launches, self._team)()
        else:
            self._queue += launches

    each = _launching(lambda function, count, *arguments: kernel(function)(count, *arguments))
    combine = _launching(pointwise.combine)
    multiply = _launching(pointwise.multiply)
    dropout = _launching(pointwise.dropout)
    sgd = _launching(pointwise.sgd)
    adam = _launching(pointwise.adam)
    activate = _launching(norm.forward)
    activate_backward = _launching(norm.activation_backward)
    bias_gradient = _launching(norm.bias_gradient)
    batch_norm_terms = _launching(norm.statistics)
    batch_norm_backward = _launching(norm.backward)
    maxpool = _launching(pool.forward)
    maxpool_backward = _launching(pool.backward)
    avgpool = _launching(pool.average)
    pack_filters = _launching(filters.pack)
    collect_gradient = _launching(filters.collect)

    def algorithm(self, conv: Convolution) -> str:
        layout = Layout.of(conv)
        return "winograd" if layout.winograd else "depthwise" if layout.depthwise else "direct"

    def zeros(self, shape: int | tuple[int, ...], dtype: type | None = None) -> Array:
        return aligned_zeros(
            shape if isinstance(shape, int) else math.prod(shape), dtype or np.float32
        ).reshape(shape)

    def new_filters(self, conv: Convolution, backward: bool) -> Array:
        return self.zeros(Layout.of(conv, backward).shape)

    def new_gradient(self, conv: Convolution, pixels: int) -> Array:
        layout = Layout.of(conv)
        return self.zeros((filters.gradient_copies(layout, pixels, self.threads), *layout.shape))

    def clear(self, out: Array) -> None:
        self.combine(0.0, self.zeros(out.shape[-1]), 0.0, None, out)

    def copy(self, x: Array, out: Array) -> None:
        adjacent = x.strides[-1] == out.strides[-1] == out.itemsize
        self.launch(pointwise.combine(1.0, x, 0.0, None, out) if adjacent else pointwise.transpose(x, out))

    def conv_forward(self, conv: Convolution, *arrays: Any) -> None:
        self.launch(self._convolve(conv, False, *arrays))

    def fuses_next_layer(self, conv: Convolution) -> bool:
        return conv.groups == 1 and not Layout.of(conv).depthwise

    def conv_maxpool(
        self, conv: Convolution, x: Array, packed: Array, biases: Array, activation: int, out: Array
    ) -> None:
        n, h, w, c = out.shape
        whole = np.broadcast_to(out[:, :1, :1], (n, 2 * h, 2 * w, c))
        self._fused(conv, x, packed, Epilogue.of(biases, activation, None, whole)._replace(pooled=out))

    def conv_shortcut(
        self,
        conv: Convolution,
        x: Array,
        packed: Array,
        biases: Array,
        activation: int,
        source: Array,
        out: Array,
    ) -> None:
        self._fused(conv, x, packed, Epilogue(biases, 1.0, activation, source, out, adds_first=True))

    def fuses_bottleneck(self, convs: Sequence[Convolution], activations: Sequence[int]) -> bool:
        return bottleneck.supports(convs, activations)

    def bottleneck(self, steps: Sequence[FoldedConvolution], x: Array, residual: Array, out: Array) -> None:
        self.launch(bottleneck.convolve(steps, x, residual, out, self.threads))

    def _fused(self, conv: Convolution, x: Array, packed: Array, epilogue: Epilogue) -> None:
        layout, (phase,) = Layout.of(conv), phases(conv.window, False)
        if layout.winograd:
            self.launch(winograd.convolve(layout, conv.window, x, packed[0], epilogue, self.threads))
        elif epilogue.pooled is None:
            self.launch(direct.convolve(layout, phase, x, packed[0], epilogue, self.threads))
        else:
            self.launch(direct.convolve_and_pool(layout, phase, x, packed[0], epilogue))

    def conv_backward(
        self, conv: Convolution, delta: Array, packed: Array, residual: Array, out: Array
    ) -> None:
        self.launch(self._convolve(conv, True, delta, packed, None, Activation.LINEAR, residual, out))

    def _convolve(
        self,
        conv: Convolution,
        backward: bool,
        x: Array,
        packed: Array,
        biases: Array,
        activation: int,
        residual: Array,
        out: Array,
    ) -> Iterator[Launch]:
        layout = Layout.of(conv, backward)
        groups = zip(packed, *(_by_group(layout, array) for array in (x, biases, residual, out)), strict=True)
        for panels, x, biases, residual, out in groups:
            if layout.winograd:
                window = (
                    replace(conv.window, padding=4 - 2 * conv.window.pad_before) if backward else conv.window
                )
                yield winograd.convolve(
                    layout,
                    window,
                    x,
                    panels,
                    Epilogue.of(biases, activation, residual, out),
                    self.threads,
                )
                continue
            if layout.depthwise and depthwise.supports(conv.window, backward):
                epilogue = Epilogue.of(biases, activation, residual, out)
                yield depthwise.convolve(conv.window.stride_x, x, panels, epilogue, self.threads)
                continue
            for phase in phases(conv.window, backward):
                depth = len(phase.taps) * layout.inputs
                own, panels = panels[:, :depth], panels[:, depth:]
                part = np.s_[:, phase.y :: phase.step_y, phase.x :: phase.step_x]
                epilogue = Epilogue.of(
                    biases, activation, None if residual is None else residual[part], out[part]
                )
                if out[part].size:
                    yield direct.convolve(layout, phase, x, own, epilogue, self.threads)

    def conv_gradient(self, conv: Convolution, x: Array, delta: Array, gradient: Array) -> None:
        layout, (phase,) = Layout.of(conv), phases(conv.window, False)
        partition = Partition.of(layout, len(gradient), delta[..., 0].size, self.threads)
        for arrays in zip(
            _by_group(layout, x), _by_group(layout, delta), gradient.swapaxes(0, 1), strict=True
        ):
            if layout.winograd:
                self.launch(winograd.gradient(conv.window, partition, *arrays))
            elif layout.depthwise and depthwise.supports(conv.window):
                self.launch(depthwise.gradient(conv.window.stride_x, partition, *arrays))
            else:
                self.launch(direct.gradient(layout, phase, partition, *arrays))


def _by_group(layout: Layout, array: Array) -> list[Array]:
    return [None] * layout.groups if array is None else np.split(array, layout.groups, axis=-1)
