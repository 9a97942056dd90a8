"""`detector recall DATA CFG WEIGHTS`. The lines are C's."""

import argparse

from pydarknet.cli.arguments import Parser


def add_arguments(parser: Parser) -> None:
    for kind in ("data", "cfg", "weights"):
        parser.add_file(kind)
    parser.add_detector_flags(nms=0.4)


def run(args: argparse.Namespace) -> None:
    from pydarknet.cli.loading import load_detector
    from pydarknet.data.dataset import scan
    from pydarknet.detection.recall import tally_recall
    from pydarknet.formats.data import read_data

    data = read_data(args.data)
    valid = data.require("valid")
    network, names = load_detector(args, data)
    letterbox = bool(args.letter_box)  # both Cs stretch here
    for tally in tally_recall(network, scan(valid, len(names)), letterbox, args.nms):
        truths = max(tally.truths, 1)
        print(
            f"{tally.images - 1:5} {tally.recalled:5} {tally.truths:5}\t"
            f"RPs/Img: {tally.proposals / tally.images:.2f}\t"
            f"IOU: {tally.iou_sum / truths:.2%}\tRecall:{tally.recalled / truths:.2%}"
        )
