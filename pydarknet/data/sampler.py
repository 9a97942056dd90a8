"""A detector's training samples: augmented as the original does it, as the fork does, or in windows."""

from functools import partial

from pydarknet.data import augment, crop, windows
from pydarknet.data.placement import Sampler


def box_sampler(how: augment.Augmentation) -> Sampler:
    if how.detection_size:
        return partial(windows.sample, how, how.detection_size)
    return partial(crop.sample if how.crops else augment.sample, how)
