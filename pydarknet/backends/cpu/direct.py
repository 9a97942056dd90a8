"""Convolution as it is defined, for any window.

The output is cut into blocks of pixels. The input under a block is copied to scratch as a padded
tile, with zeros for the padding; a 1×1 convolution reads it in place. Tables of offsets then let
`multiply` read each pixel's window straight from that tile:

                  rows       steps                  b
    convolution   pixels     taps × channels        a panel of filters
    gradient      channels × taps     pixels        a panel of delta
"""

import math
from typing import NamedTuple

import numpy as np

from pydarknet.activations import RECTIFIERS
from pydarknet.backends.cpu.epilogue import (
    Epilogue,
    apply_epilogue,
    bias_at,
    larger,
    needs_extra_pass,
    rectify,
)
from pydarknet.backends.cpu.filters import Layout, Partition, Phase, part_of
from pydarknet.backends.cpu.kernel import Launch, Map, Task, as_row, ceil_div, kernel, offsets, pixel_at
from pydarknet.backends.cpu.machine import L2, LANES, LINE, MR, NR
from pydarknet.backends.cpu.tile import OffsetTables, Sums, multiply, multiply_packed
from pydarknet.backends.cpu.vector import load, load_some, prefetch, splat, store, store_some
from pydarknet.jit import Floats, is_given, scalar, scalar_out_of_line

STRIP = 16 * MR  # pixels multiplied by one panel after another; their windows stay in L1
TASK = 2**17  # the fewest multiplications in a task


class Blocks(NamedTuple):
    """Blocks are whole lines of one image, or parts of one line."""

    lines: int
    columns: int
    down: int  # blocks in an image
    across: int
    stride_y: int
    stride_x: int
    top: int  # where the first pixel's window starts in the input
    left: int
    span_y: int
    span_x: int
    row: int  # the padded tile's strides; 0 if the input is read in place
    pixel: int


class Block(NamedTuple):
    n: int
    y: int
    x: int
    lines: int
    columns: int


