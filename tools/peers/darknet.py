"""Debian's C darknet, in a child process. Its build uses one thread."""

import atexit
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from pydarknet.network.parameters import Parameters
from pydarknet.study.crosscheck.child import Darknet


def worker(
    cfg: Path, parameters: Parameters, batch: tuple[np.ndarray, Sequence[np.ndarray]], training: bool
) -> Callable[[], object]:
    """`pydarknet crosscheck` is what shows that its numbers agree with ours."""
    darknet, weights = Darknet(), cfg.with_suffix(".weights")
    atexit.register(darknet.close)
    parameters.save(weights)
    darknet.c.load(cfg, weights, training)
    images, truths = batch
    if not training:
        return lambda: darknet.c.predict(images)
    darknet.c.start_training(0)
    each = len(images) // parameters.architecture.settings.subdivisions

    def step() -> None:
        for first in range(0, len(images), each):
            darknet.c.forward(images[first : first + each], truths[first : first + each])
            darknet.c.backward_as_shipped()
        darknet.c.update()

    return step
