"""The two loops that touch every pixel: bilinear resampling, and colour distortion.

Both stay in float32 and only select between values, so that LLVM turns them into vector code.
"""

import numpy as np

from pydarknet.jit import compiled, float32, scalar

GREY = 0.5
ZERO, ONE = float32(0), float32(1)


def resample(image: np.ndarray, xs: np.ndarray, ys: np.ndarray, out: np.ndarray, left: int, top: int) -> None:
    """out[c, top + j, left + i] = the image at (xs[i], ys[j]), interpolated. The rest of `out` turns grey.

    image   (H, W, C) uint8, or floats in 0..1. It counts as black beyond its last row and column
    xs, ys  float32, with 0 <= x < W and 0 <= y < H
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
    shares, columns = np.modf(xs)
    offsets = columns.astype(np.uint32) * np.uint32(channels)
    blend = np.zeros((width + 1) * channels, np.float32)
    _resample(rows, gain, offsets, shares, ys, blend, out, left, top)


@compiled
def _resample(
    rows: np.ndarray,
    gain: np.float32,
    offsets: np.ndarray,
    shares: np.ndarray,
    ys: np.ndarray,
    blend: np.ndarray,
    out: np.ndarray,
    left: int,
    top: int,
) -> None:
    """For each output row, blend two source rows whole, and then pick pairs of columns from the blend.

    rows     (H, W * C)
    offsets  for each output column, where its left neighbour starts in a row. Unsigned: no test for < 0
    shares   and the weight of its right neighbour
    blend    (W + 1) * C of scratch, whose last pixel stays 0
    """
    last = len(rows) - 1
    channels = len(out)
    for j in range(len(ys)):
        y = int(ys[j])
        dy = ys[j] - float32(y)
        upper, lower = rows[y], rows[min(y + 1, last)]
        upper_gain = (ONE - dy) * gain
        lower_gain = dy * gain if y < last else ZERO
        for k in range(len(upper)):
            blend[k] = upper_gain * float32(upper[k]) + lower_gain * float32(lower[k])

        for c in range(channels):
            near, far, target = blend[c:], blend[c + channels :], out[c, top + j, left:]
            for i in range(len(offsets)):
                a, b = near[offsets[i]], far[offsets[i]]
                target[i] = a + shares[i] * (b - a)


def distort(image: np.ndarray, hue: float, saturation: float, exposure: float) -> None:
    """C's `distort_image`, in place: add to H, multiply S and V, and clip. Grey images have only a V.

    image  (3, H, W) or (1, H, W), contiguous float32
    hue    in turns
    """
    if len(image) == 1:
        np.minimum(image * float32(exposure), ONE, out=image)
    else:
        red, green, blue = image.reshape(3, -1)
        _distort(red, green, blue, float32(6 * hue), float32(saturation), float32(exposure))


@compiled
def _distort(
    red: np.ndarray,
    green: np.ndarray,
    blue: np.ndarray,
    shift: np.float32,
    saturation: np.float32,
    exposure: np.float32,
) -> None:
    """Hues are in sixths of a turn: red is 0, green 2 and blue 4. Chroma is S·V."""
    for i in range(len(red)):
        r, g, b = red[i], green[i], blue[i]
        value = _larger(r, _larger(g, b))
        chroma = value - _smaller(r, _smaller(g, b))
        primary = ZERO if r == value else float32(2) if g == value else float32(4)
        lean = g - b if r == value else b - r if g == value else r - g
        hue = primary + lean / _larger(chroma, float32(1e-20)) + shift

        value *= exposure
        chroma *= saturation * exposure
        red[i] = _channel(hue, value, chroma)
        green[i] = _channel(hue - float32(2), value, chroma)
        blue[i] = _channel(hue - float32(4), value, chroma)


@scalar
def _channel(angle: np.float32, value: np.float32, chroma: np.float32) -> np.float32:
    """A channel is V within one sixth of its own hue, and falls by the chroma over the next sixth."""
    distance = abs(angle - float32(6) * np.rint(angle * float32(1 / 6)))
    return _clip(value - chroma * _clip(distance - ONE))


@scalar
def _clip(x: np.float32) -> np.float32:
    return _smaller(_larger(x, ZERO), ONE)


@scalar
def _larger(a: np.float32, b: np.float32) -> np.float32:
    return a if a > b else b


@scalar
def _smaller(a: np.float32, b: np.float32) -> np.float32:
    return a if a < b else b
