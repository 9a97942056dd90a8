"""Roboflow exports each augmented variant of photo.jpg as photo_jpg.rf.HASH.jpg."""

import re
from pathlib import Path

SUFFIX = re.compile(r"(_(jpe?g|png|bmp|webp|tiff?))?\.rf\.[0-9a-z]+", re.IGNORECASE)


def photograph(image: Path) -> str:
    """The name that all variants of one photograph share."""
    return SUFFIX.sub("", image.stem)


def is_variant(image: Path) -> bool:
    return photograph(image) != image.stem
