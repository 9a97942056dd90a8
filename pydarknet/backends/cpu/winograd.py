"""3×3 convolution by Winograd's F(4×4, 3×3): 36 multiplications for 16 outputs, instead of 144.

    convolution   out = Aᵀ [ (G g Gᵀ) ⊙ (Bᵀ d B) ] A       d is 6×6 of input, g a filter
    gradient      g′  = Gᵀ [ (A δ Aᵀ) ⊙ (Bᵀ d B) ] G       δ is 4×4 of delta

Summed over channels, or over tiles, each of the 36 positions is one product of matrices. Filters
are transformed as they are needed, in cache: four times as much, stored, would take longer to read
than to compute again. Scratch holds 36 planes of each operand:

    inputs    (chunk, 36, tile, channel)    transformed once for a block of tiles
    filters   (36, channel, NR)             or their gradient
    outputs   (36, tile, NR)                or delta

A tile at the edge, with only m < 4 outputs along a side, needs just the first m + 2 planes along it.
That saves 23% of the products on a 13×13 map.

The points are 0, ±P, ±Q and ∞. With PQ = 1 they round less than the usual ±1, ±2.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from pydarknet.activations import Activation
from pydarknet.backends.cpu.filters import Layout, Shares, share_of
from pydarknet.backends.cpu.finish import Finish, bias_at, finish_line, rectify
from pydarknet.backends.cpu.kernel import Launch, Map, Task, ceil_div, kernel, offsets, pixel_at
from pydarknet.backends.cpu.machine import L2, LANES, LINE, MR, NR
from pydarknet.backends.cpu.tile import Walk, multiply_packed
from pydarknet.backends.cpu.vector import (
    Vector,
    is_given,
    load,
    load_some,
    prefetch,
    splat,
    store,
    store_some,
)
from pydarknet.jit import Floats, Ints, scalar, scalar_out_of_line

P, Q = math.sqrt(0.5), math.sqrt(2)
PP, QQ = P * P, Q * Q
KP, KQ = 1 / (2 * PP * (PP - QQ)), 1 / (2 * QQ * (QQ - PP))  # usually in G; in A they are applied less often

CHUNK = 64 if 36 * 64 * NR <= L2 // 2 else 32  # the most input channels in one product
MOST_TILES = 3 * L2 // 4 // (36 * NR)  # in a block, so that their outputs stay in L2
FILTER_PLANE = CHUNK * NR + LINE  # a spare line keeps the planes in different cache sets
SPARE = 36 * LANES  # a tile between its two passes


# One pass of each transform. Applied down the columns and then along the rows, it does a tile.


@scalar
def _bt(d0: Vector, d1: Vector, d2: Vector, d3: Vector, d4: Vector, d5: Vector) -> Any:
    even_p, odd_p, even_q, odd_q = d4 - QQ * d2, d3 - QQ * d1, d4 - PP * d2, d3 - PP * d1
    first, last = d0 + d4 - (PP + QQ) * d2, d1 + d5 - (PP + QQ) * d3
    return first, even_p + P * odd_p, even_p - P * odd_p, even_q + Q * odd_q, even_q - Q * odd_q, last


@scalar
def _trim(d: Any, outputs: int) -> Any:
    """For fewer than 3 outputs the last inputs do not matter. Choose them so that planes vanish."""
    if outputs > 2:
        return d
    d3 = PP * d[1] if outputs == 1 else d[3]
    return d[0], d[1], d[2], d3, PP * d[2] + Q * (d3 - PP * d[1]), d[5]


@scalar
def _g(g0: Vector, g1: Vector, g2: Vector) -> Any:
    even_p, even_q = g0 + PP * g2, g0 + QQ * g2
    return g0, even_p + P * g1, even_p - P * g1, even_q + Q * g1, even_q - Q * g1, g2


@scalar
def _gt(u0: Vector, u1: Vector, u2: Vector, u3: Vector, u4: Vector, u5: Vector) -> Any:
    even_p, even_q = u1 + u2, u3 + u4
    return u0 + even_p + even_q, P * (u1 - u2) + Q * (u3 - u4), u5 + PP * even_p + QQ * even_q


@scalar
def _at(m0: Vector, m1: Vector, m2: Vector, m3: Vector, m4: Vector, m5: Vector) -> Any:
    even_p, odd_p, even_q, odd_q = m1 + m2, m1 - m2, m3 + m4, m3 - m4
    return (
        m0 + KP * even_p + KQ * even_q,
        KP * P * odd_p + KQ * Q * odd_q,
        KP * PP * even_p + KQ * QQ * even_q,
        m5 + KP * P * PP * odd_p + KQ * Q * QQ * odd_q,
    )


@scalar
def _a(y0: Vector, y1: Vector, y2: Vector, y3: Vector) -> Any:
    even_p, odd_p, even_q, odd_q = KP * (y0 + PP * y2), y1 + PP * y3, KQ * (y0 + QQ * y2), y1 + QQ * y3
    return (
        y0,
        even_p + KP * P * odd_p,
        even_p - KP * P * odd_p,
        even_q + KQ * Q * odd_q,
        even_q - KQ * Q * odd_q,
        y3,
    )


@scalar
def _get(at: Floats, step: int) -> Any:
    first = load(at), load(at + step), load(at + 2 * step)
    return first[0], first[1], first[2], load(at + 3 * step), load(at + 4 * step), load(at + 5 * step)


@scalar
def _put(at: Floats, step: int, vectors: Any) -> None:
    for i in range(len(vectors)):
        store(at + i * step, vectors[i])


@scalar
def _prefetch(at: Floats, step: int, count: int) -> None:
    for i in range(count):
        prefetch(at + i * step)


# Tiles


class Tiles(NamedTuple):
    """The output's 4×4 tiles, in blocks.

    A block lists its tiles by kind: cut short below, whole, cut short on the right, cut both ways.
    In that order, the tiles that need any one plane stand together.
    """

    corners: Ints  # (tile, 3): image, y, x; and one more, to look ahead to
    bounds: Ints  # (block, 5): where each kind starts, and the end
    blocks: int
    most: int  # tiles in the largest block
    chunk: int  # input channels in one product
    h: int
    w: int
    lead: int  # padding above and to the left of the input


def _cut(out: np.ndarray, lead: int, chunk: int, most: int, multiple: int = 1) -> Tiles:
    n, h, w, _ = out.shape
    corners = np.indices((n, ceil_div(h, 4), ceil_div(w, 4))).reshape(3, -1).T * (1, 4, 4)
    total = len(corners)
    blocks = ceil_div(ceil_div(total, most), multiple) * multiple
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
        lead,
    )


@scalar
def _span(tiles: Tiles, block: int) -> tuple[int, int]:
    """A block's first tile, and how many it has."""
    return tiles.bounds[5 * block], tiles.bounds[5 * block + 4] - tiles.bounds[5 * block]


