"""`-map` and `-topk`: the metric and the loss on the validation images, every few epochs, as in the fork."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

from pydarknet.data.dataset import Dataset
from pydarknet.data.loader import retry_io
from pydarknet.errors import log
from pydarknet.network.network import Network
from pydarknet.training.task import Measure, Task

ROUND = 100  # iterations. The interval is a multiple of this, so that a backup holds each result


class Validation(NamedTuple):
    mean_ap: float  # a classifier's top-1 accuracy takes its place
    loss: float  # per image, like the training loss, but without augmentation
    is_best: bool  # these weights are saved as NAME_best.weights

    @property
    def top1(self) -> float:
        return self.mean_ap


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
    dataset: Dataset
    iou_thresh: float

    @classmethod
    def of(cls, network: Network, task: Task, training_images: int, how: Validating) -> Self:
        interval = math.ceil(how.epochs * training_images / network.settings.batch / ROUND) * ROUND
        dataset, evaluate = task.validation(network, how.iou_thresh)
        message = "Measuring %s on %d images every %d iterations after burn_in, and at the end"
        log.info(message, task.metric, len(dataset), interval)
        return cls(network, evaluate, interval, dataset, how.iou_thresh)

    def is_due(self, iteration: int) -> bool:
        settings = self.network.settings
        return iteration == settings.max_batches or (
            iteration % self.interval == 0 and iteration >= settings.burn_in
        )

    def measure(self, to_beat: float) -> Validation:
        """`to_beat` is NaN if there is no best result yet."""
        score, loss = retry_io(self.evaluate)
        return Validation(score, loss, not score < to_beat)
