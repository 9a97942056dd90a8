"""Training a classifier: labels in paths, Darknet's augmentation of whole images, and top-1 accuracy."""

import math
from functools import partial

from pydarknet.classification.augment import ClassAugmentation, sample
from pydarknet.classification.dataset import read_labels, require_every_class, scan_classes, top_of
from pydarknet.classification.evaluate import Accuracy, evaluate
from pydarknet.data.dataset import Dataset
from pydarknet.data.placement import Sampler
from pydarknet.dialect import ALEXEYAB
from pydarknet.formats.data import DataFile
from pydarknet.network.architecture import Architecture
from pydarknet.network.network import Network
from pydarknet.training.task import Measure, Task

FORK_SAVES_EVERY = 1000  # iterations
FEWEST_BETWEEN_SAVES = 100  # iterations. With shorter epochs, only each 10th or 100th is kept
DETAIL = 4  # a camera's photograph is kept at this many times the largest crop


class ClassifierTask(Task):
    metric = "top1"
    accuracy: Accuracy | None = None  # of the latest validation

    def __init__(self, architecture: Architecture, data: DataFile) -> None:
        super().__init__(architecture, data)
        net = architecture.settings
        self.labels = read_labels(architecture, data)
        self.names, self.train_list = self.labels.words, data.require("train")
        self.augmentation = ClassAugmentation.of(net, architecture.dialect, architecture.classes)
        self._is_fork = architecture.dialect.name == ALEXEYAB.name
        if not self._is_fork:
            self.final_suffix = ".weights"

    def training_set(self) -> Dataset:
        dataset = scan_classes(self.train_list, self.labels)
        require_every_class(dataset, self.labels)
        return dataset

    def sampler(self) -> Sampler:
        return partial(sample, self.augmentation)

    def largest_image(self) -> tuple[float, float]:
        return (DETAIL * self.augmentation.max_crop,) * 2

    def validation(self, network: Network, iou_thresh: float) -> tuple[Dataset, Measure]:
        dataset = scan_classes(self.data.require("valid"), self.labels)
        k = top_of(self.data, self.architecture.classes)

        def measure() -> tuple[float, float]:
            self.accuracy = evaluate(network, dataset, k)
            return self.accuracy.top1, self.accuracy.loss

        return dataset, measure

    def checkpoint_number(self, iteration: int, images: int) -> int | None:
        """The original counts epochs, and the fork iterations."""
        if self._is_fork:
            return None if iteration % FORK_SAVES_EVERY else iteration
        batch = self.architecture.settings.batch
        every = 10 ** max(math.ceil(math.log10(FEWEST_BETWEEN_SAVES * batch / images)), 0)
        before, now = (count * batch // (every * images) for count in (iteration - 1, iteration))
        return now * every if now > before else None
