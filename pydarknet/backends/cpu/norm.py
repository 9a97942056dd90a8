"""Batch norm and activations, in both directions. These are memory-bound, so each reads its input once.

Tensors come as one row of pixels, cut into chunks that never straddle two subdivisions. A sum is
taken in two launches: each chunk's part, and then the parts in order. Within a chunk, loops run
down a few pixels at a time, with one vector of channels and its constants in registers.
"""

from typing import NamedTuple

import numpy as np

from pydarknet.activations import Activation, activate, activate_backward
from pydarknet.backends.cpu.epilogue import specialise
from pydarknet.backends.cpu.kernel import Launch, Map, as_row, ceil_div, kernel
from pydarknet.backends.cpu.machine import LANES
from pydarknet.backends.cpu.vector import (
    Vector,
    load,
    load_some,
    prefetch,
    splat,
    store,
    store_some,
)
from pydarknet.backends.reference import GAIN, MEAN, SHIFT, VARIANCE
from pydarknet.dialect import BatchNorm
from pydarknet.jit import Floats, is_given, scalar, sqrt, where

CHUNK = 2**14  # the fewest floats in a task
MOST_CHUNKS = 64  # in a subdivision
RUN = 2**11  # floats that the inner loops cover before they move down
BY_DELTA, BY_INPUT, OFFSET = range(3)  # backward, out = by_delta·delta + by_input·(x − mean) + offset