@scalar
def _needing(tiles: Tiles, block: int, plane: int) -> tuple[int, int]:
    """The range of a block's tiles that need this plane."""
    bounds = tiles.bounds + 5 * block
    below, right = plane // 6 < (tiles.h - 1) % 4 + 3, plane % 6 < (tiles.w - 1) % 4 + 3
    return bounds[0 if below else 1] - bounds[0], bounds[(4 if below else 3) if right else 2] - bounds[0]


@scalar
def _corner(tiles: Tiles, tile: int) -> tuple[int, int, int]:
    return tiles.corners[3 * tile], tiles.corners[3 * tile + 1], tiles.corners[3 * tile + 2]


@scalar
def _input_plane(tiles: Tiles) -> int:
    return tiles.most * tiles.chunk + LINE


@scalar
def _output_plane(tiles: Tiles) -> int:
    return tiles.most * NR + LINE


@scalar
def _scratch(tiles: Tiles, scratch: Floats) -> Any:
    """A spare tile, filters, outputs and inputs."""
    outputs = scratch + (SPARE + 36 * FILTER_PLANE)
    return scratch, scratch + SPARE, outputs, outputs + 36 * _output_plane(tiles)


def _scratch_size(tiles: Tiles, channels: int) -> int:
    return _scratch(tiles, 0)[3] + ceil_div(channels, tiles.chunk) * 36 * _input_plane(tiles)


