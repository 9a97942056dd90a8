"""Winograd convolution. With transposed and flipped filters, it is also the backward pass."""

from typing import Any

import numpy as np

from pydarknet.activations import Activation
from pydarknet.backends.cpu.epilogue import Epilogue, apply_epilogue, bias_at, larger, rectify
from pydarknet.backends.cpu.filters import Layout
from pydarknet.backends.cpu.kernel import Launch, Map, Task, ceil_div, kernel, pixel_at
from pydarknet.backends.cpu.machine import L2, LANES, LINE, MR, NR
from pydarknet.backends.cpu.tile import OffsetTables, multiply_packed, prefetch_part
from pydarknet.backends.cpu.vector import Vector, load, load_some, splat, store, store_some
from pydarknet.backends.cpu.winograd import strided, tiling, transforms
from pydarknet.backends.cpu.winograd.tiling import Tiles
from pydarknet.backends.cpu.winograd.transforms import apply_at, load_six, prefetch_all, store_all
from pydarknet.backends.geometry import Window
from pydarknet.jit import Floats, is_given, scalar

# The times to transform a panel of filters and a tile's inputs, where the product of those two takes 1.
FILTER_TRANSFORM, INPUT_TRANSFORM = 6, 32 / NR


def convolve(
    layout: Layout, window: Window, x: np.ndarray, filters: np.ndarray, epilogue: Epilogue, threads: int
) -> Launch:
    """One group. `filters` is (panel, channel × 9, NR)."""
    # Larger blocks transform the filters less often, but smaller ones can keep their inputs in L2 too.
    cached = 3 * L2 // 4 // (tiling.input_side(window) ** 2 * layout.inputs + 36 * NR)
    most = min(cached if cached >= 6 * MR else tiling.MOST_TILES, tiling.MOST_TILES)
    count = tiling.count(epilogue.out)
    fewest = ceil_div(count, most)
    choices = range(fewest, min(fewest + 2 * threads, count + 1))
    blocks = min(choices, key=lambda blocks: _time(count / blocks, blocks, layout.panels, threads))
    tiles = tiling.cut(epilogue.out, window, min(tiling.CHUNK, ceil_div(layout.inputs, LINE) * LINE), blocks)
    tables = OffsetTables.of(
        np.arange(tiles.most) * tiles.chunk, np.arange(tiles.chunk), np.arange(tiles.most) * NR
    )
    return (_convolve if window.stride_x == 1 else _convolve_strided)(
        tiles.blocks * layout.panels,
        x,
        tiles,
        tables,
        filters,
        epilogue,
        scratch=tiling.scratch_size(tiles, layout.inputs),
    )


def _time(tiles: float, blocks: int, panels: int, threads: int) -> float:
    """Of the busiest thread, with so many tiles in a block."""
    products = ceil_div(blocks * panels, threads) * (tiles + FILTER_TRANSFORM)
    return products + ceil_div(blocks, threads) * tiles * INPUT_TRANSFORM


@kernel
def _convolve(
    task: Task, x: Map, tiles: Tiles, tables: OffsetTables, filters: Floats, epilogue: Epilogue
) -> None:
    _one_panel(6, tiling.transform_inputs, transforms.apply_g, task, x, tiles, tables, filters, epilogue)


@kernel
def _convolve_strided(
    task: Task, x: Map, tiles: Tiles, tables: OffsetTables, filters: Floats, epilogue: Epilogue
) -> None:
    _one_panel(9, strided.transform_inputs, strided.apply_g, task, x, tiles, tables, filters, epilogue)


