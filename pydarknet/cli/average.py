"""`average CFG OUT WEIGHTS...`."""

import argparse
from pathlib import Path

from pydarknet.cli.arguments import Parser
from pydarknet.errors import log


def add_arguments(parser: Parser) -> None:
    parser.add_file("cfg")
    parser.add_argument("out", metavar="OUT", type=Path, help="the file to write; it must not exist")
    parser.add_argument("inputs", metavar="WEIGHTS", type=Path, nargs="+", help="the files to average")
    parser.add_dialect_flag()


def run(args: argparse.Namespace) -> None:
    import numpy as np

    from pydarknet.formats.weights import read_header, read_weights, write_weights
    from pydarknet.formats.writing import check_outputs
    from pydarknet.network.architecture import open_architecture
    from pydarknet.network.parameters import Parameters

    # With OUT forgotten, C writes over the first checkpoint. An earlier mean looks like any checkpoint.
    remedy = "put a new file's name before the weights to average"
    check_outputs([args.out], own=lambda _: False, inputs=args.inputs, remedy=remedy)
    architecture = open_architecture(args.cfg, args.dialect, args.inputs[0])
    for path in args.inputs:
        Parameters(architecture).load(path, complete=True)
    header, count = read_header(args.inputs[0])  # as in C, the first file's images seen are kept
    total = np.zeros(count)
    for path in args.inputs:
        total += read_weights(path)[1]
    write_weights(args.out, header, [total / len(args.inputs)])
    log.info("Saving weights to %s", args.out)
