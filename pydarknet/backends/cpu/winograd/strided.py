"""The transforms for stride 2: 81 multiplications for 16 outputs, instead of 144.

Along one axis, 4 outputs read 9 inputs. The even inputs meet the filter (g0, g2, 0), and the odd ones
(0, g1, 0), both at stride 1. The zeros make three of their twelve planes vanish:

    input plane     0 1 2 3 4   5 6 7 8
    filter plane    0 1 2 3 4   5 5 5 5      g1 itself; its factors go to the inputs
    output plane    0 1 2 3 4   1 2 3 4
"""

from typing import Any

from pydarknet.backends.cpu.kernel import Map, pixel_at
from pydarknet.backends.cpu.machine import LANES, LINE
from pydarknet.backends.cpu.vector import Vector, load, plus_minus, splat, store
from pydarknet.backends.cpu.winograd import tiling
from pydarknet.backends.cpu.winograd.tiling import Tiles
from pydarknet.backends.cpu.winograd.transforms import P, Q, apply_bt, prefetch_all, store_all, trim
from pydarknet.jit import Floats, scalar, scalar_out_of_line


@scalar
def apply_g(g0: Vector, g1: Vector, g2: Vector) -> Any:
    p, q = plus_minus(g0, P, g2), plus_minus(g0, Q, g2)
    return g0, p[0], p[1], q[0], q[1], g1


@scalar
def apply_gt(u0: Vector, u1: Vector, u2: Vector, u3: Vector, u4: Vector, u5: Vector) -> Any:
    return u0 + (u1 + u2) + (u3 + u4), u5, P * (u1 - u2) + Q * (u3 - u4)


@scalar
def _apply_bt(at: Floats, step: int, outputs: int) -> Any:
    zero, other = splat(0), at + step
    d = load(at), load(at + 2 * step), load(at + 4 * step), load(at + 6 * step), load(at + 8 * step), zero
    even = apply_bt(*trim(d, outputs))
    d = zero, load(other), load(other + 2 * step), load(other + 4 * step), load(other + 6 * step), zero
    odd = apply_bt(*trim(d, outputs))
    return even[0], even[1], even[2], even[3], even[4], P * odd[1], -P * odd[2], Q * odd[3], -Q * odd[4]


@scalar_out_of_line
def transform_inputs(
    x: Map, first: int, channels: int, tiles: Tiles, block: int, spare: Floats, out: Floats
) -> None:
    plane, (start, count) = tiling.input_plane_size(tiles), tiling.span(tiles, block)
    for t in range(count):
        n, out_y, out_x = tiling.corner_of(tiles, start + t)
        y, left = 2 * out_y - tiles.pad_before, 2 * out_x - tiles.pad_before
        inside = y >= 0 and y + 9 <= x.h and left >= 0 and left + 9 <= x.w
        for c in range(0, channels, LANES):
            for j in range(9):
                column, own = pixel_at(x, n, 0, left + j) + (first + c), spare + j * LANES
                if inside and c + LANES <= channels:
                    source, step = column + y * x.row, x.row
                    if j >= 1 and c % LINE == 0:
                        prefetch_all(source + 8 * x.pixel, x.row, 9)
                else:
                    source, step, some = own, 9 * LANES, channels - c if 0 <= left + j < x.w else 0
                    for i in range(9):
                        store(own + i * step, tiling.row_or_zero(x, column, y + i, some))
                store_all(own, 9 * LANES, _apply_bt(source, step, tiles.h - out_y))
            place = out + (c // tiles.chunk * 81 * plane + t * tiles.chunk + c % tiles.chunk)
            if c % LINE == 0:
                prefetch_all(place + tiles.chunk, plane, 81)
            for i in range(9):
                line = _apply_bt(spare + 9 * i * LANES, LANES, tiles.w - out_x)
                store_all(place + 9 * i * plane, plane, line)
