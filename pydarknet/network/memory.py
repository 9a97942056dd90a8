"""Estimates of the memory that training takes beyond the parameters themselves. Nothing is allocated."""

import math

from pydarknet.layers.passes import PlanKey, Shape
from pydarknet.network.architecture import Architecture
from pydarknet.network.plan import LEAST_CAPACITY, Planner


def optimizer_bytes(architecture: Architecture) -> int:
    """Filters packed for both directions, the gradient, and the optimiser's arrays."""
    settings = architecture.settings
    return 4 * (4 + 2 * settings.adam + bool(settings.ema_alpha)) * architecture.parameter_count()


def subdivision_bytes(planner: Planner, size: Shape, subdivisions: int) -> int:
    """The tensors of one pass, if the batch has this many subdivisions."""
    images, first_trained = (
        planner.architecture.settings.batch // subdivisions,
        planner.architecture.first_trained(math.inf),
    )
    return planner.arena_bytes(PlanKey(images, size, True, True, 1, LEAST_CAPACITY, first_trained))
