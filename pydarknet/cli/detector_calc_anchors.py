"""`detector calc_anchors DATA`. The flags, the lines and anchors.txt are the AlexeyAB fork's."""

import argparse
from pathlib import Path

from pydarknet.cli.arguments import Parser, at_least
from pydarknet.cli.window import can_show, show_until_key
from pydarknet.errors import log

ANCHORS, COUNTERS, CLOUD = Path("anchors.txt"), Path("counters_per_class.txt"), Path("cloud.png")
MOST_CELLS = 32  # a width up to this counts the cells of a [region] layer


def add_arguments(parser: Parser) -> None:
    parser.add_file("data")
    flag = parser.add_argument
    flag("-num_of_clusters", type=at_least(1), default=5, metavar="N", help="the cfg's `num` (default: 5)")
    for side in ("width", "height"):
        about = f"the cfg's {side}; for [region], in cells"
        flag(f"-{side}", type=at_least(1), required=True, metavar="N", help=about)
    flag("-show", action="store_true", help="draw the sizes and the anchors as cloud.png, and in a window")
    flag("-dont_show", action="store_true", help="open no window")


def run(args: argparse.Namespace) -> None:
    import numpy as np

    from pydarknet.data.dataset import scan
    from pydarknet.formats.data import read_data
    from pydarknet.formats.writing import SIGNATURE, check_outputs, write_together
    from pydarknet.prepare.anchors import anchors_text, average_iou, find_anchors

    data = read_data(args.data)
    inputs = [data.path, data.train, data.valid, data.names_file]
    starts = {ANCHORS: rb"\A\s*[\d.]+,[\d.,\s]+\Z", COUNTERS: rb"\Acounters_per_class = "}
    for path, own in (starts | ({CLOUD: SIGNATURE} if args.show else {})).items():
        check_outputs([path], own=own, inputs=inputs, remedy="move it away")
    dataset = scan(data.require("train"), data.classes, labels_only=True)
    sizes = dataset.boxes[:, 3:] * np.array([args.width, args.height], np.float32)
    anchors = find_anchors(sizes, args.num_of_clusters)
    text = anchors_text(anchors, in_cells=args.width <= MOST_CELLS)
    counters = f"counters_per_class = {', '.join(map(str, dataset.boxes_per_class()))}\n"
    print(
        f"num_of_clusters = {args.num_of_clusters}, width = {args.width}, height = {args.height}\n"
        f"read {len(sizes)} boxes from {len(dataset)} images\n"
        f"{counters}avg IoU = {100 * average_iou(sizes, anchors):.2f} %\n"
        f"anchors = {text}"
    )
    files = {ANCHORS: f"{text}\n".encode(), COUNTERS: counters.encode()}
    if args.show:
        from pydarknet.detection.plots import draw_anchors, pixels_of

        files[CLOUD] = draw_anchors(sizes, anchors, args.width, args.height)
    write_together(files)
    log.info("Saved %s", ", ".join(map(str, files)))
    if args.show and not args.dont_show and can_show():
        show_until_key("clusters", pixels_of(files[CLOUD]))
