"""`explain DATA CFG [WEIGHTS] IMAGE`."""

import argparse
import json
import math
from pathlib import Path
from typing import TYPE_CHECKING

from pydarknet.cli.arguments import Parser, at_least, fraction, typed_path
from pydarknet.cli.console import printable
from pydarknet.errors import DataError, log

if TYPE_CHECKING:
    from pydarknet.network.architecture import Architecture
    from pydarknet.network.parameters import Parameters


BATCH_NORM = {
    "rolling": "the weights' rolling statistics, as in detection",
    "image": "this image's own statistics, as in training on a subdivision of one",
}


def add_arguments(parser: Parser) -> None:
    parser.add_file("data")
    parser.add_file("cfg")
    parser.add_file("weights", optional=True, help="a .weights file or a backbone; other layers are random")
    parser.add_file("image", help="the image; its labels are found as in training")
    flag = parser.add_argument
    flag(
        "-out",
        type=typed_path,
        default="explain",
        metavar="NAME",
        help="the page to write (default: explain.html)",
    )
    flag("-json", type=Path, metavar="FILE", help="also write the page's data")
    flag("-ignore_thresh", type=fraction, metavar="IOU", help="in place of the cfg's")
    flag("-truth_thresh", type=fraction, metavar="IOU", help="in place of the cfg's")
    flag(
        "-anchor_t",
        type=ratio,
        metavar="R",
        help="YOLOv5's limit on truth / anchor (default: the cfg's, or 4)",
    )
    flag("-width", type=at_least(1), metavar="N", help="in place of the cfg's")
    flag("-height", type=at_least(1), metavar="N", help="in place of the cfg's")
    flag(
        "-batch_norm", choices=BATCH_NORM, help="the statistics (default: rolling, if the weights have them)"
    )
    flag("-seed", type=at_least(0), default=0, metavar="N", help="for random layers and dropout (default: 0)")
    flag("-loss", type=Path, metavar="FILE.py", help="an edited copy of the loss, to run in its place")
    parser.add_network_flags()


def ratio(text: str) -> float:
    value = float(text.replace(",", "."))
    if not 1 <= value < math.inf:
        raise argparse.ArgumentTypeError(f"expected a ratio from 1 up, such as 4, got {text}")
    return value


def run(args: argparse.Namespace) -> None:
    from pydarknet.detection.names import class_names
    from pydarknet.devices import open_device
    from pydarknet.formats.data import read_data
    from pydarknet.formats.writing import check_outputs
    from pydarknet.loss.yolov5 import ANCHOR_T
    from pydarknet.network.architecture import open_architecture
    from pydarknet.network.network import Network
    from pydarknet.network.parameters import Parameters
    from pydarknet.study.explain import explain
    from pydarknet.study.explain.example import read_example
    from pydarknet.study.explain.page import as_page
    from pydarknet.study.explain.text import as_text

    page = Path(args.out if args.out.lower().endswith((".html", ".htm")) else f"{args.out}.html")
    if args.json and args.json.resolve() == page.resolve():
        raise DataError(f"-json would replace {args.json}; give it a name that ends in .json")
    check_outputs([page], own=b"<title>pydarknet explain", remedy="give -out another name")
    check_outputs([args.json], own=rb'\A\{"format": \d+, "width"', remedy="give -json another name")
    data = read_data(args.data)
    architecture = open_architecture(args.cfg, args.dialect, args.weights, loss=args.loss)
    architecture.require("detector")
    names = class_names(architecture, data)
    _override_options(architecture, args)
    width, height = args.width or architecture.settings.width, args.height or architecture.settings.height
    example = read_example(args.image, architecture, width, height)

    parameters = Parameters(architecture, args.seed)
    weights = f"none: random, from seed {args.seed}"
    if args.weights:
        rest = f", a backbone; the other layers are random, from seed {args.seed}"
        weights = f"{args.weights}{'' if parameters.load(args.weights, complete=False) else rest}"
    batch_norm = _choose_batch_norm(parameters, args.batch_norm)
    training = batch_norm == "image"
    network = Network(architecture, parameters, device=open_device(args.device, args.threads), seed=args.seed)
    result = explain(
        network, example.image, example.truths, names, training=training, anchor_t=args.anchor_t or ANCHOR_T
    )
    result["about"] = {
        "Image": str(args.image),
        "Network": f"{architecture.path}, dialect {architecture.dialect.name}, on {network.device}",
        "Loss": architecture.last_head.describe_loss(),
        "Weights": weights,
        "Resize": example.resize,
        "Batch norm": f"{BATCH_NORM[batch_norm]}: net.loss(images, truths, training={training})",
    }
    _save(page, as_page(result, example.image))
    if args.json:
        _save(args.json, json.dumps(result))
    print(as_text(result | {"names": list(map(printable, names))}))  # escaped first, so that columns align


def _override_options(architecture: "Architecture", args: argparse.Namespace) -> None:
    """`anchor_t` always matters, since every net is compared with YOLOv5's assignment."""
    from pydarknet.layers.detection_head import detection_heads

    for key in "ignore_thresh", "truth_thresh", "anchor_t":
        if (value := getattr(args, key)) is not None:
            heads = [head for head in detection_heads(architecture.heads) if key in head.loss_options]
            for head in heads:
                setattr(head, key, value)
            if not heads and key != "anchor_t":
                log.warning("-%s has no effect: the loss of %s does not use it", key, architecture.path)


def _choose_batch_norm(parameters: "Parameters", wanted: str | None) -> str:
    """A layer that was never trained has a rolling variance of 0, which would blow its output up."""
    for layer in parameters.architecture.layers:
        variance = parameters[layer.index].get("rolling_variance")
        if variance is not None and not variance.any():
            if wanted == "rolling":
                raise DataError(f"layer {layer.index} has no rolling statistics yet; use -batch_norm image")
            return "image"
    return wanted or "rolling"


def _save(path: Path, text: str) -> None:
    from pydarknet.formats.writing import atomic_write

    with atomic_write(path) as file:
        file.write(text.encode())
    log.info("Saved %s", path)
