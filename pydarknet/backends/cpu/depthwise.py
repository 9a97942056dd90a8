"""3×3 depthwise convolution with padding 1 and stride 1 or 2, which is most of a mobile network.

There is too little arithmetic here to pay for a padded copy of the input. Instead one vector of
channels slides along a line. Each column of three inputs is read once, and feeds up to three
outputs, whose partial sums stay in registers beside the nine weights.
"""

from typing import Any

import numpy as np

from pydarknet.backends.cpu.epilogue import Epilogue, apply_epilogue, bias_at, needs_extra_pass, rectify
from pydarknet.backends.cpu.filters import Partition
from pydarknet.backends.cpu.kernel import Launch, Map, ceil_div, kernel, pixel_at
from pydarknet.backends.cpu.machine import LANES, NR
from pydarknet.backends.cpu.vector import Vector, load, load_some, prefetch, splat, store, store_some
from pydarknet.backends.geometry import Window
from pydarknet.jit import Floats, scalar

Column = tuple[Vector, Vector, Vector]

TASK = 2**14  # the fewest outputs in a task


def supports(window: Window, backward: bool = False) -> bool:
    return window == Window(3, 1, 1, 2) or (window == Window(3, 2, 2, 2) and not backward)


@scalar
def _lines(x: Map, n: int, y: int, c: int) -> Any:
    """Lines y − 1, y and y + 1. Line y stands in for one that is padding; `_inside` cancels it."""
    return (
        pixel_at(x, n, max(y - 1, 0), 0) + c,
        pixel_at(x, n, y, 0) + c,
        pixel_at(x, n, min(y + 1, x.h - 1), 0) + c,
    )


@scalar
def _inside(x: Map, y: int, column: Column) -> Column:
    return column[0] if y > 0 else splat(0), column[1], column[2] if y + 1 < x.h else splat(0)


@scalar
def _read(x: Map, lines: Any, column: int, count: int) -> Column:
    at = column * x.pixel
    prefetch(lines[2] + (at + x.row))
    return load_some(lines[0] + at, count), load_some(lines[1] + at, count), load_some(lines[2] + at, count)


@scalar
def _read_or_zero(x: Map, lines: Any, column: int, count: int) -> Column:
    return _read(x, lines, column, count) if column < x.w else (splat(0), splat(0), splat(0))


