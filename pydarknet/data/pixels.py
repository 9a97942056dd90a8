"""The loops that touch every pixel: bilinear resampling, and colour distortion.

They stay in float32, numbers included, and only select between values, so that LLVM turns them
into vector code.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from pydarknet.jit import compiled, float32, floor, scalar

Colour = tuple[float, float, float]  # red, green and blue, in 0..1. A grey image takes the first

GREY, BLACK = 0.5, (0.0, 0.0, 0.0)
ZERO, ONE = float32(0), float32(1)


def resample(
    image: np.ndarray,
    xs: np.ndarray,
    ys: np.ndarray,
    out: np.ndarray,
    left: int,
    top: int,
    border: Colour = BLACK,
) -> None:
    """out[c, top + j, left + i] = the image at (xs[i], ys[j]), interpolated. The rest of `out` turns grey.

    image   (H, W, C) uint8, or floats in 0..1. Beyond its edges, it has the colour `border`
    xs, ys  float32
    out     (C, height, width) float32
    """
    height, width, channels = image.shape
    right, bottom = left + len(xs), top + len(ys)
    if channels != len(out) or min(left, top) < 0 or bottom > out.shape[1] or right > out.shape[2]:
        raise ValueError(f"an image of shape {image.shape} cannot be placed in an input of shape {out.shape}")
    out[:, :top] = out[:, bottom:] = GREY
    out[:, top:bottom, :left] = out[:, top:bottom, right:] = GREY

    in_bytes = image.dtype == np.uint8
    rows = np.require(image, np.uint8 if in_bytes else np.float32, ["C", "W"]).reshape(height, -1)
    gain = float32(1 / 255 if in_bytes else 1)
    xs, ys = xs.clip(-1, width), ys.clip(-1, height)
    columns = np.floor(xs)
    offsets = (columns + 1).astype(np.uint32) * np.uint32(channels)
    outside = np.tile(np.resize(float32(border), channels), width + 3)
    _resample(rows, gain, offsets, xs - columns, ys, outside, out, left, top)


@compiled
def _resample(
    rows: np.ndarray,
    gain: float,
    offsets: np.ndarray,
    shares: np.ndarray,
    ys: np.ndarray,
    outside: np.ndarray,
    out: np.ndarray,
    left: int,
    top: int,
) -> None:
    """For each output row, blend two source rows whole, and then pick pairs of columns from the blend.

    rows     (H, W * C)
    outside  W + 3 pixels of the border. The blend keeps the first of them, and the last two
    offsets  for each output column, where its left neighbour starts in the blend. Unsigned: no test for < 0
    shares   and the weight of its right neighbour
    """
    channels, blend = len(out), outside.copy()
    inner = blend[channels:]
    for j in range(len(ys)):
        pair = row_pair(ys[j], len(rows), gain)
        upper, lower = rows[pair.upper], rows[pair.lower]
        for k in range(len(upper)):
            inner[k] = blend_rows(pair, upper[k], lower[k], outside[k])
        for c in range(channels):
            near, far, target = blend[c:], blend[c + channels :], out[c, top + j, left:]
            for i in range(len(offsets)):
                target[i] = blend_columns(near[offsets[i]], far[offsets[i]], shares[i])


class RowPair(NamedTuple):
    """The two source rows around a position, and the weights of each and of the border."""

    upper: int
    lower: int
    upper_weight: float
    lower_weight: float
    border_weight: float


@scalar
def row_pair(position: float, height: int, gain: float) -> RowPair:
    """`position` is from −1 to `height`. `gain` scales the image's values to 0..1."""
    y, last = int(floor(position)), height - 1
    dy = position - float32(y)
    upper = (ONE - dy) * gain if 0 <= y <= last else ZERO
    lower = dy * gain if y < last else ZERO
    border = ZERO if 0 <= y < last else ONE - dy if y < 0 else dy if y == last else ONE
    return RowPair(min(max(y, 0), last), min(y + 1, last), upper, lower, border)


@scalar
def blend_rows(pair: RowPair, upper: float, lower: float, border: float) -> float:
    return (
        pair.upper_weight * float32(upper) + pair.lower_weight * float32(lower) + pair.border_weight * border
    )


@scalar
def blend_columns(left: float, right: float, share: float) -> float:
    return left + share * (right - left)


def warp(
    image: np.ndarray, across: Any, down: Any, angle: float, out: np.ndarray, border: Colour = BLACK
) -> None:
    """Fill `out` from an (H, W, C) uint8 image that may be turned. `across` and `down` are its `Span`s."""
    if image.shape[2] != len(out):
        raise ValueError(f"an image of shape {image.shape} cannot be placed in an input of shape {out.shape}")
    numbers = np.array([*across[2:], *down[2:], math.cos(angle), math.sin(angle), *border], np.float32)
    _warp(np.ascontiguousarray(image), across.start, down.start, numbers, out)


