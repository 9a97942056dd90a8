"""Boxes and their labels, drawn on an image."""

import colorsys
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from pydarknet.detection.find import Detection
from pydarknet.detection.inputs import Source, as_image
from pydarknet.errors import log

GOLDEN_RATIO = 0.618034  # steps of this size round the colour wheel keep near classes apart
SMALLEST_TEXT = 12  # pixels


def draw_detections(
    image: Source, detections: Sequence[Detection], *, confidences: bool = True
) -> np.ndarray:
    """A copy of the image as (H, W, 3) uint8 RGB, with the most confident detections on top.

    The image is a path, or an array as `detect` takes it.
    """
    canvas = _new_canvas(image)
    size = text_size(canvas)
    ranked = sorted(detections, key=lambda detection: detection.confidence)
    for detection in ranked:
        _draw_box(canvas, detection, size // 6)
    for detection in ranked:
        text = f"{detection.name} {detection.confidence:.0%}" if confidences else detection.name
        _paste_label(canvas, _label(text, detection.name, detection.class_id, size), detection)
    return canvas


def text_size(image: np.ndarray) -> int:
    return max(SMALLEST_TEXT, max(image.shape) // 45)


@cache
def class_colour(class_id: int) -> tuple[int, ...]:
    """A colour light enough to carry black text."""
    return tuple(round(255 * value) for value in colorsys.hsv_to_rgb(class_id * GOLDEN_RATIO % 1, 0.6, 1))


def _new_canvas(image: Source) -> np.ndarray:
    if isinstance(image, np.ndarray) and image.shape[2:] == (1,):
        image = image[:, :, 0]
    pixels = as_image(image, channels=3)
    return pixels.copy() if pixels.dtype == np.uint8 else np.rint(pixels * 255).astype(np.uint8)


def _draw_box(canvas: np.ndarray, detection: Detection, width: int) -> None:
    """The outline lies inside the box."""
    left, top, right, bottom = (max(int(edge), 0) for edge in detection.box)
    inside = canvas[top : bottom + 1, left : right + 1]
    colour = class_colour(detection.class_id)
    inside[:width] = inside[-width:] = inside[:, :width] = inside[:, -width:] = colour


def _paste_label(canvas: np.ndarray, label: np.ndarray, detection: Detection) -> None:
    """The label sits on the box's top edge, or as near as the image allows."""
    height, width, _ = label.shape
    left = max(0, min(int(detection.box[0]), canvas.shape[1] - width))
    top = max(0, int(detection.box[1]) - height)
    place = canvas[top : top + height, left : left + width]
    place[:] = label[: place.shape[0], : place.shape[1]]


@lru_cache(4096)  # setting text takes a hundred times as long as pasting it
def _label(text: str, name: str, class_id: int, size: int) -> np.ndarray:
    font, margin = _font(name, size), size // 5
    width, height = round(font.getlength(text)) + 2 * margin, size + 2 * margin
    label = Image.new("RGB", (width, height), class_colour(class_id))
    ImageDraw.Draw(label).text((margin, height / 2), text, fill="black", font=font, anchor="lm")
    return np.asarray(label)


@cache
def _font(name: str, size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size) if name.isascii() else ImageFont.truetype(font_file(name), size)


@cache
def font_file(name: str) -> str:
    """The first of the machine's fonts that has every character of a label."""
    import matplotlib
    from matplotlib import font_manager

    bundled = str(Path(matplotlib.get_data_path()) / "fonts" / "ttf" / "DejaVuSans.ttf")
    wanted = set(f"{name} 0123456789%")
    installed = sorted(font_manager.findSystemFonts(), key=lambda path: (len(Path(path).name), path))
    for path in [bundled, *installed]:  # short names first: those are the plain styles
        try:
            font = font_manager.get_font(path)
        except (OSError, RuntimeError):  # one that FreeType cannot open
            continue
        if font.scalable and all(font.get_char_index(ord(character)) for character in wanted):
            return path
    log.warning("no font on this machine can draw the name %r; install one, such as Noto Sans", name)
    return bundled
