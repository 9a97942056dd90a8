"""The end of an iteration: from its accumulated gradients to an update."""

import math
import operator
from dataclasses import dataclass
from functools import reduce
from typing import Any

from pydarknet.errors import TrainingError
from pydarknet.layers.head import HeadStats
from pydarknet.network.network import Network
from pydarknet.training.schedule import learning_rate


class Diverged(TrainingError):
    """The loss or the weights are no longer finite."""

    def __init__(self, what: str, iteration: int) -> None:
        super().__init__(
            f"{what} not finite at iteration {iteration}; lower learning_rate, or raise burn_in, in the cfg"
        )


@dataclass(frozen=True)
class Step:
    """What one iteration did."""

    iteration: int  # counted from 1
    loss: float  # what C prints: Σδ² per image, averaged over the heads
    rate: float
    stats: list[list[HeadStats]]  # [subdivision][head]

    @property
    def heads(self) -> list[Any]:
        """Each head's statistics over the whole batch."""
        return [reduce(operator.add, head) for head in zip(*self.stats, strict=True)]


def commit_step(network: Network, stats: list[list[HeadStats]]) -> Step:
    """Apply what `network.accumulate` gathered, unless its loss is not finite.

    C advances `seen` before it looks up the rate, so the first update has the rate of iteration 1.
    """
    iteration = network.iteration + 1
    cost = sum(float(head.cost) for subdivision in stats for head in subdivision)
    loss = cost / len(network.heads) / network.settings.batch
    if not math.isfinite(loss):
        raise Diverged("the loss is", iteration)
    rate = learning_rate(network.settings, iteration, network.seed)
    network.update(rate)
    return Step(iteration, loss, rate, stats)