@scalar
def _taps(filters: Floats, c: int, kx: int) -> Floats:
    """Where the top weight of a column of the window lies. The others are 3 and 6 rows further."""
    return filters + ((c // NR * 9 + kx) * NR + c % NR)


@scalar
def _weights(at: Floats) -> Column:
    return load(at), load(at + 3 * NR), load(at + 6 * NR)


@scalar
def _dot(total: Vector, a: Column, b: Column) -> Vector:
    return total + a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def convolve(stride: int, x: np.ndarray, filters: np.ndarray, epilogue: Epilogue, threads: int) -> Launch:
    n, h, w, c = epilogue.out.shape
    tasks = min(ceil_div(n * h * w * c, TASK * threads) * threads, n * h)
    return _convolve(tasks, tasks, stride, x, filters, epilogue)


@kernel
def _convolve(task: int, tasks: int, stride: int, x: Map, filters: Floats, epilogue: Epilogue) -> None:
    """Some lines."""
    out = epilogue.out
    for line in range(out.n * out.h * task // tasks, out.n * out.h * (task + 1) // tasks):
        n, y = line // out.h, line % out.h
        lines = _lines(x, n, y * stride, 0)
        convolve_line(stride, x, lines, y, filters, epilogue, pixel_at(out, n, y, 0))
        if needs_extra_pass(epilogue):
            apply_epilogue(epilogue, n, y, 0, out.w, 0, x.c)


@scalar
def convolve_line(
    stride: int, x: Map, starts: Any, y: int, filters: Floats, epilogue: Epilogue, line: Floats
) -> None:
    """Line y of the output, up to its rectifier, from the three lines of x at `starts`."""
    for c in range(0, x.c, LANES):
        if LANES < 16 and c + LANES <= x.c:  # only AVX-512 masks its lanes for free
            _slide(stride, x, starts, y, filters, epilogue, line, c, LANES)
        else:
            _slide(stride, x, starts, y, filters, epilogue, line, c, x.c - c)


@scalar
def _slide(
    stride: int,
    x: Map,
    starts: Any,
    y: int,
    filters: Floats,
    epilogue: Epilogue,
    line: Floats,
    c: int,
    count: int,
) -> None:
    """One vector of channels. Only the last pixel's window can pass the end of the line."""
    lines, target, last = (starts[0] + c, starts[1] + c, starts[2] + c), line + c, epilogue.out.w - 1
    left = _inside(x, y * stride, _weights(_taps(filters, c, 0)))
    middle = _inside(x, y * stride, _weights(_taps(filters, c, 1)))
    right = _inside(x, y * stride, _weights(_taps(filters, c, 2)))
    bias, seen = bias_at(epilogue, c, count), _read(x, lines, 0, count)
    this, following = _dot(bias, middle, seen), _dot(bias, left, seen)
    if stride == 1:
        for i in range(last):
            seen = _read(x, lines, i + 1, count)
            store_some(target + i * epilogue.out.pixel, rectify(epilogue, _dot(this, right, seen)), count)
            this, following = _dot(following, middle, seen), _dot(bias, left, seen)
    else:
        for i in range(last):
            seen = _read(x, lines, 2 * i + 1, count)
            store_some(target + i * epilogue.out.pixel, rectify(epilogue, _dot(this, right, seen)), count)
            this = _dot(_dot(bias, left, seen), middle, _read(x, lines, 2 * i + 2, count))
    this = _dot(this, right, _read_or_zero(x, lines, last * stride + 1, count))
    store_some(target + last * epilogue.out.pixel, rectify(epilogue, this), count)


def gradient(stride: int, partition: Partition, x: np.ndarray, delta: np.ndarray, out: np.ndarray) -> Launch:
    """`out` is (copy, panel, 9, NR)."""
    return _gradient(partition.copies, partition.copies, stride, x, delta, out, out.strides[0] // 4)


@scalar
def _add_scaled(totals: Column, factor: Vector, seen: Column) -> Column:
    return totals[0] + factor * seen[0], totals[1] + factor * seen[1], totals[2] + factor * seen[2]


@scalar
def _add_to(at: Floats, totals: Column) -> None:
    for ky in range(3):
        store(at + 3 * ky * NR, load(at + 3 * ky * NR) + totals[ky])


@kernel
def _gradient(copy: int, copies: int, stride: int, x: Map, delta: Map, out: Floats, copy_step: int) -> None:
    """One copy, summed over its lines."""
    for line in range(delta.n * delta.h * copy // copies, delta.n * delta.h * (copy + 1) // copies):
        n, y = line // delta.h, line % delta.h
        for c in range(0, x.c, LANES):
            count, lines, source = x.c - c, _lines(x, n, y * stride, c), pixel_at(delta, n, y, 0) + c
            left = middle = right = (splat(0), splat(0), splat(0))
            this = load_some(source, count)
            seen = _read_or_zero(x, lines, 0, count)
            for i in range(delta.w):
                prefetch(source + (i * delta.pixel + delta.row))
                following = load_some(source + (i + 1) * delta.pixel, count) if i + 1 < delta.w else splat(0)
                middle = _add_scaled(middle, this, seen)
                if stride == 1:
                    left = _add_scaled(left, following, seen)
                seen = _read_or_zero(x, lines, i * stride + 1, count)
                right = _add_scaled(right, this, seen)
                if stride == 2:
                    left = _add_scaled(left, following, seen)
                    seen = _read_or_zero(x, lines, 2 * i + 2, count)
                this = following
            sums = out + copy * copy_step
            _add_to(_taps(sums, c, 0), _inside(x, y * stride, left))
            _add_to(_taps(sums, c, 1), _inside(x, y * stride, middle))
            _add_to(_taps(sums, c, 2), _inside(x, y * stride, right))
