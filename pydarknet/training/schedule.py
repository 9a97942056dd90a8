"""The learning rate and the input size of each iteration. Iterations count from 1.

Both are pure functions of (seed, iteration), so a resumed run repeats an unbroken one.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from pydarknet.errors import CfgError, log
from pydarknet.network.architecture import Architecture
from pydarknet.network.settings import Settings

# The factor on `learning_rate` at iteration n, once burn-in is over.
POLICIES: dict[str, Callable[[Settings, int, int], float]] = {
    "constant": lambda net, n, seed: 1.0,
    "step": lambda net, n, seed: net.scale ** (n // net.step),
    "steps": lambda net, n, seed: math.prod(net.scales[: _steps_passed(net.steps, n)]),
    "exp": lambda net, n, seed: net.gamma**n,
    "poly": lambda net, n, seed: (1 - n / net.max_batches) ** net.power if n < net.max_batches else 0.0,
    "sigmoid": lambda net, n, seed: _logistic(-net.gamma * (n - net.step)),
    "random": lambda net, n, seed: _uniform("rate", seed, n) ** net.power,
    "sgdr": lambda net, n, seed: _warm_restarts(net, n) / net.learning_rate if net.learning_rate else 0.0,
}

RESIZE_EVERY = 10  # iterations, with random=1
ZOOM = 1.4  # what random=1 means to the fork. Any other value is the zoom itself
ZOOM_STEPS = 500  # so many evenly spread zooms, each way, stand for the fork's uniform draw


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


def _warm_restarts(net: Settings, iteration: int) -> float:
    """Half a cosine from `learning_rate` down to `learning_rate_min`, in ever longer cycles."""
    length = net.sgdr_cycle
    while iteration > length:
        iteration, length = iteration - length, length * net.sgdr_mult
    share = (1 + math.cos(math.pi * iteration / length)) / 2
    return net.learning_rate_min + share * (net.learning_rate - net.learning_rate_min)


def _logistic(x: float) -> float:
    return math.exp(min(x, 0)) / (1 + math.exp(-abs(x)))


def _uniform(purpose: str, seed: int, index: int) -> float:
    """A draw from [0, 1) that Python promises to keep the same in every version."""
    return Random(f"{purpose} {seed} {index}").random()


@dataclass(frozen=True)
class Sizes:
    """Called with an iteration, gives its (width, height)."""

    choices: tuple[tuple[int, int], ...]  # smallest first, and equally likely
    largest_after: int
    seed: int
    largest_first: bool = False

    @property
    def largest(self) -> tuple[int, int]:
        return self.choices[-1]

    def __call__(self, iteration: int) -> tuple[int, int]:
        block = (iteration - 1) // RESIZE_EVERY
        if block * RESIZE_EVERY > self.largest_after or (block == 0 and self.largest_first):
            return self.largest
        return self.choices[int(_uniform("size", self.seed, block) * len(self.choices))]


def training_sizes(architecture: Architecture, seed: int) -> Sizes:
    """The cfg's window or size, unless the last head has `random`.

    The original then takes squares that ignore the cfg's size. The fork zooms the cfg's size.
    """
    settings, dialect, random = architecture.settings, architecture.dialect, architecture.heads[-1].random
    if settings.window:
        if random:
            raise settings.section.error("window fixes the size that is trained on; set random=0", "window")
        try:
            architecture.shapes(*settings.window)
        except CfgError as error:
            raise settings.section.error(f"the net cannot take this window: {error}", "window") from None
    if not random:
        return Sizes((settings.window or (settings.width, settings.height),), settings.max_batches, seed)

    zooms = dialect.random_sides is None
    wanted = _zoomed(settings, random) if zooms else [(side, side) for side in dialect.random_sides or ()]
    working = sorted(size for size in set(wanted) if _accepts(architecture, size))
    if not working:
        raise CfgError(
            f"{architecture.path}: random={random:g} trains on sizes from {_named(wanted[0])} to "
            f"{_named(wanted[-1])}, and each of them breaks a route; set random=0"
        )
    log.info(
        "random=%g: training on %d sizes from %s to %s; detection uses the cfg's %s",
        random,
        len(working),
        *map(_named, (working[0], working[-1], (settings.width, settings.height))),
    )
    choices = tuple(size for size in wanted if size in working)
    return Sizes(choices, settings.max_batches - dialect.largest_for, seed, largest_first=zooms)


def _zoomed(settings: Settings, random: float) -> list[tuple[int, int]]:
    """The fork rounds each side and then adds a step, but never lets a zoom out enlarge the input."""
    most = ZOOM if random == 1 else max(random, 1 / random)
    step, own = settings.resize_step, (settings.width, settings.height)
    factors = [1 + (most - 1) * i / ZOOM_STEPS for i in range(1, ZOOM_STEPS + 1)]
    sizes = []
    for zoom in [*factors, *(1 / factor for factor in factors)]:
        w, h = (math.floor(zoom * side / step + 1.5) * step for side in own)
        sizes.append(own if zoom < 1 and (w > own[0] or h > own[1]) else (w, h))
    return sorted(sizes)


def _named(size: tuple[int, int]) -> str:
    return f"{size[0]} x {size[1]}"


def _accepts(architecture: Architecture, size: tuple[int, int]) -> bool:
    try:
        architecture.shapes(*size)
    except CfgError:
        return False
    return True
