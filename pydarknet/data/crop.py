"""The fork's `load_data_detection`: move each edge of the picture, stretch what is left, and make mosaics.

An edge that moves outwards adds a margin in the picture's mean colour. Half of the samples of a
run with mosaic=1 are four such crops, each of which shows the corner that faces the middle.
"""

from typing import NamedTuple

import cv2
import numpy as np

from pydarknet.data.augment import Augmentation, draw_flip_and_hsv
from pydarknet.data.placement import HsvJitter, Pick, Placement, Render, Span

LEAST_CUT = 0.2  # a mosaic's seams keep this part of the input away from its edges


class Crop(NamedTuple):
    """How far the edges move in, as parts of the picture once it is flipped. Pairs are x, y."""

    near: np.ndarray  # the left and top edges
    far: np.ndarray

    @property
    def size(self) -> np.ndarray:
        return 1 - self.near - self.far


class Tile(NamedTuple):
    """Input pixels from `start` to `end` show those of the stretched crop that lie `offset` further on."""

    start: np.ndarray
    end: np.ndarray
    offset: np.ndarray


def sample(
    how: Augmentation, rng: np.random.Generator, pick: Pick, net_size: tuple[int, int], render: Render
) -> np.ndarray:
    """Render one input, and return its truths."""
    net = np.array(net_size)
    mosaic = how.mosaic and rng.random() < 0.5
    cut = rng.integers((net * LEAST_CUT).astype(int), (net * (1 - LEAST_CUT)).astype(int), endpoint=True)
    found = []
    for corner in np.array([(0, 0), (1, 0), (0, 1), (1, 1)][: 4 if mosaic else 1], bool):
        image, truths = pick()
        crop = draw_crop(rng, how, np.array(image.shape[1::-1]) / net)
        tile = Tile(0 * net, net, 0 * net)
        if mosaic:
            crop = _anchored(crop, corner) if rng.random() < 0.5 else crop
            tile = _quarter(crop, corner, cut, net)
        flip, hsv = draw_flip_and_hsv(rng, how)
        if (tile.start < tile.end).all():
            render(stretch(image, crop, flip, hsv, tile, net))
        found.append(move_truths(rng.permutation(truths), crop, flip, tile, net, how.mosaic_bound))
    return np.concatenate(found)[: how.max_boxes]


def draw_crop(rng: np.random.Generator, how: Augmentation, scales: np.ndarray) -> Crop:
    """`scales` is the picture's size over the input's. `resize` moves x and y alike, so it only zooms."""
    zoom = max(how.resize, 1 / how.resize)
    inwards = (1 - 1 / zoom) / 2 if how.resize > 1 else 0.0  # a resize below 1 only zooms out
    near, far = rng.uniform(-how.jitter, how.jitter, (2, 2)) + rng.uniform((1 - zoom) / 2, inwards, (2, 1))
    if (near + far).max() >= 1 or max(*near, *far) >= 1:  # nothing of the picture would be left
        near, far = np.zeros((2, 2))
    bars = (scales.max() / scales - 1) / 2 if how.letterbox else 0.0
    return Crop(near - bars, far - bars)


def _anchored(crop: Crop, corner: np.ndarray) -> Crop:
    """A crop of the same size that starts in the picture's own corner."""
    both = crop.near + crop.far
    return Crop(np.where(corner, both, 0), np.where(corner, 0, both))


def _quarter(crop: Crop, corner: np.ndarray, cut: np.ndarray, net: np.ndarray) -> Tile:
    """The crop's inner corner goes to the seams, or past them by about as much as is margin."""
    near_margin = np.clip(-crop.near * net, 0, cut).astype(int)
    far_margin = np.clip(-crop.far * net, 0, net - cut).astype(int)
    offset = np.where(corner, near_margin - cut, net - cut - far_margin)
    return Tile(np.where(corner, cut, 0), np.where(corner, net, cut), offset)


def stretch(
    image: np.ndarray, crop: Crop, flip: bool, hsv: HsvJitter, tile: Tile, net: np.ndarray
) -> Placement:
    """Pixels' centres are aligned as in `cv2.resize`."""
    size = np.array(image.shape[1::-1])
    step = crop.size * size / net
    first = crop.near * size + (tile.offset + 0.5) * step - 0.5  # what input pixel 0 would show
    if flip:
        first[0], step[0] = size[0] - 1 - first[0], -step[0]
    across, down = map(Span, *(pair.tolist() for pair in (tile.start, tile.end, -first / step, step)))
    red, green, blue, _ = (level / 255 for level in cv2.mean(image))
    return Placement(image, across, down, hsv, border=(red, green, blue))


def move_truths(
    truths: np.ndarray, crop: Crop, flip: bool, tile: Tile, net: np.ndarray, bound: bool
) -> np.ndarray:
    """Clip each box to its crop and to the input, and drop it if under a pixel of it is in its tile.

    As in the fork, a box may reach over a seam unless `bound` is set.
    """
    centres, halves = truths[:, 1:3].astype(np.float64), truths[:, 3:] / 2
    if flip:
        centres[:, 0] = 1 - centres[:, 0]
    corners = (np.stack([centres - halves, centres + halves]) - crop.near) / crop.size
    corners = corners.clip(0, 1) * net - tile.offset
    shown = corners.clip(tile.start, tile.end)
    low, high = (shown if bound else corners.clip(0, net)) / net
    rows = np.column_stack([truths[:, 0], (low + high) / 2, high - low]).astype(np.float32)
    return rows[(shown[1] - shown[0] >= 1).all(axis=1)]
