"""`detector train DATA CFG [WEIGHTS]`. The lines are C's, so that existing log parsers work."""

import argparse
import logging
import math
from pathlib import Path
from typing import TYPE_CHECKING

from pydarknet.cli import mpiexec
from pydarknet.cli.arguments import Parser, at_least, fraction
from pydarknet.cli.console import progress_bar
from pydarknet.errors import DarknetError, log
from pydarknet.shell import pydarknet_command

if TYPE_CHECKING:
    from pydarknet.training.loop import Report
    from pydarknet.training.ranks import Ranks
    from pydarknet.training.run import Run
    from pydarknet.training.validation import Validation


# The checkpoint knows its seed, and resuming it with -clear would start over.
NOT_FOR_RESUMING = ("clear", "seed")


def add_arguments(parser: Parser) -> None:
    parser.add_file("data")
    parser.add_file("cfg")
    parser.add_file("weights", optional=True, help="a backbone, trained weights, or a checkpoint to resume")
    flag = parser.add_argument
    flag("-clear", action="store_true", help="start at iteration 0, whatever the weights have seen")
    flag("-seed", type=at_least(0), metavar="N", help="fixes the whole run (default: picked, and printed)")
    flag("-map", action="store_true", help="measure mAP on the way, and keep the best weights")
    flag("-mAP_epochs", type=at_least(1), default=4, metavar="N", help="how often -map does so (default: 4)")
    flag("-iou_thresh", type=fraction, default=0.5, metavar="IOU", help="a match's overlap (default: 0.5)")
    flag("-show_imgs", action="store_true", help="save the first augmented images, with their boxes")
    flag("-verbose", action="store_true", help="print Region lines per subdivision, and loading times")
    flag("-loss", type=Path, metavar="FILE.py", help="an edited copy of the loss, to run in its place")
    parser.add_network_flags()
    parser.add_precision_flag("tf32")
    flag("-gpus", type=mpiexec.gpu_list, default=(), metavar="0,1", help="share each batch among these GPUs")


def run(args: argparse.Namespace) -> int:
    from pydarknet.interrupts import Interrupted
    from pydarknet.training.ranks import find_ranks

    if args.gpus and args.device != "auto":
        raise DarknetError("-gpus chooses the devices; leave out -device, -i and -nogpu")
    ranks = find_ranks()
    if len(args.gpus) > 1 and ranks.count == 1:
        mpiexec.become(args.gpus, _words(args, args.weights))
    if not ranks.leads:
        log.setLevel(logging.ERROR)  # the leader has the same to say, and reports this rank's failure too
    try:
        with ranks.together():
            _open_and_train(args, ranks)
    except Interrupted as stop:
        return 128 + stop.number
    except DarknetError:
        if ranks.leads:
            raise
        return 1
    return 0


def _open_and_train(args: argparse.Namespace, ranks: "Ranks") -> None:
    from pydarknet.formats.data import read_data
    from pydarknet.formats.files import find_file
    from pydarknet.interrupts import Interrupted
    from pydarknet.training.loop import train
    from pydarknet.training.run import open_run
    from pydarknet.training.samples import save_samples
    from pydarknet.training.validation import Validating

    data, cfg = read_data(args.data), find_file(args.cfg)
    names = "clear", "seed", "dialect", "device", "threads", "precision", "gpus", "loss"
    options = {name: getattr(args, name) for name in names}
    validating = Validating(args.mAP_epochs, args.iou_thresh) if args.map else None
    with open_run(data, cfg, args.weights, ranks=ranks, validating=validating, **options) as training:
        if not ranks.leads:
            log.setLevel(logging.WARNING)  # an image may be unreadable on this machine alone
            train(training)
            return
        if args.show_imgs:
            log.info("Saved augmented images in %s", save_samples(training))
        try:
            _train(training, args.verbose, args.iou_thresh)
        except Interrupted as stop:
            log.info("Stopped by %s after iteration %d.", stop, training.network.iteration)
            log.info("%s", _how_to_resume(args, training.checkpoints.latest))
            raise
        except DarknetError as error:
            error.add_note(_how_to_resume(args, training.checkpoints.latest))
            raise


def _train(training: "Run", verbose: bool, iou_thresh: float) -> None:
    from pydarknet.training.loop import train

    network, settings = training.network, training.network.settings
    print(
        f"Learning Rate: {settings.learning_rate:g}, "
        f"Momentum: {settings.momentum:g}, Decay: {settings.decay:g}"
    )
    size = (settings.width, settings.height)

    def show(report: "Report") -> None:
        nonlocal size
        lines = []
        if report.size != size:
            size = report.size
            lines.append(f"Resizing to {size[0]} x {size[1]}")
        if verbose:
            lines.append(f"Loaded: {report.waited:f} seconds")
        for heads in report.step.stats if verbose else [report.step.heads]:
            lines += map(str, heads)
        lines.append(iteration_line(report, settings.batch))
        if report.validation:
            lines += _validation_lines(report.validation, iou_thresh)
        print("".join(f"{line}\n" for line in lines), end="")  # in one piece, since other threads log
        advance()

    with progress_bar("Training", settings.max_batches, network.iteration, settings.batch) as advance:
        train(training, show)


def _validation_lines(validation: "Validation", iou_thresh: float) -> list[str]:
    """The fork's lines, and the loss."""
    return [
        f" mean_average_precision (mAP@{iou_thresh:.2f}) = {validation.mean_ap:f}",
        f" validation loss = {validation.loss:.7g}",
        *["New best mAP!"] * validation.is_best,
    ]


def iteration_line(report: "Report", batch: int) -> str:
    """C's six decimals show the warm-up rate as 0, so the rate gets as many as three digits need."""
    step = report.step
    decimals = max(6, 2 - math.floor(math.log10(step.rate))) if step.rate > 0 else 6
    return (
        f"{step.iteration}: {step.loss:f}, {report.average:f} avg, {step.rate:.{decimals}f} rate, "
        f"{report.seconds:f} seconds, {step.iteration * batch} images"
    )


def _how_to_resume(args: argparse.Namespace, checkpoint: Path | None) -> str:
    if checkpoint is None:
        return "No checkpoint has been saved yet."
    command = pydarknet_command(*_words(args, checkpoint, without=NOT_FOR_RESUMING))
    return f"The last good checkpoint is {checkpoint}. To resume:\n  {command}"


def _words(args: argparse.Namespace, weights: Path | None, without: tuple[str, ...] = ()) -> list[str]:
    """This command again, from these weights."""
    defaults = Parser("", "")
    add_arguments(defaults)
    words = ["detector", "train", *(str(path) for path in (args.data, args.cfg, weights) if path)]
    for name, value in vars(args).items():
        if name not in ("data", "cfg", "weights", *without) and value != defaults.get_default(name):
            words += [f"-{name}"] if value is True else [f"-{name}", str(value)]
    return words