class Chunks(NamedTuple):
    groups: int  # subdivisions
    each: int  # chunks in each
    pixels: int  # in a subdivision
    channels: int
    padded: int  # channels, in whole vectors
    run: int  # pixels at a time

    @classmethod
    def of(cls, x: np.ndarray, groups: int) -> "Chunks":
        pixels, channels = x[..., 0].size // groups, x.shape[3]
        count = min(ceil_div(pixels * channels, CHUNK), ceil_div(pixels, 16), MOST_CHUNKS)
        return cls(
            groups,
            count,
            pixels,
            channels,
            ceil_div(channels, LANES) * LANES,
            max(RUN // channels, 16),
        )

    @property
    def tasks(self) -> int:
        return self.groups * self.each

    def new_parts(self) -> np.ndarray:
        return np.zeros((self.tasks, 2, self.padded), np.float32)


@scalar
def _chunk(chunks: Chunks, task: int) -> tuple[int, int, int]:
    """A task's subdivision, first pixel and end."""
    group, i = task // chunks.each, task % chunks.each
    first = group * chunks.pixels
    return group, first + chunks.pixels * i // chunks.each, first + chunks.pixels * (i + 1) // chunks.each


@scalar
def _read(x: Map, chunks: Chunks, pixel: int, c: int) -> Vector:
    """The hardware prefetcher misses this order of access, so prefetch the next run."""
    at = x.data + (pixel * x.pixel + c)
    prefetch(at + chunks.run * x.pixel)
    return load_some(at, chunks.channels - c)


@scalar
def _write(out: Map, chunks: Chunks, pixel: int, c: int, value: Vector) -> None:
    at = out.data + (pixel * out.pixel + c)
    prefetch(at + chunks.run * out.pixel)
    store_some(at, value, chunks.channels - c)


@scalar
def _term(terms: Floats, chunks: Chunks, group: int, row: int, c: int) -> Vector:
    return load_some(terms + ((group * 4 + row) * chunks.channels + c), chunks.channels - c)


@scalar
def _set_term(terms: Floats, chunks: Chunks, group: int, row: int, c: int, value: Vector) -> None:
    store_some(terms + ((group * 4 + row) * chunks.channels + c), value, chunks.channels - c)


@scalar
def _add_to(sums: Floats, value: Vector, count: int) -> None:
    store_some(sums, load_some(sums, count) + value, count)


@scalar
def _add_part(parts: Floats, chunks: Chunks, task: int, c: int, fresh: bool, a: Vector, b: Vector) -> None:
    part = parts + (task * 2 * chunks.padded + c)
    store(part, a if fresh else load(part) + a)
    store(part + chunks.padded, b if fresh else load(part + chunks.padded) + b)


@scalar
def _sum_parts(parts: Floats, chunks: Chunks, group: int, c: int) -> tuple[Vector, Vector]:
    a, b = splat(0), splat(0)
    for task in range(group * chunks.each, (group + 1) * chunks.each):
        a += load(parts + (task * 2 * chunks.padded + c))
        b += load(parts + ((task * 2 + 1) * chunks.padded + c))
    return a, b


def _identity(channels: int) -> np.ndarray:
    terms = np.zeros((1, 4, channels), np.float32)
    terms[0, GAIN] = 1
    return terms


# Forward


def statistics(norm: BatchNorm, x: np.ndarray, *arrays: Floats) -> list[Launch]:
    """`arrays` are those of `_terms`, from `scales` to `terms`."""
    chunks = Chunks.of(x, len(arrays[-1]))
    parts = chunks.new_parts()
    return [
        _moments(chunks.tasks, chunks, as_row(x), parts),
        _terms(chunks.padded // LANES, chunks, norm, as_row(x), parts, *arrays),
    ]


@scalar
def _origin(x: Map, chunks: Chunks, group: int, c: int) -> Vector:
    """A value near the mean. Moments about it stay precise when the mean is far from 0."""
    return load_some(x.data + ((group * chunks.pixels + chunks.pixels // 2) * x.pixel + c), x.c - c)


@kernel
def _moments(task: int, chunks: Chunks, x: Map, parts: Floats) -> None:
    group, first, end = _chunk(chunks, task)
    for start in range(first, end, chunks.run):
        for c in range(0, x.c, LANES):
            origin, total, squares = _origin(x, chunks, group, c), splat(0), splat(0)
            for p in range(start, min(start + chunks.run, end)):
                value = _read(x, chunks, p, c) - origin
                total += value
                squares += value * value
            _add_part(parts, chunks, task, c, start == first, total, squares)


@kernel
def _terms(
    task: int,
    chunks: Chunks,
    norm: BatchNorm,
    x: Map,
    parts: Floats,
    scales: Floats,
    biases: Floats,
    rolling_weights: Floats,
    sums: Floats,
    terms: Floats,
) -> None:
    """One vector of channels."""
    c, count = task * LANES, x.c - task * LANES
    for group in range(chunks.groups):
        total, squares = _sum_parts(parts, chunks, group, c)
        mean = _origin(x, chunks, group, c) + total / chunks.pixels
        spread = squares - total * total / chunks.pixels
        variance = where(spread < 0, 0.0, spread) / max(chunks.pixels - norm.unbiased, 1)
        gain = load_some(scales + c, count) / (sqrt(variance + norm.inside) + norm.outside)
        _set_term(terms, chunks, group, MEAN, c, mean)
        _set_term(terms, chunks, group, VARIANCE, c, variance)
        _set_term(terms, chunks, group, GAIN, c, gain)
        _set_term(terms, chunks, group, SHIFT, c, load_some(biases + c, count) - mean * gain)
        if is_given(sums):
            _add_to(sums + c, rolling_weights[group] * mean, count)
            _add_to(sums + (x.c + c), rolling_weights[group] * variance, count)


def forward(activation: int, x: np.ndarray, terms: Floats, residual: Floats, out: np.ndarray) -> Launch:
    terms = _identity(x.shape[3]) if terms is None else terms
    chunks = Chunks.of(x, len(terms))
    return _forward(chunks.tasks, chunks, activation, as_row(x), terms, as_row(residual), as_row(out))


@kernel
def _forward(
    task: int, chunks: Chunks, activation: int, x: Map, terms: Floats, residual: Map, out: Map
) -> None:
    specialise(_forward_chunk, activation, (task, chunks, x, terms, residual, out))


@scalar
def _forward_chunk(
    activation: int, task: int, chunks: Chunks, x: Map, terms: Floats, residual: Map, out: Map
) -> None:
    group, first, end = _chunk(chunks, task)
    for start in range(first, end, chunks.run):
        for c in range(0, x.c, LANES):
            gain, shift = _term(terms, chunks, group, GAIN, c), _term(terms, chunks, group, SHIFT, c)
            for p in range(start, min(start + chunks.run, end)):
                value = activate(activation, _read(x, chunks, p, c) * gain + shift)
                if is_given(residual.data):
                    value += _read(residual, chunks, p, c)
                _write(out, chunks, p, c, value)


# Backward


def backward(
    norm: BatchNorm,
    activation: int,
    x: np.ndarray,
    terms: Floats,
    scales: Floats,
    delta: np.ndarray,
    scale_gradient: Floats,
    bias_gradient: Floats,
    out: np.ndarray,
) -> list[Launch]:
    chunks = Chunks.of(x, len(terms))
    parts, factors = chunks.new_parts(), np.zeros_like(terms)
    seen = chunks, activation, as_row(x), as_row(delta), terms
    gradients = scale_gradient, bias_gradient
    return [
        _delta_moments(chunks.tasks, *seen, parts),
        _delta_terms(chunks.padded // LANES, chunks, norm, parts, terms, scales, *gradients, factors),
        _backward(chunks.tasks, *seen, factors, as_row(out)),
    ]


def activation_backward(activation: int, x: np.ndarray, delta: np.ndarray, out: np.ndarray) -> Launch:
    chunks, terms = Chunks.of(x, 1), _identity(x.shape[3])
    factors = np.zeros_like(terms)
    factors[0, BY_DELTA] = 1
    return _backward(chunks.tasks, chunks, activation, as_row(x), as_row(delta), terms, factors, as_row(out))


def bias_gradient(delta: np.ndarray, gradient: Floats) -> list[Launch]:
    chunks, row, terms = Chunks.of(delta, 1), as_row(delta), _identity(delta.shape[3])
    parts = chunks.new_parts()
    return [
        _delta_moments(chunks.tasks, chunks, Activation.LINEAR, row, row, terms, parts),
        _delta_terms(chunks.padded // LANES, chunks, BatchNorm(), parts, terms, None, None, gradient, None),
    ]


@kernel
def _delta_moments(
    task: int, chunks: Chunks, activation: int, x: Map, delta: Map, terms: Floats, parts: Floats
) -> None:
    """Σ d and Σ d·(x − mean), where d is delta taken back through the activation."""
    specialise(_delta_moments_chunk, activation, (task, chunks, x, delta, terms, parts))


@scalar
def _delta_moments_chunk(
    activation: int, task: int, chunks: Chunks, x: Map, delta: Map, terms: Floats, parts: Floats
) -> None:
    group, first, end = _chunk(chunks, task)
    for start in range(first, end, chunks.run):
        for c in range(0, x.c, LANES):
            gain, shift = _term(terms, chunks, group, GAIN, c), _term(terms, chunks, group, SHIFT, c)
            mean, total, moment = _term(terms, chunks, group, MEAN, c), splat(0), splat(0)
            for p in range(start, min(start + chunks.run, end)):
                value = _read(x, chunks, p, c)
                arriving = _read(delta, chunks, p, c)
                d = activate_backward(activation, value * gain + shift, arriving)
                total += d
                moment += d * (value - mean)
            _add_part(parts, chunks, task, c, start == first, total, moment)


@kernel
def _delta_terms(
    task: int,
    chunks: Chunks,
    norm: BatchNorm,
    parts: Floats,
    terms: Floats,
    scales: Floats,
    scale_gradient: Floats,
    bias_gradient: Floats,
    factors: Floats,
) -> None:
    """One vector of channels: the gradients and, given scales, the factors that `_backward` applies."""
    c, count = task * LANES, chunks.channels - task * LANES
    for group in range(chunks.groups):
        total, moment = _sum_parts(parts, chunks, group, c)
        _add_to(bias_gradient + c, total, count)
        if is_given(scales):
            variance = _term(terms, chunks, group, VARIANCE, c)
            _add_to(scale_gradient + c, moment / (sqrt(variance + norm.inside) + norm.outside), count)
            padded = variance + norm.backward_inside
            by_delta = load_some(scales + c, count) / sqrt(padded)
            _set_term(factors, chunks, group, BY_DELTA, c, by_delta)
            _set_term(factors, chunks, group, BY_INPUT, c, -by_delta * moment / (padded * chunks.pixels))
            _set_term(factors, chunks, group, OFFSET, c, -by_delta * total / chunks.pixels)


@kernel
def _backward(
    task: int, chunks: Chunks, activation: int, x: Map, delta: Map, terms: Floats, factors: Floats, out: Map
) -> None:
    specialise(_backward_chunk, activation, (task, chunks, x, delta, terms, factors, out))


@scalar
def _backward_chunk(
    activation: int, task: int, chunks: Chunks, x: Map, delta: Map, terms: Floats, factors: Floats, out: Map
) -> None:
    group, first, end = _chunk(chunks, task)
    for start in range(first, end, chunks.run):
        for c in range(0, x.c, LANES):
            gain, shift = _term(terms, chunks, group, GAIN, c), _term(terms, chunks, group, SHIFT, c)
            mean, by_delta = _term(terms, chunks, group, MEAN, c), _term(factors, chunks, group, BY_DELTA, c)
            by_input, offset = (
                _term(factors, chunks, group, BY_INPUT, c),
                _term(factors, chunks, group, OFFSET, c),
            )
            for p in range(start, min(start + chunks.run, end)):
                value = _read(x, chunks, p, c)
                arriving = _read(delta, chunks, p, c)
                d = activate_backward(activation, value * gain + shift, arriving)
                _write(out, chunks, p, c, by_delta * d + (by_input * (value - mean) + offset))