def _cut(out: np.ndarray, phase: Phase, pixels: int, pixel_stride: int, threads: int) -> Blocks:
    """Blocks of at most `pixels` that divide evenly among the threads, so each core keeps its part."""
    n, h, w, _ = out.shape
    if h == 1 or w > pixels:
        across = ceil_div(w, pixels * threads) * threads if n * h == 1 else ceil_div(w, pixels)
        lines, columns = 1, min(ceil_div(ceil_div(w, across), MR) * MR, w)
    else:
        choices = range(min(pixels // w, h), 0, -1)
        lines, columns = min(choices, key=lambda k: ceil_div(n * ceil_div(h, k), threads) * (k + 0.25)), w
    _, dy, dx = np.array(phase.taps or [(0, 0, 0)]).T
    span_y, span_x = int(np.ptp(dy)) + 1, int(np.ptp(dx)) + 1
    row = ((columns - 1) * phase.stride_x + span_x) * pixel_stride
    counts = ceil_div(h, lines), ceil_div(w, columns)
    return Blocks(
        lines,
        columns,
        *counts,
        phase.stride_y,
        phase.stride_x,
        dy.min(),
        dx.min(),
        span_y,
        span_x,
        row,
        pixel_stride,
    )


def _padded_tile_size(blocks: Blocks) -> int:
    """In floats, with room for vectors that run past the end."""
    return (((blocks.lines - 1) * blocks.stride_y + blocks.span_y) * blocks.row // NR + 2) * NR


def _pixel_offsets(blocks: Blocks, row: int, pixel: int) -> np.ndarray:
    return offsets(np.arange(blocks.lines)[:, None] * row + np.arange(blocks.columns) * pixel)


def _padded_tile_offsets(blocks: Blocks, phase: Phase, row: int, pixel: int) -> tuple[np.ndarray, np.ndarray]:
    """The offset of each pixel's window, and of each tap within a window."""
    taps = [(dy - blocks.top) * row + (dx - blocks.left) * pixel for _, dy, dx in phase.taps]
    return _pixel_offsets(blocks, row * phase.stride_y, pixel * phase.stride_x), offsets(taps)


def _is_pointwise(phase: Phase, x: np.ndarray, out: np.ndarray) -> bool:
    return phase == Phase(0, 0, 1, 1, 1, 1, [(0, 0, 0)]) and x.shape[:3] == out.shape[:3]


@scalar
def _block(blocks: Blocks, number: int, out: Map) -> Block:
    y, x = number // blocks.across % blocks.down * blocks.lines, number % blocks.across * blocks.columns
    n = number // (blocks.across * blocks.down)
    return Block(n, y, x, min(blocks.lines, out.h - y), min(blocks.columns, out.w - x))


@scalar_out_of_line
def _copy_padded_tile(
    x: Map, first: int, channels: int, blocks: Blocks, block: Block, padded: Floats
) -> None:
    """Copy some channels. A vector may spill past what it fills, but only onto what is written next."""
    top, left = block.y * blocks.stride_y + blocks.top, block.x * blocks.stride_x + blocks.left
    width = (block.columns - 1) * blocks.stride_x + blocks.span_x
    for i in range((block.lines - 1) * blocks.stride_y + blocks.span_y):
        start = min(max(-left, 0), width)
        end = max(min(x.w - left, width), start) if 0 <= top + i < x.h else start
        source, line = pixel_at(x, block.n, top + i, left + start) + first, padded + i * blocks.row
        for j in range(0, start * blocks.pixel, LANES):
            store(line + j, splat(0))
        runs, length = end - start, channels
        if x.pixel == channels and blocks.pixel == channels:
            runs, length = 1, runs * channels
        for run in range(runs):
            for j in range(0, length, LANES):
                store(
                    line + ((start + run) * blocks.pixel + j),
                    load_some(source + (run * x.pixel + j), length - j),
                )
        for j in range(end * blocks.pixel, width * blocks.pixel, LANES):
            store(line + j, splat(0))


def convolve(
    layout: Layout, phase: Phase, x: np.ndarray, filters: np.ndarray, epilogue: Epilogue, threads: int
) -> Launch:
    """One phase of one group. `filters` is (panel, depth, NR)."""
    out, residual = epilogue.out, epilogue.residual
    in_place = _is_pointwise(phase, x, out) and not layout.depthwise
    if residual is not None and residual.strides[1] != residual.shape[2] * residual.strides[2]:
        in_place = False  # a sample of a larger map is not one row of pixels
    if in_place:
        x, residual, out = as_row(x), as_row(residual), as_row(out)

    channels, depth = x.shape[3], filters.shape[1]
    pixel_stride = ceil_div(channels, LANES) * LANES if layout.depthwise else channels
    pixels = max(L2 // 4 // (channels * phase.stride_y * phase.stride_x), STRIP)
    if filters.size > x.size:  # it is cheaper to read the input again than the filters
        pixels, threads = max(pixels, 4 * STRIP), 1
    blocks = _cut(out, phase, pixels, 0 if in_place else pixel_stride, threads)

    strides = (0, x.strides[2] // 4) if in_place else (blocks.row, blocks.pixel)
    rows, taps = _padded_tile_offsets(blocks, phase, *strides)
    places = _pixel_offsets(blocks, out.strides[1] // 4, out.strides[2] // 4)
    tables = OffsetTables.of(rows, taps[:, None] + np.arange(layout.inputs), places, layout.depthwise)
    panels = min(ceil_div(TASK, len(rows) * max(depth, 1) * NR), layout.panels)
    if filters.size <= min(L2 // 8, x.size):
        panels = layout.panels
    tasks = len(out) * blocks.down * blocks.across * ceil_div(layout.panels, panels)
    arguments = x, blocks, tables, depth, filters, filters.strides[0] // 4, panels
    addend, epilogue = None, epilogue._replace(residual=residual, out=out)
    alike = residual is not None and (residual.shape, residual.strides) == (out.shape, out.strides)
    if alike and epilogue.activation in RECTIFIERS:  # the residual can be added in registers
        addend = residual
        if epilogue.adds_first:
            epilogue = Epilogue.of(epilogue.biases, epilogue.activation, None, out)._replace(adds_first=True)
        epilogue = epilogue._replace(residual=None)
    return _convolve(tasks, *arguments, epilogue, addend, scratch=NR + _padded_tile_size(blocks))


@kernel
def _convolve(
    task: Task,
    x: Map,
    blocks: Blocks,
    tables: OffsetTables,
    depth: int,
    filters: Floats,
    panel_step: int,
    panels: int,
    epilogue: Epilogue,
    addend: Map,
) -> None:
    """Some panels of one block."""
    parts = (epilogue.out.c - 1) // (panels * NR) + 1
    block, first = _block(blocks, task.number // parts, epilogue.out), task.number % parts * panels * NR
    biases, padded = task.scratch, task.scratch + NR
    if blocks.pixel == 0:
        padded = pixel_at(x, block.n, block.y, block.x)
    elif task.previous // parts != task.number // parts:
        _copy_padded_tile(x, 0, x.c, blocks, block, padded)

    out, end = pixel_at(epilogue.out, block.n, block.y, block.x), min(first + panels * NR, epilogue.out.c)
    added, pixels = pixel_at(addend, block.n, block.y, block.x), block.lines * block.columns
    adds = (
        is_given(addend.data) and epilogue.adds_first != 0,
        is_given(addend.data) and not epilogue.adds_first,
    )
    for start in range(0, pixels, STRIP):
        strip = OffsetTables(
            tables.rows + start, tables.steps, tables.places + start, tables.lanewise, NR, tables.variants
        )
        for column in range(first, end, NR):
            width, panel = min(NR, end - column), filters + column // NR * panel_step
            for j in range(0, NR, LANES):
                store(biases + j, bias_at(epilogue, column + j, width - j))
            sums = Sums(out + column, biases, True, epilogue.slope, added + column, *adds, panel + panel_step)
            source = padded + column * tables.lanewise
            multiply(sums, source, strip, panel, min(STRIP, pixels - start), width, depth)
    if needs_extra_pass(epilogue):
        for y in range(block.y, block.y + block.lines):
            apply_epilogue(epilogue, block.n, y, block.x, block.columns, first, end)


def convolve_and_pool(
    layout: Layout, phase: Phase, x: np.ndarray, filters: np.ndarray, epilogue: Epilogue
) -> Launch:
    """A block is two lines. Each strip of it goes to scratch, with the four pixels of a window together."""
    n, h, w, _ = epilogue.out.shape
    blocks = _cut(epilogue.out[:1, :2], phase, 2 * w, x.shape[3], 1)._replace(lines=2, down=h // 2)
    rows, taps = _padded_tile_offsets(blocks, phase, blocks.row, blocks.pixel)
    rows = rows.reshape(2, -1, 2).swapaxes(0, 1)
    tables = OffsetTables.of(rows, taps[:, None] + np.arange(layout.inputs), np.arange(STRIP) * NR)
    scratch = (STRIP + 1) * NR + _padded_tile_size(blocks)
    return _convolve_and_pool(
        n * h // 2, x, blocks, tables, filters.shape[1], filters, epilogue, scratch=scratch
    )


@kernel
def _convolve_and_pool(
    task: Task, x: Map, blocks: Blocks, tables: OffsetTables, depth: int, filters: Floats, epilogue: Epilogue
) -> None:
    block, out = _block(blocks, task.number, epilogue.out), epilogue.pooled
    biases, whole, padded = task.scratch, task.scratch + NR, task.scratch + (STRIP + 1) * NR
    _copy_padded_tile(x, 0, x.c, blocks, block, padded)
    for start in range(0, 4 * out.w, STRIP):
        pixels = min(STRIP, 4 * out.w - start)
        strip = OffsetTables(tables.rows + start, tables.steps, tables.places, 0, NR, tables.variants)
        for column in range(0, out.c, NR):
            width, target = min(NR, out.c - column), pixel_at(out, block.n, block.y // 2, start // 4) + column
            for j in range(0, NR, LANES):
                store(biases + j, bias_at(epilogue, column + j, width - j))
            sums = Sums(whole, biases, True, 1.0, whole, False, False, filters)
            multiply(
                sums, padded, strip, filters + column * depth, pixels, (width + LANES - 1) & -LANES, depth
            )
            for j in range(0, width, LANES):
                for i in range(pixels // 4):
                    at = whole + (4 * i * NR + j)
                    best = larger(
                        larger(load(at), load(at + NR)), larger(load(at + 2 * NR), load(at + 3 * NR))
                    )
                    store_some(target + (i * out.pixel + j), rectify(epilogue, best), width - j)


def _is_narrow(pixel_stride: int) -> bool:
    """Whether one channel of successive pixels stays in L1, so that packing would gain nothing."""
    return pixel_stride < 16 * LINE and pixel_stride % (4 * LINE) != 0


def gradient(
    layout: Layout, phase: Phase, partition: Partition, x: np.ndarray, delta: np.ndarray, out: np.ndarray
) -> Launch:
    """One group. `out` is (copy, panel, depth, NR), and delta's lines are contiguous."""
    pointwise = _is_pointwise(phase, x, delta)
    if pointwise:
        x, delta = as_row(x), as_row(delta)
    channels = x.shape[3] if layout.depthwise else partition.channels
    pixel_stride = ceil_div(channels, LANES) * LANES if layout.depthwise else channels
    if pixel_stride * phase.stride_x % (4 * LINE) == 0:  # a channel's pixels would crowd into few cache sets
        pixel_stride += LINE
    pixels = min(max(L2 // 4 // (pixel_stride * phase.stride_y * phase.stride_x), 96), 256)
    x_step, delta_step = x.strides[2] // 4, delta.strides[2] // 4
    in_place = pointwise and not layout.depthwise and _is_narrow(x_step)
    blocks = _cut(delta, phase, pixels, 0 if in_place else pixel_stride, partition.copies)

    steps, taps = _padded_tile_offsets(
        blocks, phase, *((0, x_step) if in_place else (blocks.row, blocks.pixel))
    )
    # Channels that share a cache line take each tap together, so that a tile of rows reads few lines.
    channel = np.arange(partition.channels).reshape(-1, 1, math.gcd(LINE, partition.channels, layout.inputs))
    rows, places = channel + taps[:, None], (channel * layout.taps + np.arange(layout.taps)[:, None]) * NR
    b_step = delta_step if _is_narrow(delta_step) else NR
    tables = OffsetTables.of(rows, steps, places, layout.depthwise, b_step)
    arguments = x, delta, blocks, tables, layout.taps, partition, out, out.strides[0] // 4
    return _gradient(partition.tasks, *arguments, scratch=len(steps) * NR + _padded_tile_size(blocks))


@kernel
def _gradient(
    task: Task,
    x: Map,
    delta: Map,
    blocks: Blocks,
    tables: OffsetTables,
    taps: int,
    partition: Partition,
    out: Floats,
    copy_step: int,
) -> None:
    """Some input channels and panels of one copy, summed over that copy's blocks."""
    copy, channel, first = part_of(partition, task.number)
    inputs = 1 if tables.lanewise else x.c
    channels = min(partition.channels, inputs - channel)
    panel, padded = task.scratch, task.scratch + blocks.lines * blocks.columns * NR
    count = x.n * blocks.down * blocks.across
    for number in range(count * copy // partition.copies, count * (copy + 1) // partition.copies):
        block = _block(blocks, number, delta)
        if blocks.pixel == 0:
            padded = pixel_at(x, block.n, block.y, block.x) + channel
        else:
            _copy_padded_tile(x, channel, x.c if tables.lanewise else channels, blocks, block, padded)
        pixels = block.lines * block.columns
        for column in range(first, min(first + partition.panels * NR, delta.c), NR):
            width, b = min(NR, delta.c - column), pixel_at(delta, block.n, block.y, block.x) + column
            if tables.b_step != delta.pixel:
                for p in range(pixels):
                    prefetch(b + (p * delta.pixel + NR))
                    for j in range(0, NR, LANES):
                        store(panel + (p * NR + j), load_some(b + (p * delta.pixel + j), width - j))
                b = panel
            sums = out + (copy * copy_step + (column * inputs + channel * NR) * taps)
            multiply_packed(
                sums, padded + column * tables.lanewise, tables, b, channels * taps, width, pixels, True, b
            )
