"""Top-1 and top-k accuracy, as C's `validate_classifier_single`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pydarknet.classification.classify import head_of, ranked, validation_fit
from pydarknet.data.dataset import Dataset
from pydarknet.errors import DataError
from pydarknet.network.network import Network
from pydarknet.resources import ThreadPool

PIXELS_AT_ONCE, MOST_AT_ONCE = 4 * 256 * 256, 64  # in one pass: small images need many to fill the cores


@dataclass
class Accuracy:
    """Sums over the images so far."""

    k: int
    count: int = 0
    top1_hits: int = 0
    topk_hits: int = 0
    cost: float = 0.0

    @property
    def top1(self) -> float:
        return self.top1_hits / self.count

    @property
    def topk(self) -> float:
        return self.topk_hits / self.count

    @property
    def loss(self) -> float:
        return self.cost / self.count


Callback = Callable[[Path, int, np.ndarray, Accuracy], object]  # an image, its class, its probabilities


def evaluate(network: Network, dataset: Dataset, k: int, callback: Callback | None = None) -> Accuracy:
    """Unreadable images are left out."""
    head, accuracy = head_of(network), Accuracy(k)
    for indices, inputs in _batches(network, dataset):
        losses = network.loss(inputs, [dataset.truths(index) for index in indices], training=False)
        accuracy.cost += sum(loss.cost for loss in losses) / len(losses)
        scores = head.probabilities(losses[-1].output)
        for index, row, best in zip(indices, scores, ranked(scores)[:, :k].tolist(), strict=True):
            truth = int(dataset.boxes[index, 0])
            accuracy.count += 1
            accuracy.top1_hits += truth == best[0]
            accuracy.topk_hits += truth in best
            if callback:
                callback(dataset.paths[index], truth, row, accuracy)
    if not accuracy.count:
        raise DataError(f"none of the {len(dataset):,} images in {dataset.list_path} can be read")
    return accuracy


def _batches(network: Network, dataset: Dataset) -> Iterator[tuple[list[int], np.ndarray]]:
    """Indices and inputs. Two threads read the next batches while one is in use."""
    net, fit = network.settings, validation_fit(network.dialect)
    at_once = min(max(PIXELS_AT_ONCE // (net.width * net.height), 1), MOST_AT_ONCE)

    def load(first: int) -> tuple[list[int], np.ndarray]:
        indices: list[int] = []
        inputs = np.empty((at_once, net.channels, net.height, net.width), np.float32)
        for index in range(first, min(first + at_once, len(dataset))):
            if (image := dataset.image(index, net.channels)) is not None:
                fit(image, inputs[len(indices)])
                indices.append(index)
        return indices, inputs[: len(indices)]

    with ThreadPool(2, "pydarknet-reader") as pool:
        starts = range(0, len(dataset), at_once)
        waiting = [pool.submit(load, first) for first in starts[:2]]
        for later in range(2, len(starts) + 2):
            indices, inputs = waiting.pop(0).result()
            waiting += [pool.submit(load, first) for first in starts[later : later + 1]]
            if indices:
                yield indices, inputs
