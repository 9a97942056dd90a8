"""Batch norm's statistics, measured on the weights that are about to be saved or validated.

C saves a rolling average. That starts at 0 and lags the weights, so good weights may detect nothing.
Training itself uses each subdivision's own statistics, so replacing the average changes nothing
that is learned.
"""

import math
import time
from collections.abc import Callable, Generator
from contextlib import closing
from itertools import chain

import numpy as np

from pydarknet.data.loader import Loader
from pydarknet.network.network import Network
from pydarknet.training.ranks import ALONE, Ranks

BATCHES = 8  # forward only, so together they cost about 3 iterations
KEPT_IMAGES = 64  # stay in memory, for a save that cannot wait for the disk
FIRST = 2**31  # the loader's iteration for the first batch; training never gets that far


class BatchNormStatistics:
    """Measures on augmented training images at detection's scale: of the cfg's size, or its windows.

    They are the same images each time, so the result depends only on the weights and the seed.
    `open_loader` takes a range of iterations, and gives this rank's part of those batches.
    """

    def __init__(self, network: Network, open_loader: Callable[[range], Loader]) -> None:
        self.network, self._open_loader = network, open_loader
        settings = network.settings
        self._each = settings.batch // settings.subdivisions
        self._measured_at: int | None = None
        self._needed = any(
            "rolling_mean" in layer.parameter_shapes() and not layer.frozen
            for layer in network.architecture.layers
        )
        self._kept_batches = min(math.ceil(KEPT_IMAGES / settings.batch), BATCHES)
        self._kept = list(self._load(0, self._kept_batches)) if self._needed else []

    def measure(self, ranks: Ranks = ALONE, *, seconds: float = math.inf, load: bool = True) -> None:
        """Give the network the statistics of its present weights, unless it has them.

        All the `ranks` call this together. No subdivision but the first starts after `seconds`.
        Without `load`, no file is read.
        """
        network, deadline = self.network, time.monotonic() + seconds
        if not self._needed or self._measured_at == network.iteration:
            return
        found = []
        with closing(self._load(self._kept_batches, BATCHES)) as more:
            for pixels in chain(self._kept, more if load else ()):
                found.append(network.batch_statistics(pixels / np.float32(255)))
                if time.monotonic() > deadline:
                    break
        network.set_statistics(list(chain.from_iterable(ranks.gather(found))))
        self._measured_at = network.iteration

    def _load(self, start: int, stop: int) -> Generator[np.ndarray, None, None]:
        """The subdivisions of these batches, as bytes."""
        with self._open_loader(range(FIRST + start, FIRST + stop)) as loader:
            for images, _ in loader:
                for first in range(0, len(images), self._each):
                    pixels = (images[first : first + self._each] * 255).round().clip(0, 255)
                    yield self.network.ops.to_host(pixels.astype(np.uint8))
