"""Boxes and their labels, drawn on an image."""

import colorsys
import logging
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from pydarknet.detection.find import Detection

log = logging.getLogger("pydarknet")

GOLDEN_RATIO = 0.618034  # steps of this size round the colour wheel keep near classes apart
SMALLEST_TEXT = 12  # pixels


def draw_detections(image: np.ndarray, detections: Sequence[Detection]) -> np.ndarray:
    """A copy of the (H, W, C) uint8 image, in RGB, with the most confident detections on top."""
    canvas = Image.fromarray(image[:, :, 0] if image.shape[2] == 1 else image).convert("RGB")
    pen = ImageDraw.Draw(canvas)
    size = max(SMALLEST_TEXT, max(canvas.size) // 45)
    ranked = sorted(detections, key=lambda detection: detection.confidence)
    for detection in ranked:
        pen.rectangle(detection.box, outline=class_colour(detection.class_id), width=size // 6)
    for detection in ranked:
        _draw_label(pen, detection, size, canvas.width)
    return np.asarray(canvas)


def class_colour(class_id: int) -> tuple[int, ...]:
    """A colour light enough to carry black text."""
    return tuple(round(255 * value) for value in colorsys.hsv_to_rgb(class_id * GOLDEN_RATIO % 1, 0.6, 1))


def _draw_label(pen: ImageDraw.ImageDraw, detection: Detection, size: int, image_width: int) -> None:
    """The label sits on the box's top edge, or as near as the image allows."""
    text = f"{detection.name} {detection.confidence:.0%}"
    font = _font(detection.name, size)
    margin = size // 5
    width, height = font.getlength(text) + 2 * margin, size + 2 * margin
    left = max(0, min(detection.box[0], image_width - width))
    top = max(0, detection.box[1] - height)
    pen.rectangle((left, top, left + width, top + height), fill=class_colour(detection.class_id))
    pen.text((left + margin, top + height / 2), text, fill="black", font=font, anchor="lm")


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
