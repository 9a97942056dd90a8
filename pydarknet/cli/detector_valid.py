"""`detector valid DATA CFG WEIGHTS`."""

import argparse
import time
from typing import TYPE_CHECKING

from pydarknet.cli.arguments import Parser, typed_path
from pydarknet.cli.console import progress_bar
from pydarknet.errors import DataError, log

if TYPE_CHECKING:
    from pathlib import Path

    from pydarknet.detection.results import Findings
    from pydarknet.network.network import Network


def add_arguments(parser: Parser) -> None:
    for kind in ("data", "cfg", "weights"):
        parser.add_file(kind)
    parser.add_argument(
        "-out", type=typed_path, metavar="NAME", help="in place of comp4_det_test_ or coco_results"
    )
    parser.add_detector_flags(nms=None)


def run(args: argparse.Namespace) -> None:
    from pydarknet.cli.loading import load_detector
    from pydarknet.detection.find import set_hierarchy
    from pydarknet.detection.results import DEFAULT_NAMES, write_results
    from pydarknet.formats.data import read_data, read_list
    from pydarknet.formats.writing import make_folder

    data = read_data(args.data)
    kind = data.section.choice("eval", DEFAULT_NAMES, "voc")
    paths = read_list(data.require("valid"))  # a test set has no labels
    network, names = load_detector(args, data)
    set_hierarchy(network, map_file=data.class_map)
    make_folder((data.results / f"{args.out}_").parent)
    started = time.perf_counter()
    findings = _findings(network, paths, args.nms or network.dialect.valid_nms)
    inputs = [data.path, data.train, data.valid, data.difficult, data.names_file]
    first, *others = write_results(kind, data.results, args.out, paths, names, findings, inputs)
    log.info("Total Detection Time: %f Seconds", time.perf_counter() - started)
    print(f"Saved {first}" + (f", and {len(others)} more for the other classes" if others else ""))


def _findings(network: "Network", paths: "list[Path]", nms: float) -> "Findings":
    from pydarknet.detection.evaluate import prepare_all
    from pydarknet.detection.find import find_objects

    dialect, read = network.dialect, 0
    with progress_bar("Detecting", len(paths)) as advance:
        for index, prepared in enumerate(prepare_all(paths, network, dialect.letterbox)):
            if prepared:
                read += 1
                yield index, find_objects(network, prepared, dialect.valid_thresh, nms)
            advance()
    if not read:
        raise DataError("no image can be read; paths start from the working folder, or else from the list's")
