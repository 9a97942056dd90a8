"""Load a trained detector from a command's arguments."""

import argparse

from pydarknet.detection.names import class_names
from pydarknet.devices import open_device
from pydarknet.errors import log
from pydarknet.formats.data import DataFile
from pydarknet.network.architecture import open_architecture
from pydarknet.network.network import Network
from pydarknet.network.parameters import Parameters


def load_detector(args: argparse.Namespace, data: DataFile | None) -> tuple[Network, list[str]]:
    """The network of `args.cfg` and `args.weights`, and its class names."""
    architecture = open_architecture(args.cfg, args.dialect, args.weights, loss=args.loss)
    names = class_names(architecture, data)
    parameters = Parameters(architecture)
    parameters.load(args.weights, complete=True)
    network = Network(architecture, parameters, device=open_device(args.device, args.threads, args.precision))
    log.info("Device: %s", network.device)
    return network, names
