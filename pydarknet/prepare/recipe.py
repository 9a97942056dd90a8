"""What `init` chooses from a data set: the input's size, the training window, optimiser and schedule."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pydarknet.data.dataset import Dataset
from pydarknet.data.images import image_size, letterbox_size
from pydarknet.errors import log
from pydarknet.layers.avgpool import Avgpool
from pydarknet.layers.detection_head import DetectionHead
from pydarknet.layers.yolov4 import YoloV4
from pydarknet.layers.yolov5 import YoloV5
from pydarknet.network.architecture import Architecture

Options = dict[str, object]
Size = tuple[int, int]  # width, height

# In pixels of the input
SMALL_BOX, LARGE_BOX = 10, 256  # four fifths of the boxes should be over the one, and 95% under the other
SHORTEST_SIDE, LONGEST_SIDE = 320, 1280  # the range of the longer side
LEAST_WINDOW = 128
BATCH_PIXELS = 200_000

MOST_ENLARGEMENT = 2
SAME_ASPECT = 1.15  # images whose aspects mostly agree within this factor are stretched
RATE = 0.004  # Adam's, for 16 images and a million parameters
DECAY, MOST_DECAY = 0.00025, 0.0005  # the first, for as many passes over the set as it has images
LEAST_IOU_NORMALIZER = 0.4  # the usual 0.07 suits a long run; a short one ends with loose boxes
PASSES = 200  # over the set's pixels, in a run of the default length
FEWEST_ITERATIONS = 5000
CHIRAL = re.compile(r"\w|.*(?<![a-z])(left|right)(?![a-z]).*", re.IGNORECASE)  # a character, or a direction


@dataclass(frozen=True)
class Overrides:
    """The user's choices. What is None is chosen from the data."""

    width: int | None = None
    height: int | None = None
    batch: int | None = None
    max_batches: int | None = None


