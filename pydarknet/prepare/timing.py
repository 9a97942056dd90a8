"""How long a training job will take on this machine, from some real steps on a few of its images."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from logging import WARNING
from pathlib import Path
from typing import Any

import numpy as np

from pydarknet.data.cache import cached_share
from pydarknet.data.dataset import Dataset
from pydarknet.errors import log
from pydarknet.formats.data import read_data
from pydarknet.prepare.job import lines
from pydarknet.resources import usable_cores
from pydarknet.training.batch_norm import BatchNormStatistics
from pydarknet.training.loop import BACKUP_EVERY, open_loader
from pydarknet.training.run import Run, open_run
from pydarknet.training.step import commit_step
from pydarknet.training.validation import Validating

SECONDS = 4.0  # of steps that are timed
IMAGES = 16
START_SECONDS = 2.0  # imports, loading compiled code, and the last chart
VALIDATIONS = 5  # at most, in a run
VALIDATION_SHARE = 0.06  # of a run's time, at most


@dataclass(frozen=True)
class Costs:
    """In seconds."""

    start: float  # with decoding the images that stay in memory
    iteration: float  # with its share of the checkpoints
    validation: float

    def validations(self, iterations: int) -> int:
        affordable = VALIDATION_SHARE * iterations * self.iteration / max(self.validation, 1e-9)
        return int(min(max(affordable, 1), VALIDATIONS))

    def seconds(self, iterations: int) -> float:
        return self.start + iterations * self.iteration + self.validations(iterations) * self.validation

    def iterations_in(self, seconds: float) -> int:
        """To two digits."""
        iterations = (seconds - self.start) / self.iteration
        iterations -= self.validations(int(iterations)) * self.validation / self.iteration
        return int(float(f"{max(iterations, 1):.2g}"))


def measure_costs(cfg: Path, dataset: Dataset, validation_images: int, **options: Any) -> Costs:
    """The trial's files go in the cfg's folder. `options` are those of `open_run`."""
    readable = [path for path in dataset.paths if path not in dataset.unreadable]
    some = readable[:: math.ceil(len(readable) / IMAGES)]
    data = _write_trial(cfg.parent, some)
    with _quiet(), open_run(read_data(data), cfg, seed=0, validating=Validating(), **options) as run:
        decode = _timed(lambda: list(map(run.images.image, range(len(some))))) / len(some)
        step, picks = _time_steps(run)
        statistics = BatchNormStatistics(run.network, lambda extra: open_loader(run, _all(run), extra))
        statistics.measure(seconds=0)  # compiles
        run.network.seen += run.network.settings.batch
        backup = _timed(statistics.measure) if step < 1 else 3 * step
        backup += _timed(lambda: run.save(".backup"))
        run.checkpoints.wait()
        assert run.validator is not None
        run.validator.evaluate()  # compiles
        each_validated = _timed(run.validator.evaluate) / len(run.validator.dataset)
        kept = cached_share(run.images.nbytes * len(dataset) / len(some))
    decode /= options.get("threads") or usable_cores()
    return Costs(
        START_SECONDS + kept * len(dataset) * decode,
        step + backup / BACKUP_EVERY + (1 - kept) * picks * decode,
        each_validated * validation_images,
    )


def _write_trial(folder: Path, images: Sequence[Path]) -> Path:
    for name, paths in ("train", images), ("valid", images[: IMAGES // 2]):
        (folder / f"{name}.txt").write_bytes(
            lines(str(path.absolute()) for path in paths).encode(errors="surrogateescape")
        )
    options = (
        f'{key}="{folder / name}"'
        for key, name in (("train", "train.txt"), ("valid", "valid.txt"), ("backup", "backup"))
    )
    (folder / "trial.data").write_bytes(lines(options).encode(errors="surrogateescape"))
    return folder / "trial.data"


def _time_steps(run: Run) -> tuple[float, float]:
    """The seconds of one iteration, and the images that it reads. The first compiles, and is left out."""
    clock: list[float] = []
    before = run.images.reads
    with open_loader(run, _all(run)) as loader:
        for images, truths in loader:
            commit_step(run.network, run.network.accumulate(images, truths))
            clock.append(time.perf_counter())
            if len(clock) > 1 and clock[-1] - clock[0] >= SECONDS:
                break
    return float(np.diff(clock).mean()), (run.images.reads - before) / (len(clock) + 1)


def _all(run: Run) -> range:
    return range(run.network.settings.subdivisions)


def _timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


@contextmanager
def _quiet() -> Iterator[None]:
    """The trial's log would tell of a run that is not the user's."""
    level = log.level
    log.setLevel(WARNING + 1)
    try:
        yield
    finally:
        log.setLevel(level)
