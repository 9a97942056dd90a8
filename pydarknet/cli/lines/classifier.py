"""The lines of `classifier train`. The fork's differ from the original's only at their ends."""

import statistics
from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING

from pydarknet.cli.lines.original import TrainingLog, rate_text
from pydarknet.dialect import ALEXEYAB
from pydarknet.training.classifier import ClassifierTask

if TYPE_CHECKING:
    from pydarknet.training.loop import Report
    from pydarknet.training.run import Run


class ClassifierLog(TrainingLog):
    def __init__(self, run: "Run", *, verbose: bool) -> None:
        super().__init__(run, verbose=verbose, thresh=0)
        assert isinstance(run.task, ClassifierTask)
        self.task, self.is_fork = run.task, run.network.dialect.name == ALEXEYAB.name
        self.seconds: deque[float] = deque(maxlen=100)  # of the latest iterations

    def start(self) -> Iterator[str]:
        yield from (self.run.checkpoints.name, str(self.run.ranks.count))
        yield from super().start()
        yield str(len(self.run.dataset))
        if not self.is_fork:
            yield f"{self.task.augmentation.min_crop} {self.task.augmentation.max_crop}"

    def iteration(self, report: "Report") -> Iterator[str]:
        step, seen = report.step, report.step.iteration * self.settings.batch
        self.seconds.append(report.seconds)
        hours = (self.settings.max_batches - step.iteration) * statistics.median(self.seconds) / 3600
        if self.verbose or self.is_fork:
            yield f"Loaded: {report.waited:f} seconds"
        if self.verbose:
            yield from map(str, self.head_stats(report))
        yield (
            f"{step.iteration}, {seen / len(self.run.dataset):.3f}: {step.loss:f}, {report.average:f} avg, "
            f"{rate_text(step.rate)} rate, {report.seconds:f} seconds, {seen} images"
            + f", {hours:f} hours left"
            * self.is_fork
        )
        if report.validation and (accuracy := self.task.accuracy):
            for k, share in {1: accuracy.top1, accuracy.k: accuracy.topk}.items():
                yield f" accuracy top{k} = {share:f} "
            yield f" validation loss = {report.validation.loss:.7g}"
