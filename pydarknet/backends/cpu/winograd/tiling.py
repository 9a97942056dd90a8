"""Tiles and their blocks, the scratch that holds one block, and the transform of its inputs."""

from typing import Any, NamedTuple

import numpy as np

from pydarknet.backends.cpu.kernel import Map, ceil_div, offsets, pixel_at
from pydarknet.backends.cpu.machine import L2, LANES, LINE, NR
from pydarknet.backends.cpu.vector import Vector, load_some, splat
from pydarknet.backends.cpu.winograd.transforms import apply_bt, load_six, prefetch_all, store_all, trim
from pydarknet.backends.geometry import Window
from pydarknet.jit import Floats, Ints, scalar, scalar_out_of_line

CHUNK = 64 if 36 * 64 * NR <= L2 // 2 else 32  # the most input channels in one product
MOST_TILES = 3 * L2 // 4 // (36 * NR)  # in a block, so that their outputs stay in L2
FILTER_PLANE = CHUNK * NR + LINE  # a spare line keeps the planes in different cache sets
SPARE = 84 * LANES  # a tile between its two passes, in whole lines


class Tiles(NamedTuple):
    """The output's 4×4 tiles, in blocks.

    A block lists its tiles by kind: cut short below, whole, cut short on the right, cut both ways.
    In that order, the tiles that need any one plane are adjacent.
    """

    corners: Ints  # (tile, 3): image, y, x; and one more, for prefetching
    bounds: Ints  # (block, 5): where each kind starts, and the end
    blocks: int
    most: int  # tiles in the largest block
    chunk: int  # input channels in one product
    h: int
    w: int
    pad_before: int  # padding above and to the left of the input
    side: int  # of a tile's inputs


def input_side(window: Window) -> int:
    return 3 * window.stride_x + 3


def count(out: np.ndarray) -> int:
    n, h, w, _ = out.shape
    return n * ceil_div(h, 4) * ceil_div(w, 4)


def cut(out: np.ndarray, window: Window, chunk: int, blocks: int) -> Tiles:
    (n, h, w, _), total = out.shape, count(out)
    corners = np.indices((n, ceil_div(h, 4), ceil_div(w, 4))).reshape(3, -1).T * (1, 4, 4)
    below, right = corners[:, 1] + 4 > h, corners[:, 2] + 4 > w
    keys = np.arange(total) * blocks // total * 4 + np.where(right, 2 + below, 1 - below)
    order = np.argsort(keys, kind="stable")
    bounds = np.searchsorted(keys[order], np.arange(blocks)[:, None] * 4 + np.arange(5))
    return Tiles(
        offsets(corners[np.append(order, 0)]),
        offsets(bounds),
        blocks,
        ceil_div(total, blocks),
        chunk,
        h,
        w,
        window.pad_before,
        input_side(window),
    )


@scalar
def span(tiles: Tiles, block: int) -> tuple[int, int]:
    """A block's first tile, and how many it has."""
    return tiles.bounds[5 * block], tiles.bounds[5 * block + 4] - tiles.bounds[5 * block]


@scalar
def partners(side: int, plane: int) -> tuple[int, int]:
    """The filter plane and the output plane that go with an input plane. `strided` has the table."""
    if side == 6:
        return plane, plane
    i, j = plane // side, plane % side
    return 6 * min(i, 5) + min(j, 5), 6 * (i if i < 5 else i - 4) + (j if j < 5 else j - 4)


@scalar
def tiles_using(tiles: Tiles, block: int, plane: int) -> tuple[int, int]:
    """The range of a block's tiles that need this output plane."""
    if tiles.side != 6 and (plane // 6 == 5 or plane % 6 == 5):
        return 0, 0
    bounds = tiles.bounds + 5 * block
    below, right = plane // 6 < (tiles.h - 1) % 4 + 3, plane % 6 < (tiles.w - 1) % 4 + 3
    return bounds[0 if below else 1] - bounds[0], bounds[(4 if below else 3) if right else 2] - bounds[0]


@scalar
def corner_of(tiles: Tiles, tile: int) -> tuple[int, int, int]:
    return tiles.corners[3 * tile], tiles.corners[3 * tile + 1], tiles.corners[3 * tile + 2]


@scalar
def input_plane_size(tiles: Tiles) -> int:
    return tiles.most * tiles.chunk + LINE


@scalar
def output_plane_size(tiles: Tiles) -> int:
    return tiles.most * NR + LINE


@scalar
def divide_scratch(tiles: Tiles, scratch: Floats) -> Any:
    """A spare tile, filters, outputs and inputs."""
    outputs = scratch + (SPARE + 36 * FILTER_PLANE)
    return scratch, scratch + SPARE, outputs, outputs + 36 * output_plane_size(tiles)


def scratch_size(tiles: Tiles, channels: int) -> int:
    planes = ceil_div(channels, tiles.chunk) * tiles.side**2
    return divide_scratch(tiles, 0)[3] + planes * input_plane_size(tiles)


@scalar
def row_or_zero(x: Map, column: Floats, y: int, count: int) -> Vector:
    return load_some(column + y * x.row, count) if 0 <= y < x.h else splat(0)


@scalar_out_of_line
def transform_inputs(
    x: Map, first: int, channels: int, tiles: Tiles, block: int, spare: Floats, out: Floats
) -> None:
    plane, (start, count) = input_plane_size(tiles), span(tiles, block)
    for t in range(count):
        n, out_y, out_x = corner_of(tiles, start + t)
        y, left = out_y - tiles.pad_before, out_x - tiles.pad_before
        inside = y >= 0 and y + 6 <= x.h and left >= 0 and left + 6 <= x.w
        for c in range(0, channels, LANES):
            for j in range(6):
                column = pixel_at(x, n, 0, left + j) + (first + c)
                if inside and c + LANES <= channels:
                    d = load_six(column + y * x.row, x.row)
                    if j >= 2 and c % LINE == 0:
                        prefetch_all(column + (y * x.row + 4 * x.pixel), x.row, 6)
                else:
                    some = channels - c if 0 <= left + j < x.w else 0
                    d = (
                        row_or_zero(x, column, y, some),
                        row_or_zero(x, column, y + 1, some),
                        row_or_zero(x, column, y + 2, some),
                        row_or_zero(x, column, y + 3, some),
                        row_or_zero(x, column, y + 4, some),
                        row_or_zero(x, column, y + 5, some),
                    )
                    d = trim(d, tiles.h - out_y)
                store_all(spare + j * LANES, 6 * LANES, apply_bt(*d))
            place = out + (c // tiles.chunk * 36 * plane + t * tiles.chunk + c % tiles.chunk)
            if c % LINE == 0:
                prefetch_all(place + tiles.chunk, plane, 36)
            for i in range(6):
                d = trim(load_six(spare + 6 * i * LANES, LANES), tiles.w - out_x)
                store_all(place + 6 * i * plane, plane, apply_bt(*d))
