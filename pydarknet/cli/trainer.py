"""What `detector train`, `classifier train` and `yolo train` share: all but a few flags and lines."""

import argparse
import logging
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from pydarknet.cli import mpiexec, serve
from pydarknet.cli.arguments import Parser, at_least, has_cuda_extra
from pydarknet.cli.console import progress_bar
from pydarknet.cli.window import Window, can_show
from pydarknet.errors import DarknetError, log
from pydarknet.shell import pydarknet_command

if TYPE_CHECKING:
    from pydarknet.cli.lines.original import TrainingLog
    from pydarknet.formats.data import DataFile
    from pydarknet.training.loop import Report
    from pydarknet.training.ranks import Ranks
    from pydarknet.training.run import Run
    from pydarknet.training.task import Task
    from pydarknet.training.validation import Validating


# The checkpoint knows its seed, and resuming it with -clear would start over.
NOT_FOR_RESUMING = ("clear", "seed")
CHART_SECONDS = 10  # between two charts for a window or a stream

Viewer = Window | serve.MjpegStream


class Trainer:
    """One of the training commands."""

    name: ClassVar[str]  # the word before `train`

    def add_arguments(self, parser: Parser) -> None:
        raise NotImplementedError

    def task_type(self) -> "type[Task]":
        raise NotImplementedError

    def data(self, args: argparse.Namespace) -> "DataFile":
        from pydarknet.formats.data import read_data

        return read_data(args.data)

    def validating(self, args: argparse.Namespace) -> "Validating | None":
        return None

    def training_log(self, training: "Run", args: argparse.Namespace) -> "TrainingLog":
        raise NotImplementedError


def add_training_arguments(parser: Parser) -> None:
    parser.add_file("cfg")
    parser.add_file("weights", optional=True, help="a backbone, trained weights, or a checkpoint to resume")
    flag = parser.add_argument
    flag("-clear", action="store_true", help="start at iteration 0, whatever the weights have seen")
    flag("-seed", type=at_least(0), metavar="N", help="fixes the whole run (default: picked, and printed)")
    flag("-saveweights", type=at_least(0), metavar="N", help="keep NAME_N.weights every N iterations")
    flag("-mjpeg_port", type=serve.address, metavar="PORT", help=f"serve the chart {serve.ADDRESS_HELP}")
    flag("-show_imgs", action="store_true", help="save the first augmented images, with their truths")
    flag("-verbose", action="store_true", help="print the heads' lines per subdivision, and loading times")
    flag("-loss", type=Path, metavar="FILE.py", help="an edited copy of the loss, to run in its place")
    parser.add_network_flags()
    parser.add_precision_flag("tf32")
    flag("-gpus", type=mpiexec.gpu_list, default=(), metavar="0,1", help="share each batch among these GPUs")


def run(trainer: Trainer, args: argparse.Namespace) -> int:
    from pydarknet.interrupts import Interrupted
    from pydarknet.training.ranks import find_ranks

    if args.gpus and args.device != "auto":
        raise DarknetError("-gpus chooses the devices; leave out -device, -i and -nogpu")
    if args.gpus and not has_cuda_extra(f"-gpus {args.gpus}"):
        args.gpus = ()
    ranks = find_ranks()
    if len(args.gpus) > 1 and ranks.count == 1:
        mpiexec.become(args.gpus, _words(trainer, args, args.weights))
    if not ranks.leads:
        log.setLevel(logging.ERROR)  # the leader has the same to say, and reports this rank's failure too
    try:
        with ranks.together(), ExitStack() as stack:
            _open_and_train(trainer, args, ranks, _open_viewers(args, stack) if ranks.leads else [])
    except Interrupted as stop:
        return 128 + stop.number
    except DarknetError:
        if ranks.leads:
            raise
        return 1
    return 0


def _open_viewers(args: argparse.Namespace, stack: ExitStack) -> list[Viewer]:
    viewers: list[Viewer] = []
    if args.mjpeg_port:
        viewers.append(stack.enter_context(serve.MjpegStream(args.mjpeg_port)))
    if not args.dont_show and can_show():
        viewers.append(stack.enter_context(Window(f"chart_{args.cfg.stem}.png")))
    return viewers


def _open_and_train(
    trainer: Trainer, args: argparse.Namespace, ranks: "Ranks", viewers: list[Viewer]
) -> None:
    from pydarknet.formats.files import find_file
    from pydarknet.interrupts import Interrupted
    from pydarknet.training.loop import train
    from pydarknet.training.run import open_run
    from pydarknet.training.samples import save_samples

    data, cfg = trainer.data(args), find_file(args.cfg)
    data = replace(data, save_weights=args.saveweights or data.save_weights)
    names = "clear", "seed", "dialect", "device", "threads", "precision", "gpus", "loss"
    options = {name: getattr(args, name) for name in names}
    options |= {"task_type": trainer.task_type(), "validating": trainer.validating(args)}
    with open_run(data, cfg, args.weights, ranks=ranks, **options) as training:
        if not ranks.leads:
            log.setLevel(logging.WARNING)  # an image may be unreadable on this machine alone
            train(training)
            return
        if args.show_imgs:
            log.info("Saved augmented images in %s", save_samples(training))
        try:
            _train(training, trainer.training_log(training, args), viewers)
        except Interrupted as stop:
            log.info("Stopped by %s after iteration %d.", stop, training.network.iteration)
            log.info("%s", _how_to_resume(trainer, args, training.checkpoints.latest))
            raise
        except DarknetError as error:
            error.add_note(_how_to_resume(trainer, args, training.checkpoints.latest))
            raise


def _train(training: "Run", lines: "TrainingLog", viewers: list[Viewer]) -> None:
    from pydarknet.training.loop import train

    network, settings = training.network, training.network.settings
    print("\n".join(lines.start()))
    chart_due = 0.0

    def show(report: "Report") -> None:
        nonlocal chart_due
        print("".join(f"{line}\n" for line in lines.iteration(report)), end="")  # whole, as other threads log
        advance()
        is_due = report.validation or time.monotonic() >= chart_due
        if is_due and any(viewer.is_open for viewer in viewers):
            _show_chart(training, viewers)
            chart_due = time.monotonic() + CHART_SECONDS

    with progress_bar("Training", settings.max_batches, network.iteration, settings.batch) as advance:
        train(training, show)


def _show_chart(training: "Run", viewers: list[Viewer]) -> None:
    from pydarknet.detection.plots import pixels_of
    from pydarknet.training.chart import draw_chart

    name, max_batches = training.checkpoints.name, training.network.settings.max_batches
    chart = pixels_of(draw_chart(training.history.columns(), name, max_batches))
    for viewer in viewers:
        viewer.show(chart)


def _how_to_resume(trainer: Trainer, args: argparse.Namespace, checkpoint: Path | None) -> str:
    if checkpoint is None:
        return "No checkpoint has been saved yet."
    command = pydarknet_command(*_words(trainer, args, checkpoint, without=NOT_FOR_RESUMING))
    return f"The last good checkpoint is {checkpoint}. To resume:\n  {command}"


def _words(
    trainer: Trainer, args: argparse.Namespace, weights: Path | None, without: tuple[str, ...] = ()
) -> list[str]:
    """This command again, from these weights."""
    defaults = Parser("", "")
    trainer.add_arguments(defaults)
    files = getattr(args, "data", None), args.cfg, weights
    words = [trainer.name, "train", *(str(path) for path in files if path)]
    for name, value in vars(args).items():
        if name not in ("data", "cfg", "weights", *without) and value != defaults.get_default(name):
            words += [f"-{name}"] if value is True else [f"-{name}", str(value)]
    return words
