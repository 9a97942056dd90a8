"""`speed CFG`: the time of each layer, with random weights."""

import argparse
from typing import TYPE_CHECKING

from pydarknet.cli.arguments import Parser, at_least
from pydarknet.errors import log

if TYPE_CHECKING:
    from pydarknet.study.speed import LayerSpeed


def add_arguments(parser: Parser) -> None:
    parser.add_file("cfg")
    flag = parser.add_argument
    flag("-width", type=at_least(1), metavar="N", help="instead of the cfg's")
    flag("-height", type=at_least(1), metavar="N", help="instead of the cfg's")
    flag("-batch", type=at_least(1), metavar="N", help="images in a pass (default: 1, or a subdivision's)")
    flag("-only", choices=("inference", "training"), help="leave the other out")
    flag("-seconds", type=at_least(0), default=2, metavar="N", help="to repeat each for (default: 2)")
    parser.add_network_flags()


def run(args: argparse.Namespace) -> None:
    from pydarknet.api import load_network
    from pydarknet.study.speed import measure

    network = load_network(args.cfg, device=args.device, dialect=args.dialect, threads=args.threads)
    network.architecture.announce()
    log.info("Device: %s", network.device)
    settings = network.settings
    width, height = args.width or settings.width, args.height or settings.height

    for work in [args.only] if args.only else ["inference", "training"][: 1 + bool(network.heads)]:
        training = work == "training"
        images = args.batch or (max(settings.batch // settings.subdivisions, 1) if training else 1)
        rows = measure(network, images, width, height, training, args.seconds)
        print(f"\n{work}: {images} x {width} x {height}. GFLOP/s counts as for direct convolution")
        titles = f"{'forward ms':>11} {'GFLOP/s':>7}" + f" {'backward ms':>11} {'GFLOP/s':>7}" * training
        print(f"layer {'':8} {'':20} {'output':>17}  {'algorithm':14} {titles}")
        for row in rows:
            layer = f"{row.layer.index:5} {row.layer.name:8} {row.layer.details():20.20} {row.output!s:>17}"
            print(f"{layer}  {row.algorithm:14} {_cells([row], training)}".rstrip())
        print(f"{'total':70}{_cells(rows, training)}")


def _cells(rows: list["LayerSpeed"], training: bool) -> str:
    sums = [(sum(row.forward for row in rows), sum(row.forward_flops for row in rows))]
    if training:
        sums.append((sum(row.backward for row in rows), sum(row.backward_flops for row in rows)))
    return " ".join(
        f"{1e3 * seconds:11.3f} {f'{flops / seconds / 1e9:.0f}' if flops else '':>7}"
        for seconds, flops in sums
    )