class TemplateRecipe:
    """The template's own size, optimiser and augmentation, on a schedule for the set."""

    SMALL_SET, EPOCHS, FEWEST = 2000, 100, 2000

    def __init__(self, template: Architecture, dataset: Dataset, overrides: Overrides) -> None:
        self.template, self.dataset, net = template, dataset, template.settings
        self.image_sizes = _image_sizes(dataset)
        self.size: Size = overrides.width or net.width, overrides.height or net.height
        self.letterbox = template.dialect.letterbox or not template.dialect.crops
        self.batch = overrides.batch or (16 if len(dataset) < self.SMALL_SET else 64)
        self.at_once = net.batch // net.subdivisions if net.batch > 1 else 4  # it was chosen to fit in memory
        self.iterations = max(self.FEWEST, math.ceil(self.EPOCHS * len(dataset) / self.batch / 100) * 100)

    def box_sizes(self) -> np.ndarray:
        """Each box's width and height in the network's input."""
        filled = [
            letterbox_size(w, h, *self.size) if self.letterbox else self.size for w, h in self.image_sizes
        ]
        return _per_box(self.dataset, np.array(filled)).astype(np.float32)

    def net_options(self, iterations: int) -> Options:
        net = self.template.settings
        options = self._common_options(iterations) | {"burn_in": min(iterations // 10, 1000)}
        if net.policy == "steps":
            options |= {"steps": f"{iterations * 8 // 10},{iterations * 9 // 10}", "scales": ".1,.1"}
        if isinstance(self.template.last_head, YoloV5) and not net.adam:  # its rate acts on the batch's sum
            share = self.batch / net.batch
            options |= {"learning_rate": f"{net.learning_rate * share:g}", "decay": f"{net.decay / share:g}"}
        return options

    def head_options(self, head: DetectionHead) -> Options:
        return {}

    def _common_options(self, iterations: int) -> Options:
        batch = self.batch
        subdivisions = next(n for n in range(1, batch + 1) if batch % n == 0 and batch // n <= self.at_once)
        width, height = self.size
        return {
            "width": width,
            "height": height,
            "batch": batch,
            "subdivisions": subdivisions,
            "max_batches": iterations,
        }


class Recipe(TemplateRecipe):
    """It keeps the template's layers and loss. The cfg is in the fork's dialect, so the fork runs it."""

    def __init__(
        self,
        template: Architecture,
        dataset: Dataset,
        overrides: Overrides,
        names: Sequence[str],
        pretrained: bool,
    ) -> None:
        super().__init__(template, dataset, overrides)
        step = _coarsest_stride(template)
        aspects = np.log(self.image_sizes[:, 0] / self.image_sizes[:, 1])
        self.size = self._choose_size(overrides, step, math.exp(np.median(aspects)))
        distortions = abs(aspects - math.log(self.size[0] / self.size[1]))
        self.letterbox = bool(np.percentile(distortions, 90) > math.log(SAME_ASPECT))
        boxes = self.box_sizes()

        self.window = self.size
        if not any(isinstance(layer, Avgpool) for layer in template.layers):  # which sees the whole input
            w, h = _rounded(np.maximum(1.4 * np.percentile(boxes, 95, axis=0), LEAST_WINDOW), step)
            self.window = min(w, self.size[0]), min(h, self.size[1])
        pixels = math.prod(self.window)
        self.batch = overrides.batch or (16 if 16 * pixels <= BATCH_PIXELS else 8)
        self.at_once = max(self.at_once * template.settings.width * template.settings.height // pixels, 1)
        passes = PASSES * len(dataset) * min(math.prod(self.size) / pixels, 4) / self.batch
        self.iterations = max(FEWEST_ITERATIONS, math.ceil(passes / 100) * 100)
        size_factor = min(1e6 / template.parameter_count(), 1) ** (1 / 3)
        self.rate = float(f"{RATE * math.sqrt(self.batch / 16) * size_factor:.2g}")
        self.pretrained = pretrained
        chiral = next(filter(CHIRAL.fullmatch, names), None)
        self.flip = chiral is None

        fit = "letterboxed" if self.letterbox else "stretched"
        small, large = np.percentile(boxes.min(axis=1), 20), np.percentile(boxes.max(axis=1), 95)
        log.info(
            "Input: %d x %d, %s; most boxes are %.0f to %.0f pixels a side", *self.size, fit, small, large
        )
        log.info(
            "Training: windows of %d x %d, %d at a time; Adam from a rate of %g",
            *self.window,
            self.batch,
            self.rate,
        )
        log.info(
            "Augmentation: mosaic, zoom, colour%s",
            f"; no flips, for the class {chiral}" if chiral else ", flips",
        )

    def _choose_size(self, overrides: Overrides, step: int, aspect: float) -> Size:
        """The scale at which the small boxes are large enough, unless that makes the large ones too large."""
        if overrides.width or overrides.height:
            width, height = overrides.width, overrides.height
            w, h = _rounded(np.array([(height or 0) * aspect, (width or 0) / aspect]), step)
            return width or w, height or h
        longer = self.image_sizes.max(axis=1, keepdims=True)
        boxes = _per_box(self.dataset, self.image_sizes / longer)  # as parts of the longer side
        side = min(
            SMALL_BOX / np.percentile(boxes.min(axis=1), 20),
            LARGE_BOX / np.percentile(boxes.max(axis=1), 95),
            LONGEST_SIDE,
        )
        side = min(max(side, SHORTEST_SIDE), MOST_ENLARGEMENT * np.median(longer))
        return _rounded(side * np.array([min(aspect, 1), min(1 / aspect, 1)]), step)

    def net_options(self, iterations: int) -> Options:
        return self._common_options(iterations) | {
            "letter_box": int(self.letterbox),
            "window": "{},{}".format(*self.window),
            "mosaic": 1,
            "flip": int(self.flip),
            "hue": 0.015,
            "saturation": 1.5,
            "exposure": 1.4,
            "adam": 1,
            "learning_rate": self.rate,
            "b2": 0.99,
            "eps": "1e-8",
            "decay": f"{self._decay(iterations):.2g}",
            "ema_alpha": 0,
            "policy": "poly",
            "power": 0.7,
            "burn_in": min(iterations // 20, 500),
        }

    def _decay(self, iterations: int) -> float:
        """Many passes over few images would learn them by heart. Trained weights are left undecayed."""
        images = len(self.dataset)
        passes = iterations * self.batch * math.prod(self.window) / math.prod(self.size) / images
        return 0 if self.pretrained else min(DECAY * math.sqrt(passes / images), MOST_DECAY)

    def head_options(self, head: DetectionHead) -> Options:
        options: Options = {"jitter": 0.2, "resize": 1.4, "prior": 0.01}
        if isinstance(head, YoloV5):
            options |= {"loss": "yolov5-darknet", "scale_x_y": 2, "box_gain": 0.1, "obj_gain": 0.5}
            options |= {"cls_gain": f"{0.05 * self.dataset.classes:g}", "balance": 1}
        elif isinstance(head, YoloV4) and not head.options.new_coords:
            options["iou_normalizer"] = f"{max(head.options.iou_normalizer, LEAST_IOU_NORMALIZER):g}"
        elif head.loss_function == "forward_yolo_layer":  # the fork's dialect would bring the fork's loss
            options["loss"] = "yolov3"
        return options


def _image_sizes(dataset: Dataset) -> np.ndarray:
    """(images, 2): width and height. An unreadable image gets those of the first readable one."""
    sizes = {path: image_size(path) for path in dataset.paths if path not in dataset.unreadable}
    return np.array([sizes.get(path) or next(iter(sizes.values())) for path in dataset.paths])


def _per_box(dataset: Dataset, image_sizes: np.ndarray) -> np.ndarray:
    """Each box's width and height, for images of these sizes."""
    return dataset.boxes[:, 3:] * image_sizes.repeat(np.diff(dataset.starts), axis=0)


def _coarsest_stride(template: Architecture) -> int:
    net = template.settings
    narrowest = min(shape.w for shape in template.shapes(net.width, net.height) if shape.w > 1)
    return max(2 ** round(math.log2(net.width / narrowest)), 32)


def _rounded(sides: np.ndarray, step: int) -> Size:
    w, h = (max(round(side / step), 1) * step for side in sides.tolist())
    return w, h
