"""A detector's training samples, augmented as the original or as the fork does it."""

from functools import partial

from pydarknet.data import augment, crop
from pydarknet.data.placement import Sampler


def box_sampler(how: augment.Augmentation) -> Sampler:
    return partial(crop.sample if how.crops else augment.sample, how)
