"""One labelled image, fitted to the network's input."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from pydarknet.data.images import fit_image, fit_truths, read_image
from pydarknet.data.validate import ListValidator
from pydarknet.errors import DataError, log
from pydarknet.layers.detection_head import detection_heads
from pydarknet.network.architecture import Architecture


class Example(NamedTuple):
    image: np.ndarray  # (C, H, W) float32
    truths: np.ndarray  # (n, 5): class, then the box as fractions of that input
    resize: str  # what was done, in words


def read_example(path: Path, architecture: Architecture, width: int, height: int) -> Example:
    """The image is resized as for detection, and its boxes go with it. Nothing is augmented."""
    architecture.shapes(width, height)
    picture, letterbox = read_image(path, architecture.settings.channels), architecture.dialect.letterbox
    picture_h, picture_w, channels = picture.shape
    image = np.empty((channels, height, width), np.float32)
    fit_image(picture, image, letterbox)

    truths = fit_truths(_read_truths(path, architecture), picture, image, letterbox)
    how = "letterboxed" if letterbox else "stretched"
    return Example(
        image, truths, f"{how} from {picture_w} x {picture_h} to {width} x {height}, not augmented"
    )


def _read_truths(image: Path, architecture: Architecture) -> np.ndarray:
    """As training finds and checks them."""
    validator = ListValidator(image, architecture.classes, labels_only=False)
    validator.visit(image)
    if problems := validator.problems():
        raise DataError("\n".join(problems))
    for note, count in validator.notes.items():
        log.warning("%s: %s: %d", image, note, count)
    truths, last = (
        np.array(validator.boxes, np.float32).reshape(-1, 5),
        detection_heads(architecture.heads)[-1],
    )
    if last.max_boxes and len(truths) > last.max_boxes:
        log.warning(
            "%s: only the first %d of %d boxes count", last.section.where("max"), last.max_boxes, len(truths)
        )
    return truths[: last.max_boxes]
