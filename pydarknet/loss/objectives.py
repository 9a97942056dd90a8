"""The functions whose negative gradient by the logit is target − output. Only `explain` evaluates them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Objective(NamedTuple):
    formula: str
    of: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]  # logits, outputs and targets


def cross_entropy(scale: float = 1.0) -> Objective:
    """For an output of scale·σ − (scale − 1) / 2."""
    return Objective(
        "cross-entropy", lambda t, _, target: scale * np.logaddexp(0, t) - t * (target + (scale - 1) / 2)
    )


def squared_error(scale: float = 1.0) -> Objective:
    """For an output whose derivative by the logit is `scale`, or whose delta goes back through it."""
    return Objective("½ (target − output)²", lambda _, output, target: (target - output) ** 2 / 2 / scale)


SOFTMAX = Objective(
    "cross-entropy of the softmax",
    lambda t, _, target: target * (np.logaddexp.reduce(t, axis=1, keepdims=True) - t),
)
