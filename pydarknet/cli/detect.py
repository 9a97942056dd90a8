"""`detect CFG WEIGHTS [IMAGE]`."""

import argparse
import io
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pydarknet.cli.arguments import Parser, typed_path
from pydarknet.cli.finder import Finder, add_detection_flags
from pydarknet.cli.window import can_show, show_until_key
from pydarknet.errors import DarknetError, log

if TYPE_CHECKING:
    from pydarknet.detection.inputs import PreparedImage
    from pydarknet.detection.outputs import Outputs
    from pydarknet.formats.data import DataFile


# An image's path, and the function that reads it.
Task = tuple[Path, Callable[[], "PreparedImage"]]


def add_arguments(parser: Parser) -> None:
    parser.add_file("cfg")
    parser.add_file("weights")
    parser.add_file("image", optional=True)
    flag = parser.add_argument
    about = "the picture to write, or for a folder the folder (default: predictions); or NAME.json"
    flag("-out", type=typed_path, metavar="NAME", help=about)
    flag("-save_labels", action="store_true", help="write a label file for each image that has none")
    add_detection_flags(parser)


def run(args: argparse.Namespace, data: "DataFile | None" = None) -> int:
    from pydarknet.detection.draw import draw_detections
    from pydarknet.detection.outputs import Outputs, shown

    finder = Finder(args, data)
    network, names = finder.network, finder.names
    status = 0
    with Outputs(args.image, args.out, names, network.dialect, save_labels=args.save_labels) as outputs:
        names_a_picture = args.out and not outputs.json  # then the original opens no window
        showing = can_show() and not (args.dont_show or outputs.is_folder or names_a_picture)
        finder.warm_up()
        for path, read in _tasks(args.image, outputs, finder):
            try:
                prepared = read()
            except DarknetError as error:  # one bad file should not cost the loaded network
                if args.image and not outputs.is_folder:
                    raise
                log.error("%s", error)
                status = 1
                continue
            found, seconds = finder.find(prepared)
            visible = shown(found, names)
            print(
                "\n".join(finder.lines.image_lines(network, path, seconds, visible, names, args.ext_output))
            )
            outputs.add(path, prepared.image, found)
            if showing:
                drawn = draw_detections(prepared.image, visible.detections(names))
                showing = show_until_key("predictions", drawn, fullscreen=args.fullscreen)
    return status


def _tasks(image: Path | None, outputs: "Outputs", finder: Finder) -> Iterator[Task]:
    """Only a folder is read ahead: on standard input, the next name may wait for this one's answer."""
    from pydarknet.detection.inputs import prepare, read_ahead

    def read(path: Path) -> "PreparedImage":
        outputs.check(path)
        return prepare(path, finder.network.settings, finder.letterbox)

    if outputs.is_folder:
        images = read_ahead(outputs.targets, finder.network.settings, finder.letterbox)
        yield from ((path, pending.result) for path, pending in zip(outputs.targets, images, strict=True))
    else:
        yield from ((path, partial(read, path)) for path in ([image] if image else typed_paths()))


def typed_paths() -> Iterator[Path]:
    """As in C, the prompt goes into a pipe too: scripts wait for it, and split the output at it."""
    if isinstance(sys.stdin, io.TextIOWrapper):  # a list of names is read like any other text file
        sys.stdin.reconfigure(encoding="utf-8", errors="surrogateescape")
    while True:
        print("Enter Image Path: ", end="", flush=True)
        line = sys.stdin.readline()
        if not line:
            return
        if name := typed_path(line.removeprefix("\ufeff").strip()):
            yield Path(name)
