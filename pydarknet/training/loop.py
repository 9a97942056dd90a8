"""The training loop: C's `train_detector`."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, cast

from pydarknet.backends.reference import Ops
from pydarknet.data.loader import Loader
from pydarknet.data.placement import Augmenter
from pydarknet.interrupts import Interrupts
from pydarknet.training.batch_norm import BatchNormStatistics
from pydarknet.training.checkpoints import BEST
from pydarknet.training.records import Records
from pydarknet.training.run import Run
from pydarknet.training.step import Step, commit_step
from pydarknet.training.validation import Validation

BACKUP_EVERY = 100  # iterations
BACKUP_SECONDS = 600  # 100 iterations can take an hour on a CPU
# The most time for measuring batch norm's statistics, before a backup by the clock and after a signal.
CLOCK_SECONDS, SIGNAL_SECONDS = 15, 2


@dataclass(frozen=True)
class Report:
    """What the callback is told after each iteration."""

    step: Step
    average: float  # C's running average of the loss
    seconds: float  # the whole iteration
    waited: float  # the part of it spent waiting for images
    size: tuple[int, int]  # width, height
    validation: Validation | None  # if this iteration ended with one


def train(run: Run, callback: Callable[[Report], object] = lambda report: None) -> Path:
    """Train up to `max_batches`, and return the path of the final weights.

    The callback runs after the update and before that iteration's checkpoints, so what it adds to
    `run.history` is saved with them. A signal raises `Interrupted`. However the loop ends,
    `run.checkpoints.latest` is the checkpoint to resume from. Of several ranks, only the leader
    calls the callback and saves.
    """
    network, ranks, interrupts = run.network, run.ranks, Interrupts()
    subdivisions = ranks.subdivisions(network.settings)
    statistics = BatchNormStatistics(network, partial(open_loader, run, subdivisions))
    saver = _Saver(run, statistics, interrupts)
    with (
        interrupts,
        closing(run.checkpoints),
        Records(run) as records,
        open_loader(run, subdivisions) as loader,
    ):
        while network.iteration < network.settings.max_batches:
            started = time.perf_counter()
            # Accumulating commits nothing, so a signal need not wait for the end of a long iteration.
            with saver.on_failure(), interrupts.allowed():
                images, truths = next(loader)
                waited = time.perf_counter() - started
                stats = network.accumulate(images, truths, subdivisions)
                del images  # before the loader allocates another batch
            with saver.on_failure():
                stats = [heads for part in ranks.gather(stats) for heads in part]
            with ranks.updating():
                step = commit_step(network, stats)
            seconds = time.perf_counter() - started

            average = 0.9 * run.history.latest("average", step.loss) + 0.1 * step.loss
            run.history.begin(step.iteration)
            run.history.record(loss=step.loss, average=average, rate=step.rate)
            with saver.on_failure():
                try:
                    validation = _measure_if_due(run, statistics, interrupts)
                finally:
                    if ranks.leads:
                        records.add_latest()
                if ranks.leads:
                    callback(Report(step, average, seconds, waited, run.sizes(step.iteration), validation))
            if ranks.leads:
                saver.save_if_due(seconds)
    return run.checkpoints.path(run.task.final_suffix)


def _measure_if_due(run: Run, statistics: BatchNormStatistics, interrupts: Interrupts) -> Validation | None:
    """All ranks measure the statistics for a planned save. Every validation falls on such an iteration."""
    iteration, metric = run.network.iteration, run.task.metric
    if iteration % BACKUP_EVERY == 0 or iteration % backup_interval(run) == 0 or _milestones(run):
        with interrupts.allowed():
            statistics.measure(run.ranks)
    if run.validator is None or not run.validator.is_due(iteration):
        return None
    best = run.checkpoints.best_seen()
    to_beat = math.nan if best is None else run.history.at(best // run.network.settings.batch, metric)
    with interrupts.allowed():
        statistics.measure()
        validation = run.validator.measure(to_beat)
    run.history.record(**{metric: validation.mean_ap}, valid_loss=validation.loss)
    if validation.is_best:
        run.save(BEST)
    return validation


def _milestones(run: Run) -> list[str]:
    """The suffixes of the checkpoints that are kept for this iteration.

    The final weights go first: a backup that has reached max_batches cannot be resumed to get them.
    """
    iteration, every = run.network.iteration, run.task.data.save_weights
    if every:
        number = None if iteration % every else iteration
    else:
        number = run.task.checkpoint_number(iteration, len(run.dataset))
    is_last = iteration == run.network.settings.max_batches
    return [run.task.final_suffix] * is_last + [f"_{number}.weights"] * (number is not None)


def backup_interval(run: Run) -> int:
    return run.task.data.save_last or BACKUP_EVERY


def open_loader(run: Run, subdivisions: range, extra: range | None = None) -> Loader:
    """For the rest of the run; or for some `extra` iterations, without `random` sizes."""
    network, settings = run.network, run.network.settings
    iterations = range(network.iteration, settings.max_batches) if extra is None else extra
    each = settings.batch // settings.subdivisions
    return Loader(
        run.dataset,
        run.task.sampler(),
        batch=settings.batch,
        channels=settings.channels,
        seed=network.seed,
        size=run.sizes if extra is None else lambda _: settings.window or (settings.width, settings.height),
        start=iterations.start,
        stop=iterations.stop,
        positions=range(each * subdivisions.start, each * subdivisions.stop),
        augmenter=_augmenter(network.ops),
        cache=run.images,
    )


def _augmenter(ops: Ops) -> Augmenter:
    if ops.on_host:
        return Augmenter()
    from pydarknet.data.gpu_augmenter import GpuAugmenter  # which loads the GPU backend

    return GpuAugmenter(cast(Any, ops))


class _Saver:
    """Decides when to save. Before a save that was not planned, the leader measures the statistics alone."""

    def __init__(self, run: Run, statistics: BatchNormStatistics, interrupts: Interrupts) -> None:
        self.run, self.statistics, self.interrupts = run, statistics, interrupts
        self.saved_iteration = run.network.iteration
        self.saved_at = time.monotonic()

    def save_if_due(self, iteration_seconds: float) -> None:
        self.run.checkpoints.raise_if_failed()
        due = _milestones(self.run)
        overdue_next_time = time.monotonic() + iteration_seconds - self.saved_at >= BACKUP_SECONDS
        if self.run.network.iteration % backup_interval(self.run) == 0:
            self._back_up(*due)
        elif overdue_next_time:
            with self.on_failure(), self.interrupts.allowed():
                self.statistics.measure(seconds=CLOCK_SECONDS)
            self._back_up(*due)
        elif due:
            self.run.save(*due)

    @contextmanager
    def on_failure(self) -> Iterator[None]:
        """Keep the finished iterations when a signal, the loader or the callback ends the run."""
        try:
            yield
        except StopIteration:  # the callback wants these weights, and is in no hurry
            self._save_last(math.inf, load=True)
            raise
        except BaseException:
            self._save_last(SIGNAL_SECONDS, load=False)
            raise

    def _save_last(self, seconds: float, load: bool) -> None:
        network = self.run.network
        if not self.run.ranks.leads or network.iteration == self.saved_iteration:
            return
        try:
            self.statistics.measure(seconds=seconds, load=load)
        finally:  # if the device has failed, the weights are still worth resuming from
            if network.iteration == network.settings.max_batches:
                self.run.save(*_milestones(self.run))
            else:
                self._back_up(*_milestones(self.run))

    def _back_up(self, *first: str) -> None:
        self.run.save(*first, self.run.network.dialect.backup_suffix)
        self.saved_iteration, self.saved_at = self.run.network.iteration, time.monotonic()
