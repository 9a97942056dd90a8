"""Kernels that treat each value alone: sums, copies, dropout and the update."""

from typing import Any

import numpy as np

from pydarknet.backends.cpu.kernel import Launch, Map, ceil_div, kernel, pixel_at
from pydarknet.backends.cpu.machine import LANES
from pydarknet.backends.cpu.vector import load_some, splat, store_some
from pydarknet.backends.noise import is_dropped
from pydarknet.backends.reference import BATCH, DECAY, MOMENTUM, RATE, STEP
from pydarknet.jit import Floats, Ints, is_given, sqrt

CHUNK = 2**14  # parameters in a task


def combine(alpha: float, x: Floats, beta: float, residual: Floats, out: np.ndarray) -> Launch:
    out = out[(None,) * (4 - out.ndim)]
    x, residual = (None if array is None else np.broadcast_to(array, out.shape) for array in (x, residual))
    return _combine(out.shape[0] * out.shape[1], alpha, x, beta, residual, out)


@kernel
def _combine(task: int, alpha: float, x: Map, beta: float, residual: Map, out: Map) -> None:
    """One line."""
    n, y = task // out.h, task % out.h
    for column in range(out.w):
        for c in range(0, out.c, LANES):
            value = alpha * load_some(pixel_at(x, n, y, column) + c, out.c - c)
            if is_given(residual.data):
                value += beta * load_some(pixel_at(residual, n, y, column) + c, out.c - c)
            store_some(pixel_at(out, n, y, column) + c, value, out.c - c)


def multiply(x: np.ndarray, factors: np.ndarray, residual: Floats, out: np.ndarray) -> Launch:
    factors = np.broadcast_to(factors, (*out.shape[:3], factors.shape[3]))
    return _multiply(out.shape[0] * out.shape[1], x, factors, residual, out)


@kernel
def _multiply(task: int, x: Map, factors: Map, residual: Map, out: Map) -> None:
    """One line. `factors` has a channel for each of x's, or one for all."""
    n, y = task // out.h, task % out.h
    for column in range(out.w):
        own = pixel_at(factors, n, y, column)
        for c in range(0, out.c, LANES):
            value = load_some(pixel_at(x, n, y, column) + c, out.c - c)
            value *= load_some(own + c, out.c - c) if factors.c > 1 else splat(own[0])
            if is_given(residual.data):
                value += load_some(pixel_at(residual, n, y, column) + c, out.c - c)
            store_some(pixel_at(out, n, y, column) + c, value, out.c - c)


def transpose(x: np.ndarray, out: np.ndarray) -> Launch:
    """Copy between (N, H, W, C) views whose channels need not be adjacent."""
    steps = x.strides[3] // 4, out.strides[3] // 4
    return _transpose(out.shape[0] * out.shape[1], x[..., :1], out[..., :1], out.shape[3], *steps)


@kernel
def _transpose(task: int, x: Map, out: Map, channels: int, x_step: int, out_step: int) -> None:
    """One line."""
    n, y = task // out.h, task % out.h
    if (channels, out.pixel, out_step, x.pixel) == (3, 3, 1, 1):  # a picture: fixed strides become shuffles
        source, target = pixel_at(x, n, y, 0), pixel_at(out, n, y, 0)
        for column in range(out.w):
            r, g, b = source[column], source[x_step + column], source[2 * x_step + column]
            target[3 * column], target[3 * column + 1], target[3 * column + 2] = r, g, b
        return
    for c in range(channels):
        source, target = pixel_at(x, n, y, 0) + c * x_step, pixel_at(out, n, y, 0) + c * out_step
        for column in range(out.w):
            target[column * out.pixel] = source[column * x.pixel]


def dropout(probability: float, keys: Ints, layer: int, x: np.ndarray, out: np.ndarray) -> Launch:
    return _dropout(out.shape[0] * out.shape[1], probability, keys, layer, x, out)


@kernel
def _dropout(task: int, probability: float, keys: Ints, layer: int, x: Map, out: Map) -> None:
    """One line."""
    n, y = task // x.h, task % x.h
    key, scale = keys[n], 1 / (1 - probability)
    for column in range(x.w):
        source, target = pixel_at(x, n, y, column), pixel_at(out, n, y, column)
        for c in range(x.c):
            dropped = is_dropped(key, layer, (y * x.w + column) * x.c + c, probability)
            target[c] = 0 if dropped else source[c] * scale


def sgd(schedule: Floats, rate_scale: float, decays: bool, updates: np.ndarray, values: np.ndarray) -> Launch:
    return _sgd(ceil_div(values.size, CHUNK), values.size, schedule, rate_scale, decays, updates, values)


@kernel
def _sgd(
    task: int, size: int, schedule: Floats, rate_scale: float, decays: int, updates: Floats, values: Floats
) -> None:
    rate, momentum = schedule[RATE] * rate_scale / schedule[BATCH], schedule[MOMENTUM]
    decay, end = decays * schedule[DECAY] * schedule[BATCH], min((task + 1) * CHUNK, size)
    for i in range(task * CHUNK, end, LANES):
        value = load_some(values + i, end - i)
        update = load_some(updates + i, end - i) - decay * value
        store_some(values + i, value + rate * update, end - i)
        store_some(updates + i, momentum * update, end - i)


def adam(schedule: Floats, *arguments: Any) -> Launch:
    size = arguments[-1].size
    return _adam(ceil_div(size, CHUNK), size, schedule, *arguments)


@kernel
def _adam(
    task: int,
    size: int,
    schedule: Floats,
    rate_scale: float,
    b1: float,
    b2: float,
    eps: float,
    updates: Floats,
    m: Floats,
    v: Floats,
    values: Floats,
) -> None:
    rate = schedule[RATE] * rate_scale / (1 - b1 ** schedule[STEP])
    v_scale = 1 / (1 - b2 ** schedule[STEP])
    decay, end = schedule[DECAY] * schedule[BATCH], min((task + 1) * CHUNK, size)
    for i in range(task * CHUNK, end, LANES):
        value = load_some(values + i, end - i)
        update = load_some(updates + i, end - i) - decay * value
        mean = b1 * load_some(m + i, end - i) + (1 - b1) * update
        square = b2 * load_some(v + i, end - i) + (1 - b2) * update * update
        store_some(values + i, value + rate * mean / (sqrt(square * v_scale) + eps), end - i)
        store_some(m + i, mean, end - i)
        store_some(v + i, square, end - i)
        store_some(updates + i, splat(0), end - i)
