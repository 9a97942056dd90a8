"""Load a trained network from a command's arguments."""

import argparse
from dataclasses import replace

from pydarknet.detection.names import class_names
from pydarknet.devices import open_device
from pydarknet.errors import log
from pydarknet.formats.data import DataFile
from pydarknet.network.architecture import Architecture, open_architecture
from pydarknet.network.network import Network
from pydarknet.network.parameters import Parameters


def architecture_of(args: argparse.Namespace) -> Architecture:
    """`args.cfg`, changed by the flags of `Parser.add_input_flags`."""
    size = {"width": args.width, "height": args.height}
    architecture = open_architecture(args.cfg, args.dialect, args.weights, overrides=size, loss=args.loss)
    if args.letter_box is not None:
        architecture.dialect = replace(architecture.dialect, letterbox=args.letter_box)
    return architecture


def load_detector(args: argparse.Namespace, data: DataFile | None) -> tuple[Network, list[str]]:
    """The network of `args.cfg` and `args.weights`, and its class names."""
    architecture = architecture_of(args)
    architecture.require("detector")
    names = class_names(architecture, data)
    return load_weights(args, architecture), names


def load_weights(args: argparse.Namespace, architecture: Architecture) -> Network:
    parameters = Parameters(architecture)
    parameters.load(args.weights, complete=True)
    network = Network(architecture, parameters, device=open_device(args.device, args.threads, args.precision))
    log.info("Device: %s", network.device)
    return network
