"""`yolo test CFG WEIGHTS [IMAGE]`: `detect`, with the thresholds and the VOC names of C's YOLOv1 commands."""

import argparse
from dataclasses import replace
from typing import TYPE_CHECKING

from pydarknet.cli import detect
from pydarknet.cli.arguments import Parser

if TYPE_CHECKING:
    from pydarknet.formats.data import DataFile

THRESH, NMS = 0.2, 0.4
VOC_CLASSES = 20


def add_arguments(parser: Parser) -> None:
    detect.add_arguments(parser)
    parser.set_defaults(thresh=THRESH, nms=NMS)
    parser.epilog = f"Here the defaults of -thresh and -nms are {THRESH} and {NMS}."


def run(args: argparse.Namespace) -> int:
    return detect.run(args, voc_data(args))


def voc_data(args: argparse.Namespace) -> "DataFile":
    """What C has built in. Any other number of classes than VOC's gets numbers for names."""
    from pydarknet.formats.cfg import read_cfg
    from pydarknet.formats.data import read_data
    from pydarknet.formats.files import BUNDLE, find_file

    is_voc = read_cfg(find_file(args.cfg))[-1].integer("classes", 0) == VOC_CLASSES
    names = BUNDLE / "voc.names" if is_voc else None
    return replace(read_data(BUNDLE / "voc.data"), classes=None, names_file=names, valid=None)
