"""`detector train DATA CFG [WEIGHTS]`."""

import argparse
from functools import partial
from typing import TYPE_CHECKING

from pydarknet.cli import trainer
from pydarknet.cli.arguments import Parser, at_least, fraction

if TYPE_CHECKING:
    from pydarknet.cli.lines.original import TrainingLog
    from pydarknet.training.run import Run
    from pydarknet.training.task import Task
    from pydarknet.training.validation import Validating


class DetectorTrainer(trainer.Trainer):
    name = "detector"

    def add_arguments(self, parser: Parser) -> None:
        parser.add_file("data")
        trainer.add_training_arguments(parser)
        flag = parser.add_argument
        flag("-map", action="store_true", help="measure mAP on the way, and keep the best weights")
        flag(
            "-mAP_epochs",
            type=at_least(1),
            default=4,
            metavar="N",
            help="how often -map does so (default: 4)",
        )
        flag(
            "-iou_thresh", type=fraction, default=0.5, metavar="IOU", help="a match's overlap (default: 0.5)"
        )
        flag("-thresh", type=fraction, default=0.25, metavar="P", help="for -map's TP and FP (default: 0.25)")

    def task_type(self) -> "type[Task]":
        from pydarknet.training.detector import DetectorTask

        return DetectorTask

    def validating(self, args: argparse.Namespace) -> "Validating | None":
        from pydarknet.training.validation import Validating

        return Validating(args.mAP_epochs, args.iou_thresh) if args.map else None

    def training_log(self, training: "Run", args: argparse.Namespace) -> "TrainingLog":
        from pydarknet.cli.lines import lines_of

        lines = lines_of(training.network.dialect)
        return lines.TrainingLog(training, verbose=args.verbose, thresh=args.thresh)


add_arguments, run = DetectorTrainer().add_arguments, partial(trainer.run, DetectorTrainer())
