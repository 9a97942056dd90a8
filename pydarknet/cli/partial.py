"""`partial CFG WEIGHTS OUT LAYERS`."""

import argparse
import math
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING

from pydarknet.cli.arguments import Parser, at_least
from pydarknet.errors import CfgError, WeightsError, log

if TYPE_CHECKING:
    from pydarknet.network.architecture import Architecture


def add_arguments(parser: Parser) -> None:
    parser.add_file("cfg")
    parser.add_file("weights")
    parser.add_argument("out", metavar="OUT", type=Path, help="the file to write, such as yolov3.conv.74")
    parser.add_argument("layers", metavar="LAYERS", type=at_least(1), help="keep layers 0 to LAYERS - 1")
    parser.add_dialect_flag()


def run(args: argparse.Namespace) -> None:
    from pydarknet.formats.writing import check_outputs
    from pydarknet.network.architecture import open_architecture
    from pydarknet.network.parameters import Parameters

    architecture = open_architecture(args.cfg, args.dialect, args.weights)
    parameters = Parameters(architecture)
    if args.layers > len(architecture.layers):
        raise CfgError(f"{architecture.path} has {len(architecture.layers)} layers, fewer than {args.layers}")
    parameters.load(args.weights, complete=True, upto=args.layers)
    check_outputs(
        [args.out],
        own=lambda path: _is_backbone(path, architecture, args.layers),
        inputs=[args.weights, architecture.path],
        remedy="give OUT another name",
    )
    parameters.seen = 0  # as in C, so that training from the backbone starts at iteration 0
    parameters.save(args.out, upto=args.layers)
    log.info("Saving weights to %s", args.out)


def _is_backbone(path: Path, architecture: "Architecture", layers: int) -> bool:
    """Whether it has seen no image, and ends where this cut does or after another layer but the last."""
    from pydarknet.formats.weights import read_header

    try:
        header, count = read_header(path)
    except WeightsError:
        return False
    sizes = (sum(map(math.prod, layer.parameter_shapes().values())) for layer in architecture.layers)
    ends = list(accumulate(sizes))
    return header.seen == 0 and (count == ends[layers - 1] or (count in ends and count < ends[-1]))
