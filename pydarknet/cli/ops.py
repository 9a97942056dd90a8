"""`ops CFG`."""

import argparse

from pydarknet.cli.arguments import Parser


def add_arguments(parser: Parser) -> None:
    parser.add_file("cfg")
    parser.add_dialect_flag()


def run(args: argparse.Namespace) -> None:
    from pydarknet.network.architecture import open_architecture

    architecture = open_architecture(args.cfg, args.dialect)
    flops = architecture.flops()
    print(f"Floating Point Operations: {flops}\nFloating Point Operations: {flops / 1e9:.2f} Bn")
