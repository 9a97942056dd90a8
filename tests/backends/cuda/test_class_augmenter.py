"""A GPU renders turned, blended and blurred samples as the host does."""

from functools import partial
from itertools import cycle

import numpy as np
import pytest

from pydarknet.classification.augment import ClassAugmentation, sample
from pydarknet.data.augment import Augmentation
from pydarknet.data.gpu_augmenter import GpuAugmenter
from pydarknet.data.placement import Augmenter

COLOURS = Augmentation(0, hue=0.1, saturation=1.5, exposure=1.5, max_boxes=None)
HOW = ClassAugmentation(COLOURS, 9, 20, angle=40, aspect=0.75, mixes=("mixup", "cutmix", "mosaic"), blur=3)


@pytest.mark.parametrize("channels", [1, 3])
def test_samples_equal_those_of_the_host(cuda, channels):
    random = np.random.default_rng(0)
    images = [random.integers(256, size=(*size, channels), dtype=np.uint8) for size in ((9, 14), (30, 21))]
    batches = []
    for augmenter in GpuAugmenter(cuda), Augmenter():
        batches.append(augmenter.new_batch((24, channels, 10, 12)))
        for seed, out in enumerate(batches[-1]):
            pick = cycle([(image, np.float32([[0, 1]])) for image in images]).__next__
            sample(HOW, np.random.default_rng(seed), pick, (12, 10), partial(augmenter.render, out))
        augmenter.finish()
    np.testing.assert_allclose(cuda.to_host(batches[0]), batches[1], rtol=0, atol=2e-6)
