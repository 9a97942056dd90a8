"""`convert coco TRAIN_JSON [VALID_JSON]`."""

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING

from pydarknet.cli.arguments import Parser
from pydarknet.shell import pydarknet_command

if TYPE_CHECKING:
    from pydarknet.prepare.convert import Annotations


def add_arguments(parser: Parser) -> None:
    flag = parser.add_argument
    flag("train", metavar="TRAIN_JSON", type=Path, help="the annotations of the training images")
    flag("valid", metavar="VALID_JSON", type=Path, nargs="?", help="those of the validation images")
    about = "the images' folder; give it twice for two (default: looked for near each JSON file)"
    flag("-images", type=Path, action="append", default=[], metavar="FOLDER", help=about)
    parser.add_job_name_flag("coco")


def run(args: argparse.Namespace) -> None:
    from pydarknet.prepare.coco import read_coco

    files = [path for path in (args.train, args.valid) if path]
    write_and_report(read_coco(files, args.images), args.out or "coco", "coco")


def write_and_report(annotations: "Annotations", name: str, results: str) -> None:
    from pydarknet.prepare.convert import write_job

    counts = write_job(annotations, name, results)
    print(f"Wrote the labels, {name}.data, {name}.names and the lists.\n  classes: {len(annotations.names)}")
    for what, count in counts.items():
        print(f"  {what}: {count:,}")
    source, purpose = f"{name}.data", ""
    if not annotations.valid:
        folders = {entry.image.rpartition(os.sep)[0] for entry in annotations.train}
        source = os.path.relpath(os.path.commonpath([Path(folder).absolute() for folder in folders]))
        purpose = "hold some images out for validation, and "
    print(f"To {purpose}fit a cfg to these classes:")
    print(f"  {pydarknet_command('init', source)}")
