"""`-map`: mAP and loss on the validation images, every few epochs, as the AlexeyAB fork does."""

import logging
import math
from dataclasses import dataclass
from typing import NamedTuple, Self

from pydarknet.data.dataset import Dataset
from pydarknet.detection.evaluate import evaluate, scan_validation
from pydarknet.formats.data import DataFile
from pydarknet.network.network import Network

log = logging.getLogger("pydarknet")

ROUND = 100  # iterations. The interval is a multiple of this, so that a backup holds each result


class Validation(NamedTuple):
    mean_ap: float
    loss: float  # per image, like the training loss, but without augmentation and with rolling statistics
    is_best: bool  # no earlier mAP of this run is higher


@dataclass(frozen=True)
class Validating:
    """How a run is to be validated."""

    epochs: int = 4  # between two measurements
    iou_thresh: float = 0.5


@dataclass(frozen=True)
class Validator:
    network: Network
    dataset: Dataset
    difficult: Dataset | None
    interval: int
    iou_thresh: float

    @classmethod
    def of(cls, network: Network, data: DataFile, training_images: int, how: Validating) -> Self:
        iterations = how.epochs * training_images / network.settings.batch
        interval = math.ceil(iterations / ROUND) * ROUND
        dataset, difficult = scan_validation(data, network.architecture.classes)
        log.info(
            "Measuring mAP on %d images every %d iterations after burn_in, and at the end",
            len(dataset),
            interval,
        )
        return cls(network, dataset, difficult, interval, how.iou_thresh)

    def is_due(self, iteration: int) -> bool:
        settings = self.network.settings
        return iteration == settings.max_batches or (
            iteration % self.interval == 0 and iteration >= settings.burn_in
        )

    def is_early(self) -> bool:
        """Whether the rolling statistics, which start at 0, are still more than 1% short."""
        network = self.network
        kept = 1 - network.dialect.batch_norm.rolling_rate
        return kept ** (network.iteration * network.settings.subdivisions) > 0.01

    def measure(self, best_so_far: float) -> Validation:
        evaluation = evaluate(
            self.network,
            self.dataset,
            letterbox=self.network.dialect.letterbox,
            iou_thresh=self.iou_thresh,
            difficult=self.difficult,
            with_loss=True,
        )
        mean_ap = evaluation.mean_average_precision()
        return Validation(mean_ap, evaluation.loss, mean_ap >= best_so_far)
