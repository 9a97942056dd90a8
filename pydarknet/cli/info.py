"""`info FILE [FILE]`: a cfg, a weights file, or one of each in either order."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from pydarknet.cli.arguments import Parser
from pydarknet.errors import DarknetError

if TYPE_CHECKING:
    from pydarknet.network.architecture import Architecture


def add_arguments(parser: Parser) -> None:
    parser.add_argument("files", metavar="FILE", type=Path, nargs="+", help="a cfg, a weights file, or both")
    parser.add_dialect_flag()


def run(args: argparse.Namespace) -> None:
    from pydarknet.formats.files import find_file, looks_like
    from pydarknet.network.architecture import Architecture

    paths = [find_file(name) for name in args.files]
    weights = [path for path in paths if path.suffix == ".weights" or looks_like(path) == "a .weights file"]
    cfgs = [path for path in paths if path not in weights]
    if len(cfgs) > 1 or len(weights) > 1:
        kinds = "".join(f"\n  {path} looks like {looks_like(path)}" for path in paths)
        raise DarknetError(f"give one cfg, one weights file, or one of each:{kinds}")
    if cfgs:
        architecture = Architecture(cfgs[0], args.dialect, *weights)
        _describe_cfg(architecture)
    if weights:
        _describe_weights(weights[0])
    if cfgs and weights:
        _describe_fit(architecture, weights[0])


def _describe_cfg(architecture: "Architecture") -> None:
    from pydarknet.layers.yolo import Yolo

    net = architecture.settings
    print(
        f"{architecture.describe()}\n\n{architecture.path}\n"
        f"  dialect: {architecture.dialect.name} ({architecture.dialect_reason})\n"
        f"  input: {net.width} x {net.height} x {net.channels}, "
        f"{'letterboxed' if architecture.dialect.letterbox else 'stretched'}\n"
        f"  {len(architecture.layers)} layers, {architecture.parameter_count():,} parameters, "
        f"{architecture.flops() / 1e9:.3f} BFLOPs\n"
        f"  training: batch={net.batch}, subdivisions={net.subdivisions}, max_batches={net.max_batches}, "
        f"learning_rate={net.learning_rate:g}, policy={net.policy}"
    )
    for head in architecture.heads:
        line = f"  [{head.section.kind}] at layer {head.index}: {head.classes} classes"
        if isinstance(head, Yolo):
            line += ", anchors " + ", ".join(f"{w:g},{h:g}" for w, h in head.anchors[list(head.mask)])
        print(line)


def _describe_weights(path: Path) -> None:
    import numpy as np

    from pydarknet.formats.weights import read_weights

    header, floats = read_weights(path)
    broken = np.count_nonzero(~np.isfinite(floats))
    print(
        f"{path}\n  version {'.'.join(map(str, header.version))}, {header.seen:,} images seen\n"
        f"  {len(floats):,} parameters, {f'{broken:,} of them nan or inf' if broken else 'all finite'}"
    )


def _describe_fit(architecture: "Architecture", path: Path) -> None:
    """A file that does not fit raises the error that would stop training."""
    from pydarknet.network.parameters import Parameters

    parameters = Parameters(architecture)
    if parameters.load(path, complete=False):
        iteration = parameters.seen // max(architecture.settings.batch, 1)
        print(
            f"They fit: the weights fill every layer. At this cfg's batch, they are at iteration {iteration}."
        )
    else:
        print("They fit as a backbone: the weights fill the first layers. Train from them before detecting.")
