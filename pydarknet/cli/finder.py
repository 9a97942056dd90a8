"""What `detect` and `detector demo` share: their flags, and the network as those set it up."""

import argparse
import re
from time import perf_counter
from typing import TYPE_CHECKING

from pydarknet.cli.arguments import Parser, fraction

if TYPE_CHECKING:
    from pydarknet.detection.find import Detections
    from pydarknet.detection.inputs import PreparedImage
    from pydarknet.formats.data import DataFile


def add_detection_flags(parser: Parser) -> None:
    flag = parser.add_argument
    flag("-thresh", type=fraction, metavar="P", help="the least confidence shown (default: the dialect's)")
    flag("-hier", type=fraction, metavar="P", help="with a tree: how sure a class must be (default: 0.5)")
    flag("-skipclasses", type=class_ranges, default=(), metavar="2,5-8", help="classes to leave out")
    flag("-ext_output", action="store_true", help="print each box, in pixels")
    flag("-fullscreen", action="store_true", help="let the window fill the screen")
    parser.add_detector_flags()


def class_ranges(text: str) -> list[range]:
    parts = [re.fullmatch(r"\s*(\d+)(?:-(\d+))?\s*", part) for part in text.split(",")]
    ranges = [range(int(part[1]), int(part[2] or part[1]) + 1) for part in parts if part]
    if len(ranges) < len(parts) or not all(ranges):
        raise argparse.ArgumentTypeError(f"expected the classes' numbers, such as 2,5-8, got {text}")
    return ranges


class Finder:
    def __init__(self, args: argparse.Namespace, data: "DataFile | None") -> None:
        from pydarknet.cli.lines import lines_of
        from pydarknet.cli.loading import load_detector
        from pydarknet.detection.find import set_hierarchy

        self.network, self.names = load_detector(args, data)
        set_hierarchy(self.network, args.hier)
        dialect = self.network.dialect
        self.thresh = dialect.thresh if args.thresh is None else args.thresh
        self.nms, self.letterbox, self.lines = args.nms, dialect.letterbox, lines_of(dialect)
        self.skipped = [k for k in range(len(self.names)) if any(k in part for part in args.skipclasses)]

    def warm_up(self) -> None:
        """The first pass compiles or loads the kernels, which is no part of an image's time."""
        import numpy as np

        net = self.network.settings
        self.network.forward(np.zeros((1, net.channels, net.height, net.width), np.float32))

    def find(self, prepared: "PreparedImage") -> "tuple[Detections, float]":
        """The objects, and the seconds of the network's pass, which is what C times."""
        from pydarknet.detection.find import objects_in
        from pydarknet.detection.outputs import without

        started = perf_counter()
        outputs = self.network.forward(prepared.input)
        seconds = perf_counter() - started
        found = objects_in(self.network, outputs, prepared, self.thresh, self.nms)
        return without(found, self.skipped), seconds
