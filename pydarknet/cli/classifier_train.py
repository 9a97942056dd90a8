"""`classifier train DATA CFG [WEIGHTS]`."""

import argparse
from functools import partial
from typing import TYPE_CHECKING

from pydarknet.cli import trainer
from pydarknet.cli.arguments import Parser, at_least

if TYPE_CHECKING:
    from pydarknet.cli.lines.original import TrainingLog
    from pydarknet.training.run import Run
    from pydarknet.training.task import Task
    from pydarknet.training.validation import Validating


class ClassifierTrainer(trainer.Trainer):
    name = "classifier"

    def add_arguments(self, parser: Parser) -> None:
        parser.add_file("data")
        trainer.add_training_arguments(parser)
        flag = parser.add_argument
        flag("-topk", action="store_true", help="measure accuracy on the way, and keep the best weights")
        flag("-topk_epochs", type=at_least(1), default=2, metavar="N", help="how often (default: 2)")

    def task_type(self) -> "type[Task]":
        from pydarknet.training.classifier import ClassifierTask

        return ClassifierTask

    def validating(self, args: argparse.Namespace) -> "Validating | None":
        from pydarknet.training.validation import Validating

        return Validating(args.topk_epochs) if args.topk else None

    def training_log(self, training: "Run", args: argparse.Namespace) -> "TrainingLog":
        from pydarknet.cli.lines.classifier import ClassifierLog

        return ClassifierLog(training, verbose=args.verbose)


add_arguments, run = ClassifierTrainer().add_arguments, partial(trainer.run, ClassifierTrainer())
