"""Choose among cuDNN's engines for a convolution by timing them, and keep the choice on disk."""

from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any, NamedTuple

from pydarknet.backends.cuda import cache
from pydarknet.errors import log

CANDIDATES = 8  # engines that are timed for each shape, in the order of cuDNN's heuristics


class Engine(NamedTuple):
    graph: Any
    plan: int
    name: str  # cuDNN's, which gives the engine and its settings
    workspace: int  # bytes


class Tuner:
    def __init__(self, setup: object) -> None:
        """`setup` is all that a choice depends on besides the convolution: GPU, libraries and precision."""
        self._setup, self._announced = setup, False

    def choose(self, key: object, engines: Iterable[Engine], time: Callable[[Engine], float]) -> Engine:
        """A remembered engine is taken only if cuDNN still offers it."""
        engines, passed = iter(engines), []
        if name := cache.recall("engines", (self._setup, key)):
            for engine in engines:
                if engine.name == name:
                    return engine
                passed.append(engine)
        if not self._announced:
            log.info("Timing cuDNN's engines for each new size of input; later runs reuse the result.")
            self._announced = True
        engine = fastest(chain(passed, engines), time)
        cache.remember("engines", (self._setup, key), engine.name)
        return engine


def fastest(candidates: Iterable[Engine], time: Callable[[Engine], float]) -> Engine:
    """An engine may fail to run, to be captured or to find room. If all fail, the first error is raised."""
    times, failures = {}, []
    for engine in candidates:
        try:
            times[engine] = time(engine)
        except (RuntimeError, MemoryError) as error:
            failures.append(str(error))  # the error itself would keep the workspace alive
        if len(times) == CANDIDATES:
            break
    if not times:
        raise RuntimeError(failures[0] if failures else "it has no engine for them")
    return min(times, key=times.__getitem__)
