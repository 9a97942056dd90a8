"""C's `load_data_augment`: scale, turn and crop a picture, flip it, and distort its colours.

The fork can also blend two pictures (mixup), paste a part of one over another (cutmix), or join four
(mosaic). Each class then has the share of the target that its picture has of the input.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from pydarknet.data.augment import Augmentation, draw_factor, draw_flip_and_hsv
from pydarknet.data.crop import LEAST_CUT
from pydarknet.data.effects import blurred, render_changed
from pydarknet.data.placement import HsvJitter, Pick, Placement, Render, Span
from pydarknet.dialect import ALEXEYAB, Dialect
from pydarknet.loss.classes import EVERY_CLASS
from pydarknet.network.settings import Settings

PATCH_SIDES = 0.3, 0.8  # cutmix's patch, as parts of the input's sides
DEFAULT_BLUR = 15  # the kernel's size with blur=1


@dataclass(frozen=True)
class ClassAugmentation:
    colours: Augmentation  # for its flip, hue, saturation and exposure
    min_crop: int  # the picture's shorter side is scaled to between these
    max_crop: int
    angle: float = 0.0  # the largest turn, in degrees
    aspect: float = 1.0  # the largest factor on the width, up or down
    fork: bool = False  # the crop is square, and a picture that is smaller than it stays in its middle
    mixes: tuple[str, ...] = ()  # half of the samples get one of these
    blur: int = 0
    label_smooth_eps: float = 0.0
    classes: int = 2

    @classmethod
    def of(cls, net: Settings, dialect: Dialect, classes: int) -> Self:
        section, fork = net.section, dialect.name == ALEXEYAB.name
        low = section.integer("min_crop", net.width, low=1)
        high = section.integer("max_crop", 2 * net.width, low=1)
        if not fork:
            section.refuse(random=0)
            low, high = (
                max(int(np.float32(section.number(key, crop / net.width, low=0)) * np.float32(net.width)), 1)
                for key, crop in (("min_ratio", low), ("max_ratio", high))
            )
        return cls(
            colours=Augmentation(0.0, net.hue, net.saturation, net.exposure, None, net.flip),
            min_crop=min(low, high),
            max_crop=max(low, high),
            angle=section.number("angle", 0.0),
            aspect=section.number("aspect", 1.0, low=0.01),
            fork=fork,
            mixes=tuple(name for name in ("mixup", "cutmix", "mosaic") if getattr(net, name)),
            blur=DEFAULT_BLUR if net.blur == 1 else net.blur,
            label_smooth_eps=section.number("label_smooth_eps", 0.0, low=0, high=0.5),
            classes=classes,
        )


class Draw(NamedTuple):
    """C's `augment_args`, and the rest of one picture's choices."""

    angle: float  # in radians
    scale: float
    aspect: float
    dx: float  # from the middle of the scaled picture to the middle of the crop
    dy: float
    flip: bool
    hsv: HsvJitter


class Part(NamedTuple):
    """The rectangle of the input that one picture fills, and its class's share of the target."""

    left: int
    top: int
    right: int
    bottom: int
    share: float
    opacity: float = 1.0


def sample(
    how: ClassAugmentation, rng: np.random.Generator, pick: Pick, net_size: tuple[int, int], render: Render
) -> np.ndarray:
    """Render one input, and return its truths: rows of class and weight."""
    crop_size = (max(net_size),) * 2 if how.fork else net_size
    eps = how.label_smooth_eps if how.classes > 1 else 0.0
    floor = eps and eps / (how.classes - 1)  # every class's least target
    placements, truths = [], [(EVERY_CLASS, floor)] if floor else []
    for part in draw_parts(rng, how.mixes, *net_size):
        image, truth = pick()
        choices = draw(rng, how, (image.shape[1], image.shape[0]), crop_size)
        placements.append(place(image, choices, crop_size, net_size, part))
        truths.append((truth[0, 0], part.share * (1 - eps - floor)))
    if how.blur > 0 and rng.random() < 0.25:
        render_changed(placements, net_size, lambda pixels: blurred(pixels, how.blur), render)
    else:
        for placement in placements:
            render(placement)
    return np.array(truths, np.float32)


def draw_parts(rng: np.random.Generator, mixes: tuple[str, ...], w: int, h: int) -> list[Part]:
    """In the order in which they are rendered."""
    if not mixes or rng.random() < 0.5:
        return [Part(0, 0, w, h, 1.0)]

    def sides(low: float, high: float) -> list[int]:
        return [int(rng.integers(int(low * side), int(high * side), endpoint=True)) for side in (w, h)]

    mix = mixes[rng.integers(len(mixes))]
    if mix == "mixup":
        return [Part(0, 0, w, h, 0.5), Part(0, 0, w, h, 0.5, opacity=0.5)]
    if mix == "cutmix":
        width, height = sides(*PATCH_SIDES)
        left, top = int(rng.integers(w - width)), int(rng.integers(h - height))
        share = width * height / (w * h)
        parts = [Part(0, 0, w, h, 1 - share), Part(left, top, left + width, top + height, share)]
    else:
        x, y = sides(LEAST_CUT, 1 - LEAST_CUT)
        parts = [
            Part(left, top, right, bottom, (right - left) * (bottom - top) / (w * h))
            for top, bottom in ((0, y), (y, h))
            for left, right in ((0, x), (x, w))
        ]
    return [part for part in parts if part.share]


def draw(
    rng: np.random.Generator, how: ClassAugmentation, image_size: tuple[int, int], crop_size: tuple[int, int]
) -> Draw:
    """C's `random_augment_args`. Sizes are (width, height)."""
    (w, h), aspect = image_size, draw_factor(rng, how.aspect)
    side, turn, x, y = rng.random(4).tolist()
    scale = int(how.min_crop + side * (how.max_crop + 1 - how.min_crop)) / max(int(min(h, w * aspect)), 1)
    spare_x, spare_y = w * scale / aspect - crop_size[0], h * scale - crop_size[1]
    if how.fork:
        spare_x, spare_y = max(spare_x, 0), max(spare_y, 0)
    angle = math.radians(how.angle * (2 * turn - 1))
    return Draw(
        angle, scale, aspect, spare_x * (x - 0.5), spare_y * (y - 0.5), *draw_flip_and_hsv(rng, how.colours)
    )


def place(
    image: np.ndarray, choices: Draw, crop_size: tuple[int, int], net_size: tuple[int, int], part: Part
) -> Placement:
    """C's `rotate_crop_image` and `flip_image`. What lies around the picture is black."""
    step_x, step_y = choices.aspect / choices.scale, 1 / choices.scale
    across = _span(part.left, part.right, image.shape[1], crop_size[0], net_size[0], choices.dx, step_x)
    down = _span(part.top, part.bottom, image.shape[0], crop_size[1], net_size[1], choices.dy, step_y)
    if choices.flip:
        across = Span(across.start, across.end, net_size[0] - 1 - across.origin, -across.step)
    return Placement(image, across, down, choices.hsv, angle=choices.angle, opacity=part.opacity)


def _span(start: int, end: int, source: int, crop: int, net: int, shift: float, step: float) -> Span:
    """Crop pixel i shows the picture at (i − crop/2 + shift)·step + source/2. The crop fills the input."""
    stretch = (crop - 1) / (net - 1) if net > 1 else 1
    return Span(start, end, (crop / 2 - shift - source / 2 / step) / stretch, step * stretch)
