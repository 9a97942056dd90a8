"""The operations that the CPU engine overrides. Each turns its arguments into launches."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from pydarknet.activations import Activation
from pydarknet.backends.cpu import depthwise, direct, filters, machine, norm, pointwise, pool, winograd
from pydarknet.backends.cpu.epilogue import Epilogue
from pydarknet.backends.cpu.filters import Layout, Partition, phases
from pydarknet.backends.cpu.kernel import Launch, kernel
from pydarknet.backends.cpu.program import Program, Team, aligned_zeros
from pydarknet.backends.geometry import Convolution
from pydarknet.backends.reference import Array, Call, Ops
from pydarknet.errors import DeviceError


class CpuOps(Ops):
    """`compile` replaces each call that `launchers` knows. The others run as the reference's."""

    def __init__(self, threads: int | None = None) -> None:
        super().__init__()
        if threads is not None and not 1 <= threads <= 1024:
            raise DeviceError(f"threads must be from 1 to 1024, got {threads}")
        self.threads = threads or machine.usable_cores()
        self.description = f"cpu ({machine.NAME}, {self.threads} thread{'s' * (self.threads > 1)})"
        self._team = Team(self.threads)
        self.launchers: dict[str, Callable[..., Any]] = {
            "each": lambda function, count, *arguments: kernel(function)(count, *arguments),
            "copy": self._copy,
            "clear": self._clear,
            "combine": pointwise.combine,
            "multiply": pointwise.multiply,
            "dropout": pointwise.dropout,
            "sgd": pointwise.sgd,
            "activate": norm.forward,
            "activate_backward": norm.activation_backward,
            "bias_gradient": norm.bias_gradient,
            "batch_norm_terms": norm.statistics,
            "batch_norm_backward": norm.backward,
            "maxpool": pool.forward,
            "maxpool_backward": pool.backward,
            "pack_filters": filters.pack,
            "collect_gradient": filters.collect,
            "conv_forward": self._conv_forward,
            "conv_backward": self._conv_backward,
            "conv_gradient": self._conv_gradient,
        }

    def compile(self, calls: Sequence[Call]) -> Callable[[], None]:
        steps: list[Callable[[], None]] = []
        for is_native, run in groupby(calls, lambda call: call[0] in self.launchers):
            if is_native:
                steps.append(Program([launch for call in run for launch in self._launches(call)], self._team))
            else:
                steps.append(super().compile(list(run)))

        def run_steps() -> None:
            for step in steps:
                step()

        return run_steps

    def algorithm(self, conv: Convolution) -> str:
        layout = Layout.of(conv)
        return "winograd" if layout.winograd else "depthwise" if layout.depthwise else "direct"

    def zeros(self, shape: int | tuple[int, ...], dtype: type | None = None) -> Array:
        return aligned_zeros(
            shape if isinstance(shape, int) else math.prod(shape), dtype or np.float32
        ).reshape(shape)

    def new_filters(self, conv: Convolution, backward: bool) -> Array:
        return self.zeros(Layout.of(conv, backward).shape)

    def new_gradient(self, conv: Convolution) -> Array:
        layout = Layout.of(conv)
        return self.zeros((Partition.of(layout, self.threads).copies, *layout.shape))

    def _launches(self, call: Call) -> Sequence[Launch]:
        made = self.launchers[call[0]](*call[1])
        return [made] if isinstance(made, Launch) else list(made)

    def _clear(self, out: Array) -> Launch:
        return pointwise.combine(0.0, self.zeros(out.shape[-1]), 0.0, None, out)

    def _copy(self, x: Array, out: Array) -> Launch:
        adjacent = x.strides[-1] == out.strides[-1] == out.itemsize
        return pointwise.combine(1.0, x, 0.0, None, out) if adjacent else pointwise.transpose(x, out)

    def _conv_forward(
        self,
        conv: Convolution,
        x: Array,
        packed: Array,
        biases: Array,
        activation: int,
        residual: Array,
        out: Array,
    ) -> Iterator[Launch]:
        return self._convolve(conv, False, x, packed, biases, activation, residual, out)

    def _conv_backward(
        self, conv: Convolution, delta: Array, packed: Array, residual: Array, out: Array
    ) -> Iterator[Launch]:
        return self._convolve(conv, True, delta, packed, None, Activation.LINEAR, residual, out)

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
                pad_before = 2 - conv.window.pad_before if backward else conv.window.pad_before
                yield winograd.convolve(
                    layout,
                    pad_before,
                    x,
                    panels,
                    Epilogue.of(biases, activation, residual, out),
                    self.threads,
                )
                continue
            if layout.depthwise and depthwise.slides(conv.window, backward):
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

    def _conv_gradient(self, conv: Convolution, x: Array, delta: Array, gradient: Array) -> Iterator[Launch]:
        layout, (phase,) = Layout.of(conv), phases(conv.window, False)
        partition = Partition.of(layout, self.threads)
        for arrays in zip(
            _by_group(layout, x), _by_group(layout, delta), gradient.swapaxes(0, 1), strict=True
        ):
            if layout.winograd:
                yield winograd.gradient(conv.window.pad_before, partition, *arrays)
            elif layout.depthwise and depthwise.slides(conv.window):
                yield depthwise.gradient(conv.window.stride_x, partition, *arrays)
            else:
                yield direct.gradient(layout, phase, partition, *arrays)


def _by_group(layout: Layout, array: Array) -> list[Array]:
    return [None] * layout.groups if array is None else np.split(array, layout.groups, axis=-1)
