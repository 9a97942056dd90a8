"""`detect CFG WEIGHTS [IMAGE]`."""

import argparse
import io
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pydarknet.cli.arguments import Parser, fraction, typed_path
from pydarknet.errors import DarknetError, log

if TYPE_CHECKING:
    from pydarknet.detection.find import Detections
    from pydarknet.detection.inputs import PreparedImage
    from pydarknet.detection.outputs import Outputs
    from pydarknet.formats.data import DataFile
    from pydarknet.network.network import Network


# An image's path, and the function that reads it.
Task = tuple[Path, Callable[[], "PreparedImage"]]


def add_arguments(parser: Parser) -> None:
    parser.add_file("cfg")
    parser.add_file("weights")
    parser.add_file("image", optional=True)
    flag = parser.add_argument
    about = "the picture to write, or for a folder the folder (default: predictions); or NAME.json"
    flag("-out", type=typed_path, default="predictions", metavar="NAME", help=about)
    flag("-save_labels", action="store_true", help="write a label file for each image that has none")
    add_detection_flags(parser)


def add_detection_flags(parser: Parser) -> None:
    flag = parser.add_argument
    flag("-thresh", type=fraction, metavar="P", help="the least confidence shown (default: the dialect's)")
    flag("-ext_output", action="store_true", help="print each box, in pixels")
    parser.add_detector_flags()


def thresh_and_letterbox(args: argparse.Namespace, network: "Network") -> tuple[float, bool]:
    thresh = network.dialect.thresh if args.thresh is None else args.thresh
    return thresh, args.letter_box or network.dialect.letterbox


def object_lines(found: "Detections", names: Sequence[str], with_boxes: bool) -> Iterator[str]:
    """As in the fork, a box may pass the image's edge."""
    boxes = found.boxes * (found.width, found.height, found.width, found.height)
    for (class_id, score, _), (x, y, w, h) in zip(found.rows(), boxes.tolist(), strict=True):
        box = f"\t(left_x: {x - w / 2:z4.0f}   top_y: {y - h / 2:z4.0f}   width: {w:4.0f}   height: {h:4.0f})"
        yield f"{names[class_id]}: {score:.0%}{box if with_boxes else ''}"


def run(args: argparse.Namespace, data: "DataFile | None" = None) -> int:
    from pydarknet.cli.loading import load_detector
    from pydarknet.detection.find import find_objects
    from pydarknet.detection.outputs import Outputs

    network, names = load_detector(args, data)
    thresh, letterbox = thresh_and_letterbox(args, network)
    status = 0
    with Outputs(args.image, args.out, names, save_labels=args.save_labels) as outputs:
        for path, read in _tasks(args.image, outputs, network, letterbox):
            try:
                prepared = read()
            except DarknetError as error:  # one bad file should not cost the loaded network
                if args.image and not outputs.is_folder:
                    raise
                log.error("%s", error)
                status = 1
                continue
            started = time.perf_counter()
            found = find_objects(network, prepared, thresh)
            heading = f"{path}: Predicted in {time.perf_counter() - started:f} seconds."
            print("\n".join([heading, *object_lines(found, names, args.ext_output)]))
            outputs.add(path, prepared.image, found)
    return status


def _tasks(image: Path | None, outputs: "Outputs", network: "Network", letterbox: bool) -> Iterator[Task]:
    """Only a folder is read ahead: on standard input, the next name may wait for this one's answer."""
    from pydarknet.detection.inputs import prepare, read_ahead

    def read(path: Path) -> "PreparedImage":
        outputs.check(path)
        return prepare(path, network.settings, letterbox)

    if outputs.is_folder:
        images = read_ahead(outputs.targets, network.settings, letterbox)
        yield from ((path, pending.result) for path, pending in zip(outputs.targets, images, strict=True))
    else:
        yield from ((path, partial(read, path)) for path in ([image] if image else _typed_paths()))


def _typed_paths() -> Iterator[Path]:
    if isinstance(sys.stdin, io.TextIOWrapper):  # a list of names is read like any other text file
        sys.stdin.reconfigure(encoding="utf-8", errors="surrogateescape")
    while True:
        if sys.stdin.isatty():
            print("Enter Image Path: ", end="", flush=True)
        line = sys.stdin.readline()
        if not line:
            return
        if name := typed_path(line.removeprefix("\ufeff").strip()):
            yield Path(name)
