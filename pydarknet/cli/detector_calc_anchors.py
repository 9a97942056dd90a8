"""`detector calc_anchors DATA`. The flags, the lines and anchors.txt are the AlexeyAB fork's."""

import argparse

from pydarknet.cli.arguments import Parser, at_least
from pydarknet.errors import log

MOST_CELLS = 32  # a width up to this counts the cells of a [region] layer


def add_arguments(parser: Parser) -> None:
    parser.add_file("data")
    flag = parser.add_argument
    flag("-num_of_clusters", type=at_least(1), default=5, metavar="N", help="the cfg's `num` (default: 5)")
    for side in ("width", "height"):
        about = f"the cfg's {side}; for [region], in cells"
        flag(f"-{side}", type=at_least(1), required=True, metavar="N", help=about)
    flag("-dont_show", action="store_true", help="accepted for the fork's sake; no window is opened")


def run(args: argparse.Namespace) -> None:
    import numpy as np

    from pydarknet.data.dataset import scan
    from pydarknet.formats.data import read_data
    from pydarknet.formats.writing import atomic_write, check_outputs
    from pydarknet.prepare.anchors import anchors_text, average_iou, find_anchors

    data = read_data(args.data)
    inputs = [data.path, data.train, data.valid, data.names_file]
    check_outputs(["anchors.txt"], own=rb"\A\s*[\d.]+,[\d.,\s]+\Z", inputs=inputs, remedy="move it away")
    dataset = scan(data.require("train"), data.classes, labels_only=True)
    sizes = dataset.boxes[:, 3:] * np.array([args.width, args.height], np.float32)
    anchors = find_anchors(sizes, args.num_of_clusters)
    text = anchors_text(anchors, in_cells=args.width <= MOST_CELLS)
    print(
        f"num_of_clusters = {args.num_of_clusters}, width = {args.width}, height = {args.height}\n"
        f"read {len(sizes)} boxes from {len(dataset)} images\n"
        f"counters_per_class = {', '.join(map(str, dataset.boxes_per_class()))}\n"
        f"avg IoU = {100 * average_iou(sizes, anchors):.2f} %\n"
        f"anchors = {text}"
    )
    with atomic_write("anchors.txt") as file:
        file.write(f"{text}\n".encode())
    log.info("Saved anchors.txt")
