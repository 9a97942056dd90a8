"""Fit a cfg to a data set: classes, filters, anchors, batch and schedule. Other lines stay as they are."""

import math
from dataclasses import dataclass

import numpy as np

from pydarknet.data.dataset import Dataset
from pydarknet.data.images import image_size, letterbox_size
from pydarknet.errors import CfgError, log
from pydarknet.formats.cfg import Section, edit_cfg
from pydarknet.layers.detection_head import detection_heads
from pydarknet.layers.region import Region
from pydarknet.network.architecture import Architecture
from pydarknet.network.settings import Settings
from pydarknet.prepare.anchors import anchors_text, average_iou, find_anchors

SMALL_SET = 2000  # images. Fewer than these train in batches of 16, others in batches of 64
EPOCHS = 100
FEWEST_ITERATIONS = 2000

Changes = dict[Section, dict[str, object]]


@dataclass(frozen=True)
class Overrides:
    """What is None comes from the template, or from the size of the data set."""

    width: int | None = None
    height: int | None = None
    batch: int | None = None
    max_batches: int | None = None
    seed: int = 0


def generate_cfg(template: Architecture, dataset: Dataset, overrides: Overrides) -> str:
    """The text of the new cfg."""
    settings = template.settings
    width, height = overrides.width or settings.width, overrides.height or settings.height
    changes: Changes = {settings.section: {"width": width, "height": height}}
    changes[settings.section] |= _schedule(settings, len(dataset), overrides)
    changes |= _heads(template, dataset, width, height, overrides.seed)
    heading = f"# Made by `pydarknet init` from {template.path.name}, for {dataset.classes} classes."
    return f"{heading}\n{edit_cfg(template.path, changes)}"


def _schedule(settings: Settings, images: int, overrides: Overrides) -> dict[str, object]:
    """A subdivision is no larger than the template's, which was chosen to fit in memory."""
    batch = overrides.batch or (16 if images < SMALL_SET else 64)
    at_once = settings.batch // settings.subdivisions if settings.batch > 1 else 4
    subdivisions = next(n for n in range(1, batch + 1) if batch % n == 0 and batch // n <= at_once)
    iterations = overrides.max_batches or max(
        FEWEST_ITERATIONS, math.ceil(EPOCHS * images / batch / 100) * 100
    )
    log.info("%d iterations of %d images: %.0f epochs", iterations, batch, iterations * batch / images)
    options: dict[str, object] = {"batch": batch, "subdivisions": subdivisions, "max_batches": iterations}
    options["burn_in"] = min(iterations // 10, 1000)
    if settings.policy == "steps":
        options |= {"steps": f"{iterations * 8 // 10},{iterations * 9 // 10}", "scales": ".1,.1"}
    return options


def _heads(template: Architecture, dataset: Dataset, width: int, height: int, seed: int) -> Changes:
    """Every anchor goes to one head, and the smallest to the finest grid.

    `random` is turned off: the original's sizes ignore the cfg's, for which the anchors are fitted.
    """
    if not template.heads:
        raise CfgError(f"{template.path} has no [yolo] layer; start from a detector, such as yolov3-tiny.cfg")
    shapes = template.shapes(width, height)
    letterbox = template.dialect.letterbox or not template.dialect.crops
    sizes = _box_sizes(dataset, width, height, letterbox)
    anchors = find_anchors(sizes, sum(len(head.mask) for head in detection_heads(template.heads)), seed)
    log.info("Anchors: %s (average IoU %.2f)", anchors_text(anchors, False), average_iou(sizes, anchors))

    changes: Changes = {}
    first = 0
    for head in sorted(detection_heads(template.heads), key=lambda head: -shapes[head.index].w):
        above, mask = head.layer_above(template.layers), range(first, first + len(head.mask))
        if above is None:
            raise head.section.error("there is no convolution directly above, whose filters could be set")
        first = mask.stop
        changes[above.section] = {"filters": len(mask) * (5 + dataset.classes)}
        options = changes[head.section] = {"classes": dataset.classes, "random": 0}
        if isinstance(head, Region):
            cells = shapes[head.index].w / width, shapes[head.index].h / height
            options["anchors"] = anchors_text(anchors[mask] * cells, in_cells=True)
        else:
            options["anchors"] = anchors_text(anchors, in_cells=False)
            options |= {"num": len(anchors), "mask": ",".join(map(str, mask))}
        if "counters_per_class" in head.section:
            options["counters_per_class"] = ",".join(map(str, dataset.boxes_per_class()))
    return changes


def _box_sizes(dataset: Dataset, width: int, height: int, letterbox: bool) -> np.ndarray:
    """Each box's width and height in the network's input."""
    filled = np.tile((width, height), (len(dataset), 1))
    if letterbox:
        for index, path in enumerate(dataset.paths):
            if path not in dataset.unreadable:
                filled[index] = letterbox_size(*image_size(path), width, height)
    return (dataset.boxes[:, 3:] * filled.repeat(np.diff(dataset.starts), axis=0)).astype(np.float32)
