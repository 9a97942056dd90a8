"""`classifier predict DATA CFG WEIGHTS [IMAGE]`."""

import argparse
import sys
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING

from pydarknet.cli.arguments import Parser, at_least, fraction
from pydarknet.cli.detect import typed_paths
from pydarknet.errors import DarknetError, DataError, log

if TYPE_CHECKING:
    from pydarknet.classification.classify import Prediction
    from pydarknet.network.architecture import Architecture
    from pydarknet.network.network import Network


def add_arguments(parser: Parser) -> None:
    add_classifier_arguments(parser)
    parser.add_file("image", optional=True)
    flag = parser.add_argument
    flag("-t", "-top", type=at_least(0), metavar="N", help="classes to show (default: the .data file's top)")
    flag("-hier", type=fraction, metavar="P", help="with a tree: the most specific class that is so sure")


def add_classifier_arguments(parser: Parser) -> None:
    for kind in "data", "cfg", "weights":
        parser.add_file(kind)
    for side in "width", "height":
        parser.add_argument(f"-{side}", type=at_least(1), metavar="N", help="instead of the cfg's")
    parser.add_network_flags()
    parser.add_precision_flag()


def open_classifier(args: argparse.Namespace) -> "Architecture":
    from pydarknet.network.architecture import open_architecture

    size = {"width": args.width, "height": args.height}
    return open_architecture(args.cfg, args.dialect, args.weights, overrides=size)


def run(args: argparse.Namespace) -> int:
    import numpy as np

    from pydarknet.classification.classify import best_classes, head_of, input_for
    from pydarknet.classification.dataset import shown_names, top_of
    from pydarknet.cli.loading import load_weights
    from pydarknet.formats.data import read_data
    from pydarknet.formats.files import images_in

    data, architecture = read_data(args.data), open_classifier(args)
    names = shown_names(architecture, data)
    top, network = args.t or top_of(data, len(names)), load_weights(args, architecture)
    is_one_file = args.image and not args.image.is_dir()
    paths = [args.image] if is_one_file else images_in(args.image) if args.image else typed_paths()
    if not paths:
        raise DataError(f"there is no image in {args.image}, or in the folders below it")
    net, status = network.settings, 0
    network.forward(np.zeros((1, net.channels, net.height, net.width), np.float32))  # loads the kernels
    for path in paths:
        try:
            inputs = input_for(network, path)
        except DarknetError as error:  # one bad file should not cost the loaded network
            if is_one_file:
                raise
            log.error("%s", error)
            status = 1
            continue
        started = perf_counter()
        output = network.forward(inputs)[-1].reshape(1, -1)
        seconds = perf_counter() - started
        best = best_classes(head_of(network), output, names, top, args.hier)
        _show(network, path, seconds, best, in_folder=bool(args.image) and not is_one_file)
    return status


def _show(network: "Network", path: Path, seconds: float, best: list["Prediction"], in_folder: bool) -> None:
    """The original names the image on stderr. A folder's results need their names beside them."""
    from pydarknet.dialect import ALEXEYAB

    if network.dialect.name == ALEXEYAB.name:
        print(network.settings.width, network.settings.height)
        print(f"{path}: Predicted in {1000 * seconds:f} milli-seconds.")
        print("\n".join(f"{name}: {probability:f}" for name, _, probability in best))
    else:
        (print if in_folder else log.info)(f"{path}: Predicted in {seconds:f} seconds.")
        print("\n".join(f"{100 * probability:5.2f}%: {name}" for name, _, probability in best))
    sys.stdout.flush()