@scalar
def _row_or_zero(x: Map, column: Floats, y: int, count: int) -> Vector:
    return load_some(column + y * x.row, count) if 0 <= y < x.h else splat(0)


@scalar_out_of_line
def _transform_inputs(
    x: Map, first: int, channels: int, tiles: Tiles, block: int, spare: Floats, out: Floats
) -> None:
    plane, (start, count) = _input_plane(tiles), _span(tiles, block)
    for t in range(count):
        n, out_y, out_x = _corner(tiles, start + t)
        y, left = out_y - tiles.lead, out_x - tiles.lead
        inside = y >= 0 and y + 6 <= x.h and left >= 0 and left + 6 <= x.w
        for c in range(0, channels, LANES):
            for j in range(6):
                column = pixel_at(x, n, 0, left + j) + (first + c)
                if inside and c + LANES <= channels:
                    d = _get(column + y * x.row, x.row)
                    if j >= 2 and c % LINE == 0:
                        _prefetch(column + (y * x.row + 4 * x.pixel), x.row, 6)
                else:
                    some = channels - c if 0 <= left + j < x.w else 0
                    d = (
                        _row_or_zero(x, column, y, some),
                        _row_or_zero(x, column, y + 1, some),
                        _row_or_zero(x, column, y + 2, some),
                        _row_or_zero(x, column, y + 3, some),
                        _row_or_zero(x, column, y + 4, some),
                        _row_or_zero(x, column, y + 5, some),
                    )
                    d = _trim(d, tiles.h - out_y)
                _put(spare + j * LANES, 6 * LANES, _bt(*d))
            place = out + (c // tiles.chunk * 36 * plane + t * tiles.chunk + c % tiles.chunk)
            if c % LINE == 0:
                _prefetch(place + tiles.chunk, plane, 36)
            for i in range(6):
                d = _trim(_get(spare + 6 * i * LANES, LANES), tiles.w - out_x)
                _put(place + 6 * i * plane, plane, _bt(*d))


# Convolution


def convolve(
    layout: Layout, lead: int, x: np.ndarray, filters: np.ndarray, how: Finish, threads: int
) -> Launch:
    """One group. `filters` is (panel, channel × 9, NR)."""
    # Larger blocks transform the filters less often, but smaller ones can keep their inputs in L2 too.
    cached = 3 * L2 // 4 // (36 * (layout.inputs + NR))
    most = min(cached if cached >= 6 * MR else MOST_TILES, MOST_TILES)
    for_each_thread = how.out[..., 0].size // 16 * layout.panels // (2 * threads)
    chunk = min(CHUNK, ceil_div(layout.inputs, LINE) * LINE)
    tiles = _cut(how.out, lead, chunk, min(most, max(for_each_thread, 3 * MR)))
    walk = Walk(
        offsets(np.arange(tiles.most) * tiles.chunk),
        offsets(np.arange(tiles.chunk)),
        offsets(np.arange(tiles.most) * NR),
        False,
    )
    return _convolve(
        tiles.blocks * layout.panels,
        x,
        tiles,
        walk,
        filters,
        how,
        scratch=_scratch_size(tiles, layout.inputs),
    )


@kernel
def _convolve(task: Task, x: Map, tiles: Tiles, walk: Walk, filters: Floats, how: Finish) -> None:
    """One panel of one block of tiles."""
    panels = (how.out.c - 1) // NR + 1
    block, column = task.number // panels, task.number % panels * NR
    spare, transformed, outputs, inputs = _scratch(tiles, task.scratch)
    if task.previous // panels != block:
        _transform_inputs(x, 0, x.c, tiles, block, spare, inputs)

    (start, count), width = _span(tiles, block), min(NR, how.out.c - column)
    input_plane, output_plane = _input_plane(tiles), _output_plane(tiles)
    for c in range(0, x.c, tiles.chunk):
        depth, raw = min(tiles.chunk, x.c - c), filters + (column * x.c + c * NR) * 9
        _transform_filters(raw, depth, transformed)
        for i in range(36):
            for line in range(i * depth * NR // 4, (i + 1) * depth * NR // 4, LINE):  # the next filters
                prefetch(raw + (depth * 9 * NR + line))
            sums, (first, end) = outputs + i * output_plane, _needing(tiles, block, i)
            if c == 0:
                _clear(sums, first)
                _clear(sums + end * NR, count - end)
            a, b = (
                inputs + ((c // tiles.chunk * 36 + i) * input_plane + first * tiles.chunk),
                transformed + i * FILTER_PLANE,
            )
            multiply_packed(sums + first * NR, a, walk, b, end - first, width, depth, c > 0)
    for t in range(count):
        coming = _corner(tiles, start + t + 1)
        _prefetch_tile(how.out, coming, column)
        if is_given(how.addend.data):
            _prefetch_tile(how.addend, coming, column)
        _finish_tile(outputs + t * NR, output_plane, _corner(tiles, start + t), column, width, how, spare)


@scalar
def _clear(sums: Floats, rows: int) -> None:
    for i in range(0, rows * NR, LANES):
        store(sums + i, splat(0))


@scalar
def _prefetch_tile(x: Map, corner: Any, column: int) -> None:
    """One panel of a tile is 16 short pieces, too far apart for the processor to foresee."""
    n, top, left = corner
    for i in range(4):
        for line in range(0, NR, LINE):
            _prefetch(pixel_at(x, n, top + i, left) + (column + line), x.pixel, 4)


@scalar
def _transform_filters(raw: Floats, depth: int, out: Floats) -> None:
    for k in range(depth):
        for lane in range(0, NR, LANES):
            g = raw + (k * 9 * NR + lane)
            left = _g(load(g), load(g + 3 * NR), load(g + 6 * NR))
            middle = _g(load(g + NR), load(g + 4 * NR), load(g + 7 * NR))
            right = _g(load(g + 2 * NR), load(g + 5 * NR), load(g + 8 * NR))
            for i in range(6):
                _put(
                    out + (6 * i * FILTER_PLANE + k * NR + lane),
                    FILTER_PLANE,
                    _g(left[i], middle[i], right[i]),
                )


@scalar
def _finish_tile(
    sums: Floats, plane: int, corner: Any, column: int, width: int, how: Finish, spare: Floats
) -> None:
    n, top, left = corner
    adds_now = is_given(how.addend.data) and how.activation == Activation.LINEAR
    for lane in range(0, width, LANES):
        for j in range(6):
            _put(spare + j * LANES, 6 * LANES, _at(*_get(sums + (j * plane + lane), 6 * plane)))
        c, count = column + lane, width - lane
        bias = bias_at(how, c, count)
        for i in range(min(4, how.out.h - top)):
            line = _at(*_get(spare + 6 * i * LANES, LANES))
            addend, out = pixel_at(how.addend, n, top + i, left) + c, pixel_at(how.out, n, top + i, left) + c
            for j in range(4):
                if left + j < how.out.w:
                    value = rectify(how, line[j] + bias)
                    if adds_now:
                        value += load_some(addend + j * how.addend.pixel, count)
                    store_some(out + j * how.out.pixel, value, count)
    if how.activation != Activation.LINEAR:
        for y in range(top, min(top + 4, how.out.h)):
            finish_line(how, n, y, left, min(4, how.out.w - left), column, column + width)


# Gradient


def gradient(lead: int, shares: Shares, x: np.ndarray, delta: np.ndarray, out: np.ndarray) -> Launch:
    """One group. `out` is (copy, panel, channel × 9, NR)."""
    plenty = delta[..., 0].size >= 16 * 32 * shares.copies  # for a block of 32 tiles in every copy
    tiles = _cut(delta, lead, CHUNK // 2, 3 * MOST_TILES // 4, shares.copies if plenty else 1)
    walk = Walk(
        offsets(np.arange(tiles.chunk)),
        offsets(np.arange(tiles.most) * tiles.chunk),
        offsets(np.arange(tiles.chunk) * NR),
        False,
    )
    arguments = x, delta, tiles, walk, shares, out, out.strides[0] // 4
    return _gradient(shares.tasks, *arguments, scratch=_scratch_size(tiles, shares.channels))


@kernel
def _gradient(
    task: Task, x: Map, delta: Map, tiles: Tiles, walk: Walk, shares: Shares, out: Floats, copy_step: int
) -> None:
    """Some input channels and panels of one copy, summed over that copy's blocks."""
    copy, channel, first = share_of(shares, task.number)
    channels = min(shares.channels, x.c - channel)
    spare, sums, deltas, inputs = _scratch(tiles, task.scratch)
    input_plane, output_plane = _input_plane(tiles), _output_plane(tiles)
    for block in range(tiles.blocks * copy // shares.copies, tiles.blocks * (copy + 1) // shares.copies):
        _transform_inputs(x, channel, channels, tiles, block, spare, inputs)
        start, count = _span(tiles, block)
        for column in range(first, min(first + shares.panels * NR, delta.c), NR):
            width = min(NR, delta.c - column)
            for t in range(count):
                _transform_delta(
                    delta, _corner(tiles, start + t), column, spare, deltas + t * NR, output_plane
                )
            for c in range(0, channels, tiles.chunk):
                height, raw = (
                    min(tiles.chunk, channels - c),
                    out + (copy * copy_step + (column * x.c + (channel + c) * NR) * 9),
                )
                for i in range(36):
                    for line in range(i * height * NR // 4, (i + 1) * height * NR // 4, LINE):
                        prefetch(raw + line)
                    t, end = _needing(tiles, block, i)
                    a = inputs + ((c // tiles.chunk * 36 + i) * input_plane + t * tiles.chunk)
                    b = deltas + (i * output_plane + t * NR)
                    multiply_packed(sums + i * FILTER_PLANE, a, walk, b, height, width, end - t, False)
                _add_filters(sums, height, width, spare, raw)


@scalar
def _transform_delta(delta: Map, corner: Any, column: int, spare: Floats, out: Floats, plane: int) -> None:
    n, y, left = corner
    for lane in range(0, NR, LANES):
        for j in range(4):
            at = pixel_at(delta, n, 0, left + j) + (column + lane)
            some = delta.c - column - lane if left + j < delta.w else 0
            top = _row_or_zero(delta, at, y, some), _row_or_zero(delta, at, y + 1, some)
            bottom = _row_or_zero(delta, at, y + 2, some), _row_or_zero(delta, at, y + 3, some)
            _put(spare + j * LANES, 4 * LANES, _a(top[0], top[1], bottom[0], bottom[1]))
        for i in range(6):
            row = spare + 4 * i * LANES
            line = _a(load(row), load(row + LANES), load(row + 2 * LANES), load(row + 3 * LANES))
            _put(out + (6 * i * plane + lane), plane, line)


@scalar
def _add_filters(sums: Floats, height: int, width: int, spare: Floats, raw: Floats) -> None:
    for k in range(height):
        for lane in range(0, width, LANES):
            for j in range(6):
                column = _get(sums + (j * FILTER_PLANE + k * NR + lane), 6 * FILTER_PLANE)
                _put(spare + j * LANES, 6 * LANES, _gt(*column))
            for i in range(3):
                g, line = raw + ((k * 9 + 3 * i) * NR + lane), _gt(*_get(spare + 6 * i * LANES, LANES))
                _put(g, NR, (load(g) + line[0], load(g + NR) + line[1], load(g + 2 * NR) + line[2]))
