"""`convert voc FOLDER...`."""

import argparse
from pathlib import Path

from pydarknet.cli.arguments import Parser
from pydarknet.cli.convert_coco import write_and_report


def add_arguments(parser: Parser) -> None:
    flag = parser.add_argument
    flag("folders", metavar="FOLDER", type=Path, nargs="+", help="holds the XML files and the images")
    flag("-names", type=Path, metavar="FILE", help="the classes, in order (default: alphabetical)")
    parser.add_job_name_flag("voc")


def run(args: argparse.Namespace) -> None:
    from pydarknet.formats.files import find_file
    from pydarknet.prepare.voc import read_voc

    write_and_report(read_voc(args.folders, args.names and find_file(args.names)), args.out or "voc", "voc")
