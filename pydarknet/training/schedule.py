"""The learning rate and the input size of each iteration. Iterations count from 1.

Both are pure functions of (seed, iteration), so a resumed run repeats an unbroken one.
"""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from pydarknet.architecture import Architecture
from pydarknet.errors import CfgError
from pydarknet.settings import Settings

log = logging.getLogger("pydarknet")

# The factor on `learning_rate` at iteration n, once burn-in is over.
POLICIES: dict[str, Callable[[Settings, int, int], float]] = {
    "constant": lambda net, n, seed: 1.0,
    "step": lambda net, n, seed: net.scale ** (n // net.step),
    "steps": lambda net, n, seed: math.prod(net.scales[: _steps_passed(net.steps, n)]),
    "exp": lambda net, n, seed: net.gamma**n,
    "poly": lambda net, n, seed: (1 - n / net.max_batches) ** net.power if n < net.max_batches else 0.0,
    "sigmoid": lambda net, n, seed: _logistic(-net.gamma * (n - net.step)),
    "random": lambda net, n, seed: _uniform("rate", seed, n) ** net.power,
}

RESIZE_EVERY = 10  # iterations, with random=1


def learning_rate(settings: Settings, iteration: int, seed: int = 0) -> float:
    """C's `get_current_rate`."""
    if iteration < settings.burn_in:
        return settings.learning_rate * (iteration / settings.burn_in) ** settings.power
    try:
        return settings.learning_rate * POLICIES[settings.policy](settings, iteration, seed)
    except OverflowError:
        message = f"the rate is infinite at iteration {iteration}; `gamma` and `scale` belong below 1"
        raise settings.section.error(message, "policy") from None


def _steps_passed(steps: tuple[int, ...], iteration: int) -> int:
    """C stops at the first step that is still ahead, even if the list is out of order."""
    return next((index for index, step in enumerate(steps) if step > iteration), len(steps))


def _logistic(x: float) -> float:
    return math.exp(min(x, 0)) / (1 + math.exp(-abs(x)))


def _uniform(purpose: str, seed: int, index: int) -> float:
    """A draw from [0, 1) that Python promises to keep the same in every version."""
    return Random(f"{purpose} {seed} {index}").random()


@dataclass(frozen=True)
class Sizes:
    """Called with an iteration, gives its (width, height)."""

    choices: tuple[tuple[int, int], ...]  # smallest first
    largest_after: int
    seed: int

    @property
    def largest(self) -> tuple[int, int]:
        return self.choices[-1]

    def __call__(self, iteration: int) -> tuple[int, int]:
        block = (iteration - 1) // RESIZE_EVERY
        if block * RESIZE_EVERY > self.largest_after:
            return self.largest
        return self.choices[int(_uniform("size", self.seed, block) * len(self.choices))]


def training_sizes(architecture: Architecture, seed: int) -> Sizes:
    """The cfg's size; or with `random=1` in the last head, as in C, squares that ignore the cfg's size."""
    settings, dialect = architecture.settings, architecture.dialect
    if not architecture.heads[-1].random:
        return Sizes(((settings.width, settings.height),), settings.max_batches, seed)

    sides = [side for side in dialect.random_sides if _accepts(architecture, side)]
    if not sides:
        raise CfgError(
            f"{architecture.path}: random=1 trains on squares of {dialect.random_sides[0]} to "
            f"{dialect.random_sides[-1]} pixels, and each of them breaks a route; set random=0"
        )
    log.info(
        "random=1: training on squares of %s pixels; detection uses the cfg's %d x %d",
        ", ".join(map(str, sides)),
        settings.width,
        settings.height,
    )
    return Sizes(tuple((side, side) for side in sides), settings.max_batches - dialect.largest_for, seed)


def _accepts(architecture: Architecture, side: int) -> bool:
    try:
        architecture.shapes(side, side)
    except CfgError:
        return False
    return True
