"""A report as one HTML file. The number and the size of its pictures are fixed, whatever the set's."""

from collections import Counter
from functools import lru_cache

import cv2
import numpy as np

from pydarknet.data.images import read_image
from pydarknet.detection.report import Json
from pydarknet.errors import DataError, log
from pydarknet.study.page import jpeg_url, render

PICTURE_SIDE = 640
CROP_SIDE = 160
CONTEXT = 1.7  # a crop's side, in longer sides of its box
QUALITY = 75
MATRIX_CLASSES = 20


def as_page(report: Json) -> str:
    def with_crops(examples: list[Json]) -> list[Json]:
        return [example | _crop(read(example["image"]), example["box"]) for example in examples]

    read = lru_cache(1)(_read)
    data = report | {key: with_crops(report[key]) for key in ("missing_labels", "wrong_labels")}
    if group := report["largest_group"]:
        data["largest_group"] = group | {"examples": with_crops(group["examples"])}
    data["worst_images"] = [
        image | _picture(read(image["image"]), PICTURE_SIDE) for image in report["worst_images"]
    ]
    data["confusion"] = _matrix(report["confusion"])
    return render(__package__, data)


def _read(path: str) -> np.ndarray:
    try:
        return read_image(path)
    except DataError as error:  # it was readable when it was measured
        log.warning("%s; the report shows it grey", error)
        return np.full((PICTURE_SIDE, PICTURE_SIDE, 3), 128, np.uint8)


def _picture(image: np.ndarray, longest: int) -> Json:
    scale = min(1, longest / max(image.shape[:2]))
    height, width = (max(1, round(scale * side)) for side in image.shape[:2])
    small = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
    return {"picture": jpeg_url(small, QUALITY), "width": width, "height": height}


def _crop(image: np.ndarray, box: list[float]) -> Json:
    """The picture around a box, and the box relative to that picture."""
    size = np.array(image.shape[1::-1])
    centre, sides = np.reshape(box, (2, 2)) * size
    window = np.minimum(max(CONTEXT * sides.max(), 32), size).astype(int)
    left, top = corner = np.clip(centre - window / 2, 0, size - window).astype(int)
    inside = np.concatenate([(centre - corner) / window, sides / window])
    part = image[top : top + window[1], left : left + window[0]]
    return _picture(part, CROP_SIDE) | {"in_picture": inside.round(4).tolist()}


def _matrix(confusion: list[list[int | None]]) -> Json:
    """The classes that are most confused with others, then those with most errors. The rest are summed."""
    mixed_up: Counter[int] = Counter()
    errors: Counter[int] = Counter()
    for labelled, detected, count in confusion:
        for class_id in labelled, detected:
            if class_id is not None and count:
                errors[class_id] += count * (labelled != detected)
                mixed_up[class_id] += count * (labelled != detected and None not in (labelled, detected))
    ranked = sorted(errors, key=lambda class_id: (-mixed_up[class_id], -errors[class_id], class_id))
    axis = [*sorted(ranked[:MATRIX_CLASSES]), *["others"] * (len(ranked) > MATRIX_CLASSES), None]
    places = {entry: place for place, entry in enumerate(axis)}
    counts = np.zeros((len(axis), len(axis)), int)
    for labelled, detected, count in confusion:
        counts[places.get(labelled, -2), places.get(detected, -2)] += count
    return {"axis": axis, "counts": counts.tolist()}
