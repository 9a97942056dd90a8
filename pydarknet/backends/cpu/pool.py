"""Max pooling. A task is one line of the tensor that it writes."""

from typing import NamedTuple

import numpy as np

from pydarknet.backends.cpu.kernel import Launch, Map, kernel, pixel_at
from pydarknet.backends.cpu.machine import LANES
from pydarknet.backends.cpu.vector import is_given, load_some, splat, store_some
from pydarknet.backends.geometry import Window
from pydarknet.jit import Floats, where

LOWEST = float(np.finfo(np.float32).min)


class Pool(NamedTuple):
    size: int
    stride_y: int
    stride_x: int
    lead: int

    @classmethod
    def of(cls, window: Window) -> "Pool":
        return cls(window.size, window.stride_y, window.stride_x, window.lead)


def forward(window: Window, x: np.ndarray, winners: Floats, out: np.ndarray) -> Launch:
    return _forward(out.shape[0] * out.shape[1], Pool.of(window), x, winners, out)


@kernel
def _forward(task: int, pool: Pool, x: Map, winners: Map, out: Map) -> None:
    n, y = task // out.h, task % out.h
    top = y * pool.stride_y - pool.lead
    for column in range(out.w):
        left = column * pool.stride_x - pool.lead
        for c in range(0, x.c, LANES):
            best, winner = splat(LOWEST), splat(0)
            for ky in range(max(-top, 0), min(pool.size, x.h - top)):
                for kx in range(max(-left, 0), min(pool.size, x.w - left)):
                    value = load_some(pixel_at(x, n, top + ky, left + kx) + c, x.c - c)
                    if is_given(winners.data):
                        winner = where(value > best, ky * pool.size + kx, winner)
                    best = where(value > best, value, best)
            store_some(pixel_at(out, n, y, column) + c, best, x.c - c)
            if is_given(winners.data):
                store_some(pixel_at(winners, n, y, column) + c, winner, x.c - c)


def backward(
    window: Window, winners: np.ndarray, delta: np.ndarray, addend: Floats, out: np.ndarray
) -> Launch:
    return _backward(out.shape[0] * out.shape[1], Pool.of(window), winners, delta, addend, out)


@kernel
def _backward(task: int, pool: Pool, winners: Map, delta: Map, addend: Map, out: Map) -> None:
    """Each input pixel gathers the deltas of the windows that it won."""
    n, y = task // out.h, task % out.h + pool.lead
    first_i, end_i = max((y - pool.size) // pool.stride_y + 1, 0), min(y // pool.stride_y + 1, delta.h)
    for column in range(out.w):
        x = column + pool.lead
        first_j, end_j = max((x - pool.size) // pool.stride_x + 1, 0), min(x // pool.stride_x + 1, delta.w)
        for c in range(0, out.c, LANES):
            total, count = splat(0), out.c - c
            if is_given(addend.data):
                total = load_some(pixel_at(addend, n, y - pool.lead, column) + c, count)
            for i in range(first_i, end_i):
                for j in range(first_j, end_j):
                    tap = (y - i * pool.stride_y) * pool.size + x - j * pool.stride_x
                    won = load_some(pixel_at(winners, n, i, j) + c, count) == tap
                    total += where(won, load_some(pixel_at(delta, n, i, j) + c, count), 0.0)
            store_some(pixel_at(out, n, y - pool.lead, column) + c, total, count)
