"""Translated functions give what Python gives."""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pytest

from pydarknet.backends.cuda.launch import each_source
from pydarknet.backends.cuda.translate import TranslationError
from pydarknet.backends.cuda.translate.values import FLOATS
from pydarknet.jit import atan, exp, float32, floor, log, prange, sqrt, where

Colour = IntEnum("Colour", "RED GREEN")
STEPS = (3, 5, 7)
ROOM = 32


class Point(NamedTuple):
    x: float
    y: float = 2.5


class Inputs(NamedTuple):
    numbers: np.ndarray
    absent: np.ndarray | None
    corner: Point
    flag: bool


def sign_and_size(x):
    if x == 0:
        return 0, 0
    return (1 if x > 0 else -1), abs(x)


def next_ticket(out, counter):
    out[counter] += 1
    return out[counter]


def language(i, given, out):
    at, k = i * ROOM, i - 4
    x = given.numbers[i]
    out[at] = k // 3 + 100 * (k % 3) + 10_000 * (k % -3)
    out[at + 1] = x // 0.75 + x % -0.5
    out[at + 2] = k / 8 + k**2 + x**3 + 2.0**k + abs(x) ** 0.5
    out[at + 3] = ((k << 33) >> 32) + (k & 5 | 8 ^ ~k)
    out[at + 4] = (-2 < k <= 1) + 2 * (k in STEPS) + 4 * (k not in (0, Colour.GREEN))
    out[at + 5] = min(k, x, 1) + max(k, 0) + int(x) + float32(k) + bool(k)
    out[at + 6] = exp(x) + log(i + 1) + sqrt(i) + floor(x) + atan(x) * math.pi + where(x > 0, 1, x)
    sign, size = sign_and_size(x)
    sign, size = size, sign
    out[at + 7] = sign + 10 * size
    total = 0  # an integer at first
    for step in STEPS:
        total += step / 2
    for down in range(10, k, -3):
        if down == 7:
            continue
        total -= down
    while True:
        total *= 2
        if not -1000 < total < 1000:
            break
    out[at + 8] = total
    point = Point(k) if given.flag and i else Point(y=x, x=1)
    out[at + 9] = point.x / 2 + point[1] + given.corner.y + STEPS[i % 3]
    out[at + 10] = (given.absent is None) + (given.numbers is not None) + (x < math.inf)
    out[at + 11] = 0 < next_ticket(out, at + 12) < 2 and next_ticket(out, at + 12) in (5, 2)


def total_of(numbers, first):
    total, count = 0.5, 0
    for index in prange(first, 1500, 2):
        if numbers[index] < 0:
            continue
        total += numbers[index]
        count -= 1
    return total, count


def together(i, numbers, out):
    """Each step reads what other threads wrote in the step before."""
    first = i * 1504
    if i == 2:
        return
    for lap in range(5):
        out[first + 1500] += 1
        shift = out[first + 1500]
        for index in prange(1500):
            out[first + index] += numbers[1499 - index] + shift
        if out[first + 1499] > 1e9 or lap == 2:
            break
    total, count = total_of(numbers, i)
    out[first + 1501], out[first + 1502] = total, count
    out[first + 1503] = out[first + 777]


def test_translated_code_computes_what_python_does(cuda):
    numbers = np.array([-2.25, 0, 1.5, 3.75, -0.125, 0.75, 2, -1, 0.375, 1], np.float32)
    expected, out = np.zeros(10 * ROOM, np.float32), cuda.zeros(10 * ROOM)
    for i in range(10):
        language(i, Inputs(numbers, None, Point(1.0, 4.0), True), expected)
    cuda.each(language, 10, Inputs(cuda.from_host(numbers), None, Point(1.0, 4.0), True), out)
    np.testing.assert_allclose(cuda.to_host(out), expected, rtol=1e-6, atol=1e-6)


def test_a_block_shares_out_prange_and_does_the_rest_once(cuda):
    numbers = np.random.default_rng(0).integers(-9, 10, 1500).astype(np.float32)  # so sums are exact
    expected, out = np.zeros(3 * 1504, np.float32), cuda.zeros(3 * 1504)
    for i in range(3):
        together(i, numbers, expected)
    cuda.each(together, 3, cuda.from_host(numbers), out)
    np.testing.assert_array_equal(cuda.to_host(out), expected)


def takes_a_slice(i, out):
    out[i:] = 0


def counts_from_the_end(i, out):
    out[-1] = 0


def calls_a_builtin(i, out):
    out[i] = len(out)


def recurses(i, out):
    recurses(i, out)


def keeps_a_maximum(i, out):
    best = 0.0
    for j in prange(9):
        best = max(best, out[j])


def keeps_a_product(i, out):
    product = 1.0
    for j in prange(9):
        product *= out[j]


def reads_a_running_sum(i, out):
    total = 0.0
    for j in prange(9):
        total += 1
        out[j] = total


def keeps_a_flag(i, out):
    found = False
    for j in prange(9):
        found = out[j] > 0
    out[i] = found


def leaves_early(i, out):
    for j in prange(9):
        if out[j]:
            break


def changes_kind(i, out):
    x = 1
    x = out
    x[0] = 0


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (takes_a_slice, "`out[i:]` is not translated"),
        (counts_from_the_end, "`out[-1]` is not translated"),
        (calls_a_builtin, "`len(out)` is not translated"),
        (recurses, "calls itself"),
        (keeps_a_maximum, "`best` has no value here"),
        (keeps_a_product, "may only add"),
        (reads_a_running_sum, "never read"),
        (keeps_a_flag, "`found` has no value here"),
        (leaves_early, "cannot be left"),
        (changes_kind, "different kinds"),
    ],
)
def test_what_a_gpu_would_get_wrong_is_refused_with_its_line(function, words):
    with pytest.raises(TranslationError, match=r"test_translate.py:\d+: ") as raised:
        each_source(function, (FLOATS,))
    assert words in str(raised.value)
