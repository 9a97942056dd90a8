"""Σ delta², split by the kind of entry, as the fork's log shows it. Training does not depend on it."""

from dataclasses import dataclass

from pydarknet.jit import Floats, prange, scalar
from pydarknet.loss.stats import Stats


@dataclass(frozen=True)
class SplitStats(Stats):
    images: int
    box_squares: float  # of a slot's first four entries
    uncertainty_squares: float  # of the next four, in a Gaussian head
    class_squares: float  # of objectness and the classes


@scalar
def sum_plane(plane: int, size: int, delta: Floats, squares: Floats) -> None:
    total = 0.0
    for index in prange(plane * size, (plane + 1) * size):
        total += float(delta[index]) ** 2
    squares[plane] = total
