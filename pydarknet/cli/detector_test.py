"""`detector test DATA CFG WEIGHTS [IMAGE]`: `detect`, with the names that a .data file gives."""

import argparse

from pydarknet.cli import detect
from pydarknet.cli.arguments import Parser


def add_arguments(parser: Parser) -> None:
    parser.add_file("data")
    detect.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from pydarknet.formats.data import read_data

    return detect.run(args, read_data(args.data))
