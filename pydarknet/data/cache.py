"""Decoded training images, kept in memory for as long as there is room."""

import cv2
import numpy as np

from pydarknet.data.dataset import Dataset
from pydarknet.resources import free_memory

MEMORY_SHARE = 1 / 4  # of what is free when training starts


def cached_share(nbytes: float) -> float:
    """The part of a set of this decoded size that would stay in memory."""
    return min(MEMORY_SHARE * free_memory() / max(nbytes, 1), 1)


class ImageCache:
    """`image(i)` is `dataset.image(i)`. Whether an image was kept never changes its pixels.

    An image is first shrunk as far as it still covers `least_size`, a width and a height, if that is given.
    """

    def __init__(
        self, dataset: Dataset, channels: int, least_size: tuple[float, float] | None = None, share: float = 1
    ) -> None:
        self.dataset, self.channels, self.least_size = dataset, channels, least_size
        self.nbytes = self.reads = 0
        self._room = share * MEMORY_SHARE * free_memory()
        self._images: dict[int, np.ndarray] = {}

    def image(self, index: int) -> np.ndarray | None:
        self.reads += 1
        image = self._images.get(index)
        if image is None and (image := self.dataset.image(index, self.channels)) is not None:
            image = self._shrunk(image)
            if self.nbytes + image.nbytes <= self._room:
                self._images[index] = image
                self.nbytes += image.nbytes
        return image

    def _shrunk(self, image: np.ndarray) -> np.ndarray:
        """Without antialiasing, since detection's resize has none."""
        h, w, channels = image.shape
        scale = max(self.least_size[0] / w, self.least_size[1] / h) if self.least_size else 1
        if scale > 0.75:
            return image
        size = max(round(w * scale), 1), max(round(h * scale), 1)
        return cv2.resize(image, size, interpolation=cv2.INTER_LINEAR).reshape(size[1], size[0], channels)