@compiled
def _warp(image: np.ndarray, left: int, top: int, numbers: np.ndarray, out: np.ndarray) -> None:
    (h, w, channels), flat = image.shape, image.reshape(-1)
    (origin_x, step_x, origin_y, step_y, cos, sin), border = numbers[:6], numbers[6:]
    for j in range(out.shape[1]):
        for i in range(out.shape[2]):
            x, y = (float32(left + i) - origin_x) * step_x, (float32(top + j) - origin_y) * step_y
            x, y = turned(x, y, cos, sin, w, h)
            for c in range(channels):
                out[c, j, i] = interpolate(flat, h, w, channels, x, y, c, border[c])


@scalar
def turned(x: float, y: float, cos: float, sin: float, w: int, h: int) -> tuple[float, float]:
    """A position, turned about the middle of a w × h picture."""
    if sin == 0 and cos == 1:
        return x, y
    middle_x, middle_y = float32(w / 2), float32(h / 2)
    u, v = x - middle_x, y - middle_y
    return cos * u - sin * v + middle_x, sin * u + cos * v + middle_y


@scalar
def interpolate(
    image: Any, h: int, w: int, channels: int, x: float, y: float, c: int, border: float
) -> float:
    """Channel c of a flat uint8 image at (x, y), in 0..1."""
    pair, column = row_pair(min(max(y, -ONE), float32(h)), h, float32(1 / 255)), int(floor(x))
    left = _column(image, w, channels, pair, column, c, border)
    right = _column(image, w, channels, pair, column + 1, c, border)
    return blend_columns(left, right, x - float32(column))


@scalar
def _column(image: Any, w: int, channels: int, pair: RowPair, column: int, c: int, border: float) -> float:
    if not 0 <= column < w:
        return border
    upper = image[(pair.upper * w + column) * channels + c]
    lower = image[(pair.lower * w + column) * channels + c]
    return blend_rows(pair, upper, lower, border)


def distort(image: np.ndarray, hue: float, saturation: float, exposure: float, caps: bool = False) -> None:
    """C's `distort_image`, in place: add to H, multiply S and V, and clip. Grey images have only a V.

    image  (3, H, W) or (1, H, W), contiguous float32
    hue    in turns
    caps   S and V stop at 1, as in the fork. The original clips R, G and B, which can move the hue
    """
    if len(image) == 1:
        np.minimum(image * float32(exposure), ONE, out=image)
    else:
        red, green, blue = image.reshape(3, -1)
        _distort(red, green, blue, float32(6 * hue), float32(saturation), float32(exposure), caps)


@compiled
def _distort(
    red: np.ndarray,
    green: np.ndarray,
    blue: np.ndarray,
    shift: float,
    saturation: float,
    exposure: float,
    caps: bool,
) -> None:
    for i in range(len(red)):
        red[i], green[i], blue[i] = distort_pixel(
            red[i], green[i], blue[i], shift, saturation, exposure, caps
        )


@scalar
def distort_pixel(
    r: float, g: float, b: float, shift: float, saturation: float, exposure: float, caps: bool
) -> Colour:
    """Hues, and their shift, are in sixths of a turn: red is 0, green 2 and blue 4. Chroma is S·V."""
    value = _larger(r, _larger(g, b))
    chroma = value - _smaller(r, _smaller(g, b))
    primary = ZERO if r == value else float32(2) if g == value else float32(4)
    lean = g - b if r == value else b - r if g == value else r - g
    hue = primary + lean / _larger(chroma, float32(1e-20)) + shift

    if caps:
        saturation = _smaller(saturation, value / _larger(chroma, float32(1e-20)))
        exposure = _smaller(exposure, ONE / _larger(value, float32(1e-20)))
    value *= exposure
    chroma *= saturation * exposure
    return (
        _channel(hue, value, chroma),
        _channel(hue - float32(2), value, chroma),
        _channel(hue - float32(4), value, chroma),
    )


@scalar
def _channel(angle: float, value: float, chroma: float) -> float:
    """A channel is V within one sixth of its own hue, and falls by the chroma over the next sixth."""
    distance = abs(angle - float32(6) * np.rint(angle * float32(1 / 6)))
    return _clip(value - chroma * _clip(distance - ONE))


@scalar
def _clip(x: float) -> float:
    return _smaller(_larger(x, ZERO), ONE)


@scalar
def _larger(a: float, b: float) -> float:
    return a if a > b else b


@scalar
def _smaller(a: float, b: float) -> float:
    return a if a < b else b
