"""C's `load_data_detection`: jitter the aspect, place on grey, distort the colours, and flip.

`draw` makes a sample's random choices. `place` and `move_truths` only carry them out.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from pydarknet.data.placement import HsvJitter, Pick, Placement, Render, Span
from pydarknet.dialect import Dialect
from pydarknet.layers.detection_head import DetectionHead
from pydarknet.network.settings import Settings

MIN_SIDE = 0.001  # C drops a box that is thinner than this part of the input


@dataclass(frozen=True)
class Augmentation:
    jitter: float  # each side changes by up to this part, before the picture is scaled to fit
    hue: float  # the largest shift, in turns
    saturation: float  # the largest factor, up or down
    exposure: float
    max_boxes: int | None
    flip: bool = True
    crops: bool = False  # the fork's way, in `crop.py`. The rest is for that alone
    resize: float = 1.0
    letterbox: bool = False
    mosaic: bool = False
    mosaic_bound: bool = False
    detection_size: tuple[int, int] | None = None  # the cfg's, if training takes the windows of `windows.py`

    @classmethod
    def of(cls, net: Settings, dialect: Dialect, head: DetectionHead) -> Self:
        """As in C, one head's options hold for all: the last one's."""
        return cls(
            jitter=head.jitter,
            hue=net.hue,
            saturation=net.saturation,
            exposure=net.exposure,
            max_boxes=head.max_boxes,
            flip=net.flip,
            crops=dialect.crops or net.mosaic,
            resize=head.resize,
            letterbox=dialect.letterbox,
            mosaic=net.mosaic,
            mosaic_bound=net.mosaic_bound,
            detection_size=net.window and (net.width, net.height),
        )


class Draw(NamedTuple):
    """One sample's choices. The picture's place is in pixels of the input, after any flip."""

    left: int
    top: int
    width: int
    height: int
    flip: bool
    hsv: HsvJitter
    order: np.ndarray  # which truths are kept, shuffled: of two that share a slot, the later one wins


def sample(
    how: Augmentation, rng: np.random.Generator, pick: Pick, net_size: tuple[int, int], render: Render
) -> np.ndarray:
    """Render one input, and return its truths."""
    image, truths = pick()
    choices = draw(rng, how, (image.shape[1], image.shape[0]), net_size, len(truths))
    render(place(image, choices))
    return move_truths(truths, choices, net_size)


def draw(
    rng: np.random.Generator,
    augmentation: Augmentation,
    image_size: tuple[int, int],
    net_size: tuple[int, int],
    boxes: int,
) -> Draw:
    """Sizes are (width, height). Unlike C, this fits both sides of a net that is not square."""
    net_w, net_h = net_size
    w, h = (max(side * (1 + augmentation.jitter * rng.uniform(-1, 1)), 1) for side in image_size)
    if w * net_h < h * net_w:
        w, h = net_h * w / h, net_h
    else:
        w, h = net_w, net_w * h / w
    width, height = max(int(w), 1), max(int(h), 1)
    left, top = int(rng.random() * (net_w - width + 1)), int(rng.random() * (net_h - height + 1))
    return Draw(
        left,
        top,
        width,
        height,
        *draw_flip_and_hsv(rng, augmentation),
        rng.permutation(boxes)[: augmentation.max_boxes],
    )


def draw_flip_and_hsv(rng: np.random.Generator, augmentation: Augmentation) -> tuple[bool, HsvJitter]:
    """Whether to flip, and how the colours change."""
    flip, hue = rng.random() < 0.5 and augmentation.flip, augmentation.hue * rng.uniform(-1, 1)
    saturation, exposure = draw_factor(rng, augmentation.saturation), draw_factor(rng, augmentation.exposure)
    return flip, HsvJitter(hue, saturation, exposure, caps=augmentation.crops)


def draw_factor(rng: np.random.Generator, largest: float) -> float:
    """C's `rand_scale`: uniform between 1 and `largest`, and inverted half of the time."""
    factor = 1 + (largest - 1) * rng.random()
    return factor if rng.random() < 0.5 else 1 / factor


def place(image: np.ndarray, choices: Draw) -> Placement:
    across = _span(image.shape[1], choices.left, choices.width)
    if choices.flip:
        across = across._replace(origin=across.end - 1.0, step=-across.step)
    return Placement(
        image, across, _span(image.shape[0], choices.top, choices.height), choices.hsv, on_grey=True
    )


def _span(source: int, start: int, count: int) -> Span:
    """Where `place_image` samples. Detection's `resize_image` differs: it ends on the last pixel."""
    step = np.float32(source) * (np.float32(1) / np.float32(count))  # rounded as C's -Ofast build does
    return Span(start, start + count, float(start), float(step))


def move_truths(truths: np.ndarray, choices: Draw, net_size: tuple[int, int]) -> np.ndarray:
    """Rows of class, x, y, w, h, from fractions of the picture to fractions of the input."""
    net_w, net_h = net_size
    moved = truths[choices.order]
    if choices.flip:
        moved[:, 1] = 1 - moved[:, 1]
    scale_x, scale_y = choices.width / net_w, choices.height / net_h
    moved *= (1, scale_x, scale_y, scale_x, scale_y)
    moved += (0, choices.left / net_w, choices.top / net_h, 0, 0)
    return moved[np.minimum(moved[:, 3], moved[:, 4]) >= MIN_SIDE]
