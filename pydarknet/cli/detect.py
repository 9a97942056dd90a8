"""`detect CFG WEIGHTS [IMAGE]`."""

import argparse
import logging
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from pydarknet.cli.arguments import Parser, fraction
from pydarknet.errors import DataError

if TYPE_CHECKING:
    from pydarknet.formats.data import DataFile
    from pydarknet.network import Network

log = logging.getLogger("pydarknet")


def add_arguments(parser: Parser) -> None:
    parser.add_file("cfg")
    parser.add_file("weights")
    parser.add_file("image", optional=True)
    flag = parser.add_argument
    flag(
        "-thresh", type=fraction, metavar="P", help="the least confidence to report (default: the dialect's)"
    )
    flag(
        "-out", default="predictions", metavar="NAME", help="the picture to write (default: predictions.jpg)"
    )
    parser.add_network_flags()
    parser.add_precision_flag()


def run(args: argparse.Namespace, data: "DataFile | None" = None) -> int:
    from pydarknet.cli.loading import load_detector

    network, names = load_detector(args, data)
    if args.image:
        _detect(network, names, args.image, args)
        return 0
    status = 0
    for path in _typed_paths():
        try:
            _detect(network, names, path, args)
        except DataError as error:  # one mistyped name should not cost the loaded network
            log.error("%s", error)
            status = 1
    return status


def _detect(network: "Network", names: list[str], path: Path, args: argparse.Namespace) -> None:
    from pydarknet.data.images import write_image
    from pydarknet.detection.draw import draw_detections
    from pydarknet.detection.find import find_objects
    from pydarknet.detection.pictures import prepare

    picture = prepare(path, network.settings, network.dialect.letterbox)
    started = time.perf_counter()
    found = find_objects(network, picture, network.dialect.thresh if args.thresh is None else args.thresh)
    print(f"{path}: Predicted in {time.perf_counter() - started:f} seconds.")
    detections = found.detections(names)
    for detection in detections:
        print(f"{detection.name}: {detection.confidence:.0%}")

    out = Path(args.out if args.out.lower().endswith((".jpg", ".jpeg", ".png")) else f"{args.out}.jpg")
    if out.exists() and out.samefile(path):
        raise DataError(f"the picture of detections would replace {path} itself; give -out another name")
    write_image(out, draw_detections(picture.image, detections))
    log.info("Saved %s", out)


def _typed_paths() -> Iterator[Path]:
    from pydarknet.formats.files import clean_path

    while True:
        if sys.stdin.isatty():
            print("Enter Image Path: ", end="", flush=True)
        line = sys.stdin.readline()
        if not line:
            return
        if name := clean_path(line.removeprefix("\ufeff").strip()):
            yield Path(name)
