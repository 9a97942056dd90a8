"""The gradient of the filters, by Winograd's algorithm."""

from typing import Any

import numpy as np

from pydarknet.backends.cpu.filters import Partition, part_of
from pydarknet.backends.cpu.kernel import Launch, Map, Task, ceil_div, kernel, pixel_at
from pydarknet.backends.cpu.machine import LANES, NR
from pydarknet.backends.cpu.tile import OffsetTables, multiply_packed, prefetch_part
from pydarknet.backends.cpu.vector import load
from pydarknet.backends.cpu.winograd import strided, tiling, transforms
from pydarknet.backends.cpu.winograd.tiling import Tiles
from pydarknet.backends.cpu.winograd.transforms import apply_a, load_six, store_all
from pydarknet.backends.geometry import Window
from pydarknet.jit import Floats, scalar


def gradient(
    window: Window, partition: Partition, x: np.ndarray, delta: np.ndarray, out: np.ndarray
) -> Launch:
    """One group. `out` is (copy, panel, channel × 9, NR)."""
    count = tiling.count(delta)
    multiple = partition.copies if count >= 32 * partition.copies else 1  # a block is worth 32 tiles
    blocks = ceil_div(count, 3 * tiling.MOST_TILES // 4 * multiple) * multiple
    tiles = tiling.cut(delta, window, tiling.CHUNK // 2, blocks)
    tables = OffsetTables.of(
        np.arange(tiles.chunk), np.arange(tiles.most) * tiles.chunk, np.arange(tiles.chunk) * NR
    )
    arguments = x, delta, tiles, tables, partition, out, out.strides[0] // 4
    launch = _gradient if window.stride_x == 1 else _gradient_strided
    return launch(partition.tasks, *arguments, scratch=tiling.scratch_size(tiles, partition.channels))


@kernel
def _gradient(
    task: Task,
    x: Map,
    delta: Map,
    tiles: Tiles,
    tables: OffsetTables,
    partition: Partition,
    out: Floats,
    copy_step: int,
) -> None:
    arguments = task, x, delta, tiles, tables, partition, out, copy_step
    _one_part(6, tiling.transform_inputs, transforms.apply_gt, *arguments)


@kernel
def _gradient_strided(
    task: Task,
    x: Map,
    delta: Map,
    tiles: Tiles,
    tables: OffsetTables,
    partition: Partition,
    out: Floats,
    copy_step: int,
) -> None:
    arguments = task, x, delta, tiles, tables, partition, out, copy_step
    _one_part(9, strided.transform_inputs, strided.apply_gt, *arguments)


@scalar
def _one_part(
    side: int,
    transform_inputs: Any,
    apply_gt: Any,
    task: Task,
    x: Map,
    delta: Map,
    tiles: Tiles,
    tables: OffsetTables,
    partition: Partition,
    out: Floats,
    copy_step: int,
) -> None:
    """Some input channels and panels of one copy, summed over that copy's blocks."""
    copy, channel, first = part_of(partition, task.number)
    channels, planes = min(partition.channels, x.c - channel), side * side
    spare, sums, deltas, inputs = tiling.divide_scratch(tiles, task.scratch)
    input_plane, output_plane = tiling.input_plane_size(tiles), tiling.output_plane_size(tiles)
    for block in range(
        tiles.blocks * copy // partition.copies, tiles.blocks * (copy + 1) // partition.copies
    ):
        transform_inputs(x, channel, channels, tiles, block, spare, inputs)
        start, count = tiling.span(tiles, block)
        for column in range(first, min(first + partition.panels * NR, delta.c), NR):
            width = min(NR, delta.c - column)
            for t in range(count):
                _transform_delta(
                    delta, tiling.corner_of(tiles, start + t), column, spare, deltas + t * NR, output_plane
                )
            for c in range(0, channels, tiles.chunk):
                height, raw = (
                    min(tiles.chunk, channels - c),
                    out + (copy * copy_step + (column * x.c + (channel + c) * NR) * 9),
                )
                for i in range(planes):
                    of_filters, of_deltas = tiling.partners(side, i)
                    t, end = tiling.tiles_using(tiles, block, of_deltas)
                    a = inputs + ((c // tiles.chunk * planes + i) * input_plane + t * tiles.chunk)
                    b = deltas + (of_deltas * output_plane + t * NR)
                    total, add = sums + of_filters * tiling.FILTER_PLANE, i // side > 5 or i % side > 5
                    ahead = prefetch_part(raw, of_filters, height * NR // 4)
                    multiply_packed(total, a, tables, b, height, width, end - t, add, ahead)
                _add_filters(apply_gt, sums, height, width, spare, raw)


@scalar
def _transform_delta(delta: Map, corner: Any, column: int, spare: Floats, out: Floats, plane: int) -> None:
    n, y, left = corner
    for lane in range(0, NR, LANES):
        for j in range(4):
            at = pixel_at(delta, n, 0, left + j) + (column + lane)
            some = delta.c - column - lane if left + j < delta.w else 0
            top = tiling.row_or_zero(delta, at, y, some), tiling.row_or_zero(delta, at, y + 1, some)
            bottom = tiling.row_or_zero(delta, at, y + 2, some), tiling.row_or_zero(delta, at, y + 3, some)
            store_all(spare + j * LANES, 4 * LANES, apply_a(top[0], top[1], bottom[0], bottom[1]))
        for i in range(6):
            row = spare + 4 * i * LANES
            line = apply_a(load(row), load(row + LANES), load(row + 2 * LANES), load(row + 3 * LANES))
            store_all(out + (6 * i * plane + lane), plane, line)


@scalar
def _add_filters(apply_gt: Any, sums: Floats, height: int, width: int, spare: Floats, raw: Floats) -> None:
    for k in range(height):
        for lane in range(0, width, LANES):
            for j in range(6):
                column = load_six(sums + (j * tiling.FILTER_PLANE + k * NR + lane), 6 * tiling.FILTER_PLANE)
                store_all(spare + j * LANES, 6 * LANES, apply_gt(*column))
            for i in range(3):
                g, line = (
                    raw + ((k * 9 + 3 * i) * NR + lane),
                    apply_gt(*load_six(spare + 6 * i * LANES, LANES)),
                )
                store_all(g, NR, (load(g) + line[0], load(g + NR) + line[1], load(g + 2 * NR) + line[2]))
