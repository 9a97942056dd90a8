"""Pooling. In max pooling, a task is one line of the tensor that it writes."""

from typing import Any, NamedTuple

import numpy as np

from pydarknet.backends.cpu.epilogue import larger
from pydarknet.backends.cpu.kernel import Launch, Map, Task, ceil_div, kernel, pixel_at
from pydarknet.backends.cpu.machine import LANES
from pydarknet.backends.cpu.vector import load, load_some, splat, store, store_some
from pydarknet.backends.geometry import Window
from pydarknet.jit import Floats, is_given, scalar, where

LOWEST = float(np.finfo(np.float32).min)


class Pool(NamedTuple):
    size: int
    stride_y: int
    stride_x: int
    pad_before: int

    @classmethod
    def of(cls, window: Window) -> "Pool":
        return cls(window.size, window.stride_y, window.stride_x, window.pad_before)


def forward(window: Window, x: np.ndarray, argmax: Floats, out: np.ndarray) -> Launch:
    lines = out.shape[0] * out.shape[1]
    if argmax is None and window.size > 2 * window.stride_x:
        return _overlapping(lines, Pool.of(window), x, out, scratch=x.shape[2] * LANES)
    return _forward(lines, Pool.of(window), x, argmax, out)


@kernel
def _overlapping(task: Task, pool: Pool, x: Map, out: Map) -> None:
    """Windows that overlap share the maxima of their columns."""
    n, y = task.number // out.h, task.number % out.h
    top = y * pool.stride_y - pool.pad_before
    for c in range(0, x.c, LANES):
        for j in range(x.w):
            best = splat(LOWEST if top < 0 or top + pool.size > x.h else -np.inf)
            for row in range(max(top, 0), min(top + pool.size, x.h)):
                best = larger(best, load_some(pixel_at(x, n, row, j) + c, x.c - c))
            store(task.scratch + j * LANES, best)
        for j in range(out.w):
            left = j * pool.stride_x - pool.pad_before
            best = splat(LOWEST if left < 0 or left + pool.size > x.w else -np.inf)
            for column in range(max(left, 0), min(left + pool.size, x.w)):
                best = larger(best, load(task.scratch + column * LANES))
            store_some(pixel_at(out, n, y, j) + c, best, x.c - c)


@kernel
def _forward(task: int, pool: Pool, x: Map, argmax: Map, out: Map) -> None:
    n, y = task // out.h, task % out.h
    top = y * pool.stride_y - pool.pad_before
    rows = max(-top, 0), min(pool.size, x.h - top)
    for j in range(out.w):
        left = j * pool.stride_x - pool.pad_before
        columns = max(-left, 0), min(pool.size, x.w - left)
        places = pixel_at(x, n, top, left), pixel_at(argmax, n, y, j), pixel_at(out, n, y, j)
        if rows == (0, 2) and columns == (0, 2):  # the usual window, with its loops unrolled
            _pool_pixel(pool, x, is_given(argmax.data), places, (0, 2), (0, 2))
        else:
            _pool_pixel(pool, x, is_given(argmax.data), places, rows, columns)


@scalar
def _pool_pixel(pool: Pool, x: Map, wants_argmax: bool, places: Any, rows: Any, columns: Any) -> None:
    """As in NumPy, the first NaN is the maximum. Padding counts as LOWEST."""
    window, argmax, out = places
    is_padded = rows != (0, pool.size) or columns != (0, pool.size)
    for c in range(0, x.c, LANES):
        best, best_tap = splat(LOWEST if is_padded else -np.inf), splat(0)
        for ky in range(rows[0], rows[1]):
            for kx in range(columns[0], columns[1]):
                value = load_some(window + (ky * x.row + kx * x.pixel + c), x.c - c)
                if wants_argmax:
                    tap = ky * pool.size + kx
                    if_nan = where(best == best, tap, best_tap)
                    best_tap = where(value == value, where(value > best, tap, best_tap), if_nan)
                best = larger(best, value)
        store_some(out + c, best, x.c - c)
        if wants_argmax:
            store_some(argmax + c, best_tap, x.c - c)


def backward(
    window: Window, argmax: np.ndarray, delta: np.ndarray, residual: Floats, out: np.ndarray
) -> Launch:
    return _backward(out.shape[0] * out.shape[1], Pool.of(window), argmax, delta, residual, out)


@kernel
def _backward(task: int, pool: Pool, argmax: Map, delta: Map, residual: Map, out: Map) -> None:
    """For each tap that reads this line, add the deltas of the windows whose argmax is that tap."""
    n, y = task // out.h, task % out.h
    for j in range(out.w):
        for c in range(0, out.c, LANES):
            before = (
                load_some(pixel_at(residual, n, y, j) + c, out.c - c) if is_given(residual.data) else splat(0)
            )
            store_some(pixel_at(out, n, y, j) + c, before, out.c - c)
    first_i = max((y + pool.pad_before - pool.size) // pool.stride_y + 1, 0)
    for i in range(first_i, min((y + pool.pad_before) // pool.stride_y + 1, delta.h)):
        for kx in range(pool.size):
            tap, shift = (
                splat((y + pool.pad_before - i * pool.stride_y) * pool.size + kx),
                kx - pool.pad_before,
            )
            first_j, end_j = (
                max(-(shift // pool.stride_x), 0),
                min((out.w - 1 - shift) // pool.stride_x + 1, delta.w),
            )
            for c in range(0, out.c, LANES):
                for j in range(first_j, end_j):
                    is_argmax = load_some(pixel_at(argmax, n, i, j) + c, out.c - c) == tap
                    routed = where(is_argmax, load_some(pixel_at(delta, n, i, j) + c, out.c - c), 0.0)
                    place = pixel_at(out, n, y, j * pool.stride_x + shift) + c
                    store_some(place, load_some(place, out.c - c) + routed, out.c - c)


def average(x: np.ndarray, out: np.ndarray) -> Launch:
    return _average(len(x) * ceil_div(x.shape[3], LANES), x, out)


@kernel
def _average(task: int, x: Map, out: Map) -> None:
    """One vector of channels of one image. Each line is summed on its own, which rounds less."""
    vectors, total = (x.c - 1) // LANES + 1, splat(0)
    n, c = task // vectors, task % vectors * LANES
    for y in range(x.h):
        line = splat(0)
        for column in range(x.w):
            line += load_some(pixel_at(x, n, y, column) + c, x.c - c)
        total += line
    store_some(pixel_at(out, n, 0, 0) + c, total / (x.h * x.w), x.c - c)
