"""MobileNetV2's inverted bottleneck in one pass: a 1×1 expansion, a 3×3 depthwise and a 1×1 projection.

The two wide maps between them are never whole. A thread keeps three lines of the first and one line
of the second in its scratch, so only the narrow input and output go through memory.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pydarknet.activations import RECTIFIERS
from pydarknet.backends.cpu import depthwise
from pydarknet.backends.cpu.epilogue import Epilogue, apply_epilogue, bias_at
from pydarknet.backends.cpu.filters import Layout
from pydarknet.backends.cpu.kernel import Launch, Map, Task, ceil_div, kernel, pixel_at
from pydarknet.backends.cpu.machine import L2, LANES, NR
from pydarknet.backends.cpu.tile import OffsetTables, Sums, multiply
from pydarknet.backends.cpu.vector import store
from pydarknet.backends.geometry import Convolution, Window
from pydarknet.backends.reference import FoldedConvolution
from pydarknet.jit import Floats, is_given, scalar

TASK = 2**16  # the fewest values of the expanded map in a task


class Projection(NamedTuple):
    """A 1×1 convolution of one line."""

    tables: OffsetTables
    depth: int
    filters: Floats
    epilogue: Epilogue

    @classmethod
    def of(cls, step: FoldedConvolution, x: np.ndarray, residual: Floats, out: np.ndarray) -> "Projection":
        pixels, depth = np.arange(x.shape[2]), step.conv.channels
        tables = OffsetTables.of(pixels * x.strides[2] // 4, np.arange(depth), pixels * out.strides[2] // 4)
        return cls(tables, depth, step.filters, Epilogue.of(step.biases, step.activation, residual, out))


def supports(convs: Sequence[Convolution], activations: Sequence[int]) -> bool:
    """Every line reads all the filters, so they must stay in L2."""
    expand, middle, project = convs
    return (
        all(conv.window == Window(1, 1, 1, 0) and conv.groups == 1 for conv in (expand, project))
        and Layout.of(middle).depthwise
        and middle.channels > 1
        and depthwise.supports(middle.window)
        and all(activation in RECTIFIERS for activation in activations)
        and (expand.channels + project.filters) * middle.channels <= L2 // 4
    )


def convolve(
    steps: Sequence[FoldedConvolution], x: np.ndarray, residual: Floats, out: np.ndarray, threads: int
) -> Launch:
    expand, middle, project = steps
    channels = middle.conv.channels
    pixel = np.zeros(ceil_div(channels, LANES) * LANES, np.float32)
    wide, filtered = (  # only their shapes and strides are used
        np.lib.stride_tricks.as_strided(pixel, (*like.shape[:3], channels), (0, 0, pixel.nbytes, 4))
        for like in (x, out)
    )
    tasks = min(ceil_div(wide.size, TASK * threads) * threads, len(out) * out.shape[1])
    return _convolve(
        tasks,
        tasks,
        x,
        Projection.of(expand, x, None, wide),
        middle.conv.window.stride_x,
        middle.filters,
        Epilogue.of(middle.biases, middle.activation, None, filtered),
        Projection.of(project, filtered, residual, out),
        scratch=NR + (3 * x.shape[2] + out.shape[2]) * len(pixel),
    )


@kernel
def _convolve(
    task: Task,
    tasks: int,
    x: Map,
    expand: Projection,
    stride: int,
    filters: Floats,
    middle: Epilogue,
    project: Projection,
) -> None:
    """Some lines. Line y of the expanded map is in place y % 3."""
    wide, out, residual = expand.epilogue.out, project.epilogue.out, project.epilogue.residual
    biases, places, size = task.scratch, task.scratch + NR, wide.w * wide.pixel
    filtered, adds = places + 3 * size, is_given(residual.data) and residual.pixel == out.pixel
    first = out.n * out.h * task.number // tasks
    for line in range(first, out.n * out.h * (task.number + 1) // tasks):
        n, y = line // out.h, line % out.h
        top, bottom = max(y * stride - 1, 0), min(y * stride + 1, x.h - 1)
        goes_on = y > 0 and (line > first or task.previous == task.number - 1)
        for row in range(y * stride + 2 - stride if goes_on else top, bottom + 1):
            _project(expand, pixel_at(x, n, row, 0), biases, False, places, places + row % 3 * size)
        lines = places + top % 3 * size, places + y * stride % 3 * size, places + bottom % 3 * size
        depthwise.convolve_line(stride, wide, lines, y, filters, middle, filtered)
        _project(project, filtered, biases, adds, pixel_at(residual, n, y, 0), pixel_at(out, n, y, 0))
        if is_given(residual.data) and not adds:
            apply_epilogue(project.epilogue, n, y, 0, out.w, 0, out.c)


@scalar
def _project(step: Projection, x: Floats, biases: Floats, adds: bool, addend: Floats, out: Floats) -> None:
    epilogue = step.epilogue
    for column in range(0, epilogue.out.c, NR):
        width, panel = min(NR, epilogue.out.c - column), step.filters + column * step.depth
        for j in range(0, width, LANES):
            store(biases + j, bias_at(epilogue, column + j, width - j))
        sums = Sums(out + column, biases, True, epilogue.slope, addend + column, False, adds, panel)
        multiply(sums, x, step.tables, panel, epilogue.out.w, width, step.depth)
