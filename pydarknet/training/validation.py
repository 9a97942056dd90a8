"""`-map`: mAP and loss on the validation images, every few epochs, as the AlexeyAB fork does."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

from pydarknet.errors import log
from pydarknet.network.network import Network
from pydarknet.training.task import Measure, Task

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
    evaluate: Measure
    interval: int

    @classmethod
    def of(cls, network: Network, task: Task, training_images: int, how: Validating) -> Self:
        interval = math.ceil(how.epochs * training_images / network.settings.batch / ROUND) * ROUND
        dataset, evaluate = task.validation(network, how.iou_thresh)
        message = "Measuring %s on %d images every %d iterations after burn_in, and at the end"
        log.info(message, task.metric, len(dataset), interval)
        return cls(network, evaluate, interval)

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
        score, loss = self.evaluate()
        return Validation(score, loss, score >= best_so_far)
