"""`yolo train CFG [WEIGHTS]`: `detector train`, with flags for the paths that C has built in."""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pydarknet.cli import trainer
from pydarknet.cli.arguments import Parser
from pydarknet.cli.detector_train import DetectorTrainer
from pydarknet.cli.yolo_test import voc_data
from pydarknet.errors import DataError

if TYPE_CHECKING:
    from pydarknet.cli.lines.original import TrainingLog
    from pydarknet.formats.data import DataFile
    from pydarknet.training.run import Run

LISTS = Path("data/voc/train.txt"), Path("/data/voc/train.txt")  # the fork's, and the original's


class YoloTrainer(DetectorTrainer):
    name = "yolo"

    def add_arguments(self, parser: Parser) -> None:
        trainer.add_training_arguments(parser)
        flag = parser.add_argument
        flag("-train", type=Path, metavar="LIST", help=f"the training images (default: {LISTS[0]})")
        flag("-backup", type=Path, default=Path("backup"), metavar="FOLDER", help="(default: backup)")

    def data(self, args: argparse.Namespace) -> "DataFile":
        images = args.train or next(filter(Path.exists, LISTS), None)
        if images is None:
            raise DataError(f"cannot find {' or '.join(map(str, LISTS))}; give the images with -train LIST")
        return replace(voc_data(args), train=images, backup=args.backup)

    def validating(self, args: argparse.Namespace) -> None:
        return None

    def training_log(self, training: "Run", args: argparse.Namespace) -> "TrainingLog":
        from pydarknet.cli.lines.original import TrainingLog

        return TrainingLog(training, verbose=args.verbose, thresh=0)


add_arguments, run = YoloTrainer().add_arguments, partial(trainer.run, YoloTrainer())
