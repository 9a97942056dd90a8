"""`partial CFG WEIGHTS OUT LAYERS`."""

import argparse
from pathlib import Path

from pydarknet.cli.arguments import Parser, at_least
from pydarknet.errors import CfgError, WeightsError, log


def add_arguments(parser: Parser) -> None:
    parser.add_file("cfg")
    parser.add_file("weights")
    parser.add_argument("out", metavar="OUT", type=Path, help="the file to write, such as yolov3.conv.74")
    parser.add_argument("layers", metavar="LAYERS", type=at_least(1), help="keep layers 0 to LAYERS - 1")
    parser.add_dialect_flag()


def run(args: argparse.Namespace) -> None:
    from pydarknet.network.architecture import open_architecture
    from pydarknet.network.parameters import Parameters

    architecture = open_architecture(args.cfg, args.dialect, args.weights)
    parameters = Parameters(architecture)
    if args.layers > len(architecture.layers):
        raise CfgError(f"{architecture.path} has {len(architecture.layers)} layers, fewer than {args.layers}")
    parameters.load(args.weights, complete=True, upto=args.layers)
    if args.out.exists() and (args.out.samefile(args.weights) or args.out.samefile(architecture.path)):
        raise WeightsError(f"{args.out} is also an input; give OUT another name")
    parameters.seen = 0  # as in C, so that training from the backbone starts at iteration 0
    parameters.save(args.out, upto=args.layers)
    log.info("Saving weights to %s", args.out)
