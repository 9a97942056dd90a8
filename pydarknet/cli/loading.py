"""Load a trained detector from a command's arguments."""

import argparse
import logging

from pydarknet.detection.names import class_names
from pydarknet.formats.data import DataFile
from pydarknet.formats.files import find_file
from pydarknet.network.architecture import Architecture
from pydarknet.network.network import Network
from pydarknet.network.parameters import Parameters

log = logging.getLogger("pydarknet")


def load_detector(args: argparse.Namespace, data: DataFile | None) -> tuple[Network, list[str]]:
    """The network of `args.cfg` and `args.weights`, and its class names."""
    architecture = Architecture(find_file(args.cfg), args.dialect, args.weights)
    architecture.announce()
    names = class_names(architecture, data)
    parameters = Parameters(architecture)
    parameters.load(args.weights, complete=True)
    network = Network(
        architecture, parameters, device=args.device, threads=args.threads, precision=args.precision
    )
    log.info("Device: %s", network.device)
    return network, names
