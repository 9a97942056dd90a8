"""Training batches, each prepared by threads while the one before it is in use."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Self, TypeVar

import numpy as np

from pydarknet.backends.reference import Array
from pydarknet.data.cache import ImageCache
from pydarknet.data.dataset import Dataset
from pydarknet.data.images import is_io_error, require_channels
from pydarknet.data.placement import Augmenter, Sampler
from pydarknet.errors import DataError, log
from pydarknet.resources import ThreadPool, usable_cores

MAX_THREADS = 16
TASK_PIXELS = 1 << 16  # smaller samples share a task, which costs as much to start as one of them
SMALL_BATCH = 1 << 18  # pixels. Making one is mostly Python, so threads that share it wait for the GIL
SLOW_SAMPLE = 0.0005  # seconds. One that takes longer is mostly decoding, which threads can share
STREAM = 0x10AD  # keeps these random numbers apart from others that come from the same seed
OUTAGE_SECONDS = 60  # for so long, a file that cannot be opened is tried again
FIRST_PAUSE, LONGEST_PAUSE = 0.05, 2.0  # seconds between two tries

Batch = tuple[Array, list[np.ndarray]]
T = TypeVar("T")


def retry_io(read: Callable[[], T], cancelled: threading.Event | None = None) -> T:
    """Call `read` until its images can be opened: a network drive may be away for a while."""
    deadline, pause = time.monotonic() + OUTAGE_SECONDS, FIRST_PAUSE
    cancelled = cancelled or threading.Event()
    while True:
        try:
            return read()
        except DataError as error:
            if not is_io_error(error):
                raise
            if time.monotonic() >= deadline:
                error.add_note(
                    f"It was readable when the run began, and was tried for {OUTAGE_SECONDS} seconds."
                )
                raise
            if pause < LONGEST_PAUSE <= 2 * pause:
                log.warning("%s; trying again", error)
            if cancelled.wait(pause):
                raise
            pause = min(2 * pause, LONGEST_PAUSE)


class Loader:
    """Iterates over (images, truths) for iterations `start` + 1 to `stop`. Use it in a `with` block.

    images     (batch, C, H, W) float32, where (W, H) = size(iteration). The caller may keep it
    truths     for each image, what `sampler` returned
    positions  the part of each batch to produce; by default all of it
    augmenter  resizes the decoded images and jitters their colours. A GPU's leaves `images` on that GPU
    cache      of the decoded images, if several loaders share one

    Images are drawn with replacement, as in C. A sample depends only on the seed, the iteration
    and its position in the batch. What a thread raises is raised again by `next`.
    """

    def __init__(
        self,
        dataset: Dataset,
        sampler: Sampler,
        *,
        batch: int,
        channels: int,
        seed: int,
        size: Callable[[int], tuple[int, int]],
        start: int,
        stop: int,
        positions: range | None = None,
        augmenter: Augmenter | None = None,
        cache: ImageCache | None = None,
    ) -> None:
        require_channels(channels)
        self.dataset = dataset
        self.sampler = sampler
        self.channels = channels
        self.seed = seed
        self.size = size
        self.augmenter = augmenter or Augmenter()
        self.positions = range(batch) if positions is None else positions

        self._cache = cache or ImageCache(dataset, channels)
        self._threads = min(usable_cores(), MAX_THREADS)
        self._pool = ThreadPool(self._threads, "loader")
        self._closed = threading.Event()
        self._iterations = iter(range(start + 1, stop + 1))
        self._pending = self._begin_batch(hurry=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._closed.set()
        self._pool.shutdown(cancel_futures=True)
        self.augmenter.finish()  # before the memory of an unused batch goes to other work
        self._pending = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        if self._pending is None:
            raise StopIteration
        images, tasks = self._pending
        asked = time.perf_counter()
        truths = [truth for task in tasks for truth in task.result()]
        waited = time.perf_counter() - asked
        self.augmenter.finish()
        self._pending = self._begin_batch(hurry=waited > SLOW_SAMPLE * len(truths))
        return images, truths

    def _begin_batch(self, hurry: bool) -> tuple[Array, list[Future[list[np.ndarray]]]] | None:
        """One thread makes a small batch, unless the network had to wait long for the last."""
        iteration = next(self._iterations, None)
        if iteration is None:
            return None
        width, height = self.size(iteration)
        images = self.augmenter.new_batch((len(self.positions), self.channels, height, width))
        each = max(min(TASK_PIXELS // (width * height), len(images) // self._threads), 1)
        if not hurry and len(images) * width * height <= SMALL_BATCH:
            each = len(images)
        parts = (slice(first, first + each) for first in range(0, len(images), each))
        return images, [
            self._pool.submit(self._samples, iteration, self.positions[part], images[part]) for part in parts
        ]

    def _samples(self, iteration: int, positions: range, images: Array) -> list[np.ndarray]:
        places = zip(positions, images, strict=True)
        return [self._sample(iteration, *place) for place in places if not self._closed.is_set()]

    def _sample(self, iteration: int, position: int, out: Array) -> np.ndarray:
        """Render one image, and return its truths."""
        rng = np.random.default_rng((STREAM, self.seed, iteration, position))
        pick, render = partial(self._pick, rng), partial(self.augmenter.render, out)
        return self.sampler(rng, pick, (out.shape[2], out.shape[1]), render)

    def _pick(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A random image and its truths. A damaged one costs one draw, whether it was known or not."""
        while not self.dataset.unreadable or len(self.dataset.unreadable) < self.dataset.distinct:
            index = int(rng.integers(len(self.dataset)))
            image = retry_io(partial(self._cache.image, index), self._closed)
            if image is not None:
                return image, self.dataset.truths(index)
        raise DataError(f"none of the {len(self.dataset):,} images in {self.dataset.list_path} can be read")
