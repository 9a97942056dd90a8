"""The fork's `blur`, `gaussian_noise` and `mixup`, around any detector's sampler.

Blur and noise work on bytes and on the host, as in the fork, even when a GPU renders the other samples.
"""

from collections.abc import Callable, Sequence
from functools import partial

import cv2
import numpy as np

from pydarknet.data.placement import Augmenter, HsvJitter, Pick, Placement, Render, Sampler, Span
from pydarknet.network.settings import Settings

BACKGROUND, BACKGROUND_KERNEL = 1, 17  # blur=1 spares the boxes, and blurs the rest with this kernel size
BOX_PER_KERNEL = 8  # a blur of the whole picture is at most this part of the thinnest box
MOST_NOISE = 127


def with_effects(sampler: Sampler, net: Settings, max_boxes: int | None) -> Sampler:
    if net.blur > 0 or net.gaussian_noise > 0:
        sampler = partial(degrade, sampler, net.blur, net.gaussian_noise)
    return partial(mixup, sampler, max_boxes) if net.mixup else sampler


def mixup(
    sampler: Sampler,
    max_boxes: int | None,
    rng: np.random.Generator,
    pick: Pick,
    net_size: tuple[int, int],
    render: Render,
) -> np.ndarray:
    """Half of the samples are the mean of two, and have the boxes of both."""
    truths = sampler(rng, pick, net_size, render)
    if rng.random() < 0.5:
        return truths
    more = sampler(rng, pick, net_size, lambda placement: render(placement._replace(opacity=0.5)))
    return np.concatenate([truths, more])[:max_boxes]


def degrade(
    sampler: Sampler,
    blur: int,
    noise: int,
    rng: np.random.Generator,
    pick: Pick,
    net_size: tuple[int, int],
    render: Render,
) -> np.ndarray:
    """A third of the pictures get a blurred background, and a third get `blur`. Half get noise."""
    placements: list[Placement] = []
    truths = sampler(rng, pick, net_size, placements.append)
    centres, sides = truths[:, 1:3] * net_size, truths[:, 3:] * net_size
    boxes = np.hstack([centres - sides / 2, sides]).astype(int)
    largest = max(int(sides.min()) // BOX_PER_KERNEL, 0) if len(truths) else 0
    for placement in placements:
        strength = (0, BACKGROUND, min(blur, largest) if blur > 1 else blur)[rng.integers(3)] * (blur > 0)
        deviation = min(noise, MOST_NOISE) if noise > 0 and rng.random() < 0.5 else 0
        if strength or deviation:
            left, top, _, _ = _extent([placement], net_size)
            change = partial(_degraded, rng, strength, deviation, boxes - (left, top, 0, 0))
            render_changed([placement], net_size, change, render)
        else:
            render(placement)
    return truths


def _degraded(
    rng: np.random.Generator, blur: int, deviation: int, boxes: np.ndarray, pixels: np.ndarray
) -> np.ndarray:
    """`boxes` are rows of left, top, width and height. The fork's noise is unsigned, so it only brightens."""
    result = blurred(pixels, BACKGROUND_KERNEL if blur == BACKGROUND else blur)
    for left, top, width, height in boxes if blur == BACKGROUND else ():
        box = np.s_[max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)]
        result[box] = pixels[box]
    if deviation:
        noise = (deviation * rng.standard_normal(pixels.shape, np.float32)).clip(min=0).round()
        result = (result + noise).clip(max=255).astype(np.uint8)
    return result


def blurred(pixels: np.ndarray, size: int) -> np.ndarray:
    """A Gaussian kernel of this size, or of the next odd one."""
    return cv2.GaussianBlur(pixels, (size | 1, size | 1), 0).reshape(pixels.shape)


def render_changed(
    placements: Sequence[Placement],
    net_size: tuple[int, int],
    change: Callable[[np.ndarray], np.ndarray],
    render: Render,
) -> None:
    """Render what `change` makes of the (H, W, C) bytes of the rectangle that these placements fill."""
    canvas = np.empty((placements[0].image.shape[2], net_size[1], net_size[0]), np.float32)
    for placement in placements:
        Augmenter().render(canvas, placement)
    left, top, right, bottom = _extent(placements, net_size)
    pixels = (canvas[:, top:bottom, left:right].transpose(1, 2, 0) * 255).round().astype(np.uint8, order="C")
    across, down = Span(left, right, float(left), 1.0), Span(top, bottom, float(top), 1.0)
    render(Placement(change(pixels), across, down, HsvJitter(0.0, 1.0, 1.0)))


def _extent(placements: Sequence[Placement], net_size: tuple[int, int]) -> tuple[int, int, int, int]:
    """Left, top, right and bottom, of placements that run from the top left to the bottom right."""
    if placements[0].on_grey:
        return 0, 0, *net_size
    right, bottom = max(p.across.end for p in placements), max(p.down.end for p in placements)
    return placements[0].across.start, placements[0].down.start, right, bottom
