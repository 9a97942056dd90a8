"""`quickstart`: the whole workflow on generated images, by the commands that a user would type."""

import argparse
import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path

from pydarknet.cli import main
from pydarknet.cli.arguments import Parser, at_least
from pydarknet.shell import pydarknet_command

COLUMNS, ROWS = 4, 2  # of held-out images in the picture


def add_arguments(parser: Parser) -> None:
    flag = parser.add_argument
    flag("-seed", type=at_least(0), default=0, metavar="N", help="fixes images and training (default: 0)")
    parser.add_network_flags()


def run(args: argparse.Namespace) -> int:
    from pydarknet.data.shapes import write_job

    folder = _new_folder()
    print(f"Drawing circles, squares and triangles, with their labels, in {folder}/")
    try:
        write_job(folder, args.seed)
    except BaseException:
        shutil.rmtree(folder)  # it is new, and half a data set is of no use
        raise

    data, cfg = folder / "shapes.data", folder / "shapes.cfg"
    weights = folder / "backup" / "shapes_final.weights"
    flags = [
        word
        for name in ("dialect", "device", "threads")
        if getattr(args, name) not in ("auto", None)
        for word in (f"-{name}", getattr(args, name))
    ]
    for command in (["train", data, cfg, "-seed", args.seed], ["map", data, cfg, weights]):
        words = ["detector", *map(str, command + flags)]
        print(f"\n$ {pydarknet_command(*words)}")
        if status := main(words):
            return status

    picture = _draw_held_out(folder, cfg, weights, args)
    print(f"\nThat mAP is on images that training never saw. {picture} shows some, with their detections.")
    another = pydarknet_command(
        "detector", "test", data, cfg, weights, folder / "images/valid_099.jpg", *flags
    )
    print(f"Try another:\n  {another}")
    return 0


def _new_folder() -> Path:
    """quickstart/, or if that is taken quickstart-2/, and so on."""
    numbers = count(1)
    while True:
        number = next(numbers)
        folder = Path("quickstart" if number == 1 else f"quickstart-{number}")
        with suppress(FileExistsError):
            folder.mkdir()
            return folder


def _draw_held_out(folder: Path, cfg: Path, weights: Path, args: argparse.Namespace) -> Path:
    import numpy as np

    from pydarknet.api import load_network
    from pydarknet.data.images import read_image
    from pydarknet.detection.draw import draw_detections
    from pydarknet.detection.pictures import write_picture
    from pydarknet.formats.data import read_list

    names = folder / "shapes.names"
    net = load_network(
        cfg, weights, names=names, dialect=args.dialect, device=args.device, threads=args.threads
    )
    images = [read_image(path) for path in read_list(folder / "valid.txt")[: COLUMNS * ROWS]]
    tiles = [np.pad(draw_detections(image, net.detect(image)), ((2, 2), (2, 2), (0, 0))) for image in images]
    picture = folder / "predictions.png"
    write_picture(picture, np.vstack([np.hstack(tiles[row::ROWS]) for row in range(ROWS)]))
    return picture
