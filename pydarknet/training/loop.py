"""The training loop: C's `train_detector`."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from pydarknet.backends.reference import Ops
from pydarknet.data.loader import Loader
from pydarknet.data.placement import Augmenter
from pydarknet.dialect import Dialect
from pydarknet.errors import log
from pydarknet.interrupts import Interrupts
from pydarknet.training.checkpoints import BEST, FINAL
from pydarknet.training.records import Records
from pydarknet.training.run import Run
from pydarknet.training.step import Step, commit_step
from pydarknet.training.validation import Validation

BACKUP_EVERY = 100  # iterations
BACKUP_SECONDS = 600  # 100 iterations can take an hour on a CPU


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
    saver, subdivisions = _Saver(run), ranks.subdivisions(network.settings)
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
            if ranks.leads:
                with saver.on_failure():
                    validation = _validate_if_due(run, interrupts)
                    records.add_latest()
                    callback(Report(step, average, seconds, waited, run.sizes(step.iteration), validation))
                saver.save_if_due(seconds)
    return run.checkpoints.path(FINAL)


def _validate_if_due(run: Run, interrupts: Interrupts) -> Validation | None:
    """A run that resumes from before its best weights has had them moved aside, and saves new ones."""
    if run.validator is None or not run.validator.is_due(run.network.iteration):
        return None
    with interrupts.allowed():
        validation = run.validator.measure(run.history.highest(run.task.metric))
    run.history.record(**{run.task.metric: validation.mean_ap}, valid_loss=validation.loss)
    if run.validator.is_early() and validation.loss > 10 * run.history.latest("average", 0):
        log.info("These figures say little yet: as in C, batch norm's rolling statistics are still settling")
    run.checkpoints.wait()  # for the first save, which moves an earlier run's best weights aside
    if validation.is_best or not run.checkpoints.path(BEST).exists():
        run.save(BEST)
    return validation


def is_numbered(iteration: int, max_batches: int, dialect: Dialect) -> bool:
    """Whether C keeps a NAME_N.weights for this iteration."""
    if dialect.early_saves:
        return iteration % (100 if iteration < 1000 else 10_000) == 0
    return iteration % (1000 if max_batches < 10_000 else 10_000) == 0


def open_loader(run: Run, subdivisions: range) -> Loader:
    network, settings = run.network, run.network.settings
    each = settings.batch // settings.subdivisions
    return Loader(
        run.dataset,
        run.task.sampler(),
        batch=settings.batch,
        channels=settings.channels,
        seed=network.seed,
        size=run.sizes,
        start=network.iteration,
        stop=settings.max_batches,
        positions=range(each * subdivisions.start, each * subdivisions.stop),
        augmenter=_augmenter(network.ops),
    )


def _augmenter(ops: Ops) -> Augmenter:
    if ops.on_host:
        return Augmenter()
    from pydarknet.data.gpu_augmenter import GpuAugmenter  # which loads the GPU backend

    return GpuAugmenter(cast(Any, ops))


class _Saver:
    """Decides when to save."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.saved_iteration = run.network.iteration
        self.saved_at = time.monotonic()

    def save_if_due(self, iteration_seconds: float) -> None:
        """The final weights go first: a backup that has reached max_batches cannot be resumed to get them."""
        self.run.checkpoints.raise_if_failed()
        network = self.run.network
        iteration, last = network.iteration, network.settings.max_batches
        due = [FINAL] if iteration == last else []
        if is_numbered(iteration, last, network.dialect):
            due.append(f"_{iteration}.weights")
        overdue_next_time = time.monotonic() + iteration_seconds - self.saved_at >= BACKUP_SECONDS
        if iteration % BACKUP_EVERY == 0 or overdue_next_time:
            self._back_up(*due)
        elif due:
            self.run.save(*due)

    @contextmanager
    def on_failure(self) -> Iterator[None]:
        """Keep the finished iterations when a signal, the loader or the callback ends the run."""
        try:
            yield
        except BaseException:
            network = self.run.network
            if not self.run.ranks.leads:
                raise
            if network.iteration == network.settings.max_batches:
                self.run.save(FINAL)
            elif network.iteration > self.saved_iteration:
                self._back_up()
            raise

    def _back_up(self, *first: str) -> None:
        self.run.save(*first, self.run.network.dialect.backup_suffix)
        self.saved_iteration, self.saved_at = self.run.network.iteration, time.monotonic()