@scalar
def _one_panel(
    side: int,
    transform_inputs: Any,
    apply_g: Any,
    task: Task,
    x: Map,
    tiles: Tiles,
    tables: OffsetTables,
    filters: Floats,
    epilogue: Epilogue,
) -> None:
    """One panel of one block of tiles."""
    panels, planes = (epilogue.out.c - 1) // NR + 1, side * side
    block, column = task.number // panels, task.number % panels * NR
    spare, transformed, outputs, inputs = tiling.divide_scratch(tiles, task.scratch)
    if task.previous // panels != block:
        transform_inputs(x, 0, x.c, tiles, block, spare, inputs)

    (start, count), width = tiling.span(tiles, block), min(NR, epilogue.out.c - column)
    input_plane, output_plane = tiling.input_plane_size(tiles), tiling.output_plane_size(tiles)
    for i in range(36):
        sums, (first, end) = outputs + i * output_plane, tiling.tiles_using(tiles, block, i)
        _clear(sums, first)
        _clear(sums + end * NR, count - end)
    for c in range(0, x.c, tiles.chunk):
        depth, raw = min(tiles.chunk, x.c - c), filters + (column * x.c + c * NR) * 9
        _transform_filters(apply_g, raw, depth, transformed)
        for i in range(planes):
            of_filters, of_outputs = tiling.partners(side, i)
            ahead = prefetch_part(raw + depth * 9 * NR, of_filters, depth * NR // 4)  # of the next filters
            first, end = tiling.tiles_using(tiles, block, of_outputs)
            a = inputs + ((c // tiles.chunk * planes + i) * input_plane + first * tiles.chunk)
            b = transformed + of_filters * tiling.FILTER_PLANE
            sums, add = outputs + (of_outputs * output_plane + first * NR), c > 0 or of_filters != of_outputs
            multiply_packed(sums, a, tables, b, end - first, width, depth, add, ahead)
    for t in range(count):
        coming = tiling.corner_of(tiles, start + t + 1)
        if not is_given(epilogue.pooled.data):
            _prefetch_tile(epilogue.out, coming, column)
        if is_given(epilogue.residual.data):
            _prefetch_tile(epilogue.residual, coming, column)
        _write_tile(
            outputs + t * NR, output_plane, tiling.corner_of(tiles, start + t), column, width, epilogue, spare
        )


@scalar
def _clear(sums: Floats, rows: int) -> None:
    for i in range(0, rows * NR, LANES):
        store(sums + i, splat(0))


@scalar
def _prefetch_tile(x: Map, corner: Any, column: int) -> None:
    """One panel of a tile is 16 short pieces, too far apart for the hardware prefetcher."""
    n, top, left = corner
    for i in range(4):
        for line in range(0, NR, LINE):
            prefetch_all(pixel_at(x, n, top + i, left) + (column + line), x.pixel, 4)


@scalar
def _transform_filters(apply_g: Any, raw: Floats, depth: int, out: Floats) -> None:
    for k in range(depth):
        for lane in range(0, NR, LANES):
            g = raw + (k * 9 * NR + lane)
            left = apply_g(load(g), load(g + 3 * NR), load(g + 6 * NR))
            middle = apply_g(load(g + NR), load(g + 4 * NR), load(g + 7 * NR))
            right = apply_g(load(g + 2 * NR), load(g + 5 * NR), load(g + 8 * NR))
            for i in range(6):
                store_all(
                    out + (6 * i * tiling.FILTER_PLANE + k * NR + lane),
                    tiling.FILTER_PLANE,
                    apply_g(left[i], middle[i], right[i]),
                )


@scalar
def _write_tile(
    sums: Floats, plane: int, corner: Any, column: int, width: int, epilogue: Epilogue, spare: Floats
) -> None:
    n, top, left = corner
    adds_now = is_given(epilogue.residual.data) and epilogue.activation == Activation.LINEAR
    for lane in range(0, width, LANES):
        for j in range(6):
            store_all(spare + j * LANES, 6 * LANES, apply_at(*load_six(sums + (j * plane + lane), 6 * plane)))
        c, count = column + lane, width - lane
        bias = bias_at(epilogue, c, count)
        if is_given(epilogue.pooled.data):
            _write_pooled(spare, bias, corner, c, count, epilogue)
            continue
        for i in range(min(4, epilogue.out.h - top)):
            line = apply_at(*load_six(spare + 6 * i * LANES, LANES))
            residual, out = (
                pixel_at(epilogue.residual, n, top + i, left) + c,
                pixel_at(epilogue.out, n, top + i, left) + c,
            )
            for j in range(4):
                if left + j < epilogue.out.w:
                    value = rectify(epilogue, line[j] + bias)
                    if adds_now:
                        value += load_some(residual + j * epilogue.residual.pixel, count)
                    store_some(out + j * epilogue.out.pixel, value, count)
    if epilogue.activation != Activation.LINEAR:
        for y in range(top, min(top + 4, epilogue.out.h)):
            apply_epilogue(epilogue, n, y, left, min(4, epilogue.out.w - left), column, column + width)


@scalar
def _write_pooled(spare: Floats, bias: Vector, corner: Any, c: int, count: int, epilogue: Epilogue) -> None:
    """A rectifier keeps the order of values, so it can follow the maximum."""
    out, (n, top, left) = epilogue.pooled, corner
    for i in range(min(2, out.h - top // 2)):
        upper = apply_at(*load_six(spare + 12 * i * LANES, LANES))
        lower = apply_at(*load_six(spare + (12 * i + 6) * LANES, LANES))
        for j in range(2):
            if left // 2 + j < out.w:
                best = larger(larger(upper[2 * j], upper[2 * j + 1]), larger(lower[2 * j], lower[2 * j + 1]))
                place = pixel_at(out, n, top // 2 + i, left // 2 + j) + c
                store_some(place, rectify(epilogue, best + bias), count)
