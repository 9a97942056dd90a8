"""Training on windows: a small input that shows parts of images at the scale that detection will use.

A convolutional network learns the same from a part of an image as from the whole, and a part around
an object teaches more for each pixel. A sample is one window, or a mosaic of four smaller ones.
"""

from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from pydarknet.data.augment import Augmentation, draw_flip_and_hsv
from pydarknet.data.images import letterbox_size
from pydarknet.data.pixels import GREY
from pydarknet.data.placement import Pick, Placement, Render, Span

ON_AN_OBJECT = 0.8  # the share of windows that are placed over a truth. The others fall anywhere
LEAST_CUT = 0.3  # a mosaic's seams keep this part of the input away from its edges
LEAST_VISIBLE = 0.25  # a truth with less than this part of its area in the window is dropped
LEAST_SIDE = 2  # pixels
MARGIN = 0.05  # a window may pass the image's edge by this part of its size
MOSAIC = 0.5  # the share of samples, with mosaic=1


class Axis(NamedTuple):
    """A window along x or along y, in pixels of the input."""

    start: int
    end: int
    size: float  # of the whole image
    origin: float  # where the image starts

    def crop(self, source: int, flip: bool) -> tuple[slice, Span]:
        """The source pixels that show, and where. Pixels' centres are aligned as in `cv2.resize`."""
        step = source / self.size
        first = (0.5 - self.origin) * step - 0.5  # what input pixel 0 would show
        if flip:
            first, step = source - 1 - first, -step
        near, far = sorted((first + step * self.start, first + step * self.end))
        low = min(max(int(near), 0), source - 1)
        return slice(low, max(int(far) + 2, low + 1)), Span(self.start, self.end, (low - first) / step, step)


def sample(
    how: Augmentation,
    detection_size: tuple[int, int],
    rng: np.random.Generator,
    pick: Pick,
    net_size: tuple[int, int],
    render: Render,
) -> np.ndarray:
    """Render one input, and return its truths."""
    edges = [[0, side] for side in net_size]
    if how.mosaic and rng.random() < MOSAIC:
        edges = [[0, int(side * rng.uniform(LEAST_CUT, 1 - LEAST_CUT)), side] for side in net_size]
    tiles = product(*map(pairwise, edges))
    truths = np.concatenate([_fill(tile, how, detection_size, rng, *pick(), render) for tile in tiles])
    return (rng.permutation(truths)[: how.max_boxes] / (1, *net_size, *net_size)).astype(np.float32)


def _fill(
    tile: tuple[tuple[int, int], ...],
    how: Augmentation,
    detection_size: tuple[int, int],
    rng: np.random.Generator,
    image: np.ndarray,
    truths: np.ndarray,
    render: Render,
) -> np.ndarray:
    """Render one window in a tile: a start and an end for x, and for y. Returns its truths, in pixels."""
    h, w, _ = image.shape
    fitted = letterbox_size(w, h, *detection_size) if how.letterbox else detection_size
    zoom = how.resize ** rng.uniform(-1, 1)
    sizes = [side * zoom * (1 + how.jitter) ** rng.uniform(-1, 1) for side in fitted]
    flip, hsv = draw_flip_and_hsv(rng, how)
    if flip:
        truths = truths * (1, -1, 1, 1, 1) + (0, 1, 0, 0, 0)
    focus = _choose_object(rng, truths) if len(truths) and rng.random() < ON_AN_OBJECT else (None, None)
    x, y = (_place(rng, *ends, size, at) for ends, size, at in zip(tile, sizes, focus, strict=True))

    (columns, across), (rows, down) = x.crop(w, flip), y.crop(h, False)
    render(Placement(image[rows, columns], across, down, hsv, (GREY, GREY, GREY)))

    centres, halves = truths[:, 1:3] * sizes + (x.origin, y.origin), truths[:, 3:] * sizes / 2
    near, far = np.maximum(centres - halves, (x.start, y.start)), np.minimum(centres + halves, (x.end, y.end))
    sides = far - near
    visible = sides[:, 0] * sides[:, 1] >= LEAST_VISIBLE * 4 * halves[:, 0] * halves[:, 1]
    return np.hstack([truths[:, :1], (near + far) / 2, sides])[visible & (sides.min(axis=1) >= LEAST_SIDE)]


def _choose_object(rng: np.random.Generator, truths: np.ndarray) -> list[float]:
    """A truth's centre. Every class in the image is as likely, however few its truths."""
    classes = truths[:, 0].astype(int)
    odds = np.cumsum(1 / np.bincount(classes)[classes])
    return truths[odds.searchsorted(rng.random() * odds[-1]), 1:3].tolist()


def _place(rng: np.random.Generator, start: int, end: int, size: float, focus: float | None) -> Axis:
    """The smaller of window and image lies within the larger. `focus`, a part of `size`, is in the window."""
    window = end - start
    low, high = min(size - window, 0) - MARGIN * window, max(size - window, 0) + MARGIN * window
    if focus is not None:
        low, high = (min(max(focus * size - part * window, low), high) for part in (0.85, 0.15))
    return Axis(start, end, size, start - rng.uniform(low, high))
