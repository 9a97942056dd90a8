"""`init FOLDER -from CFG`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from pydarknet.cli.arguments import Parser, at_least, fraction
from pydarknet.errors import DataError
from pydarknet.shell import pydarknet_command

if TYPE_CHECKING:
    from pydarknet.data.dataset import Dataset
    from pydarknet.formats.data import DataFile
    from pydarknet.network.architecture import Architecture


def add_arguments(parser: Parser) -> None:
    flag = parser.add_argument
    flag("source", metavar="FOLDER", type=Path, help="labelled images; or a .data file, to keep its split")
    about = "the cfg to start from (default: yolov3-tiny.cfg)"
    flag("-from", dest="cfg", type=Path, default=Path("yolov3-tiny.cfg"), metavar="CFG", help=about)
    parser.add_job_name_flag("the folder's name")
    flag("-names", type=Path, metavar="FILE", help="the classes (default: its .names file or classes.txt)")
    flag("-valid", type=fraction, default=0.2, metavar="SHARE", help="the images held out (default: 0.2)")
    flag("-seed", type=at_least(0), default=0, metavar="N", help="fixes split and anchors (default: 0)")
    for side in ("width", "height"):
        flag(f"-{side}", type=at_least(1), metavar="N", help=f"the input's {side} (default: the cfg's)")
    flag("-batch", type=at_least(1), metavar="N", help="images per iteration (default: 16 or 64)")
    flag("-max_batches", type=at_least(1), metavar="N", help="iterations (default: 100 epochs, 2000 or more)")
    parser.add_dialect_flag()


def run(args: argparse.Namespace) -> None:
    from pydarknet.formats.data import read_data
    from pydarknet.network.architecture import open_architecture
    from pydarknet.prepare.folder import split_folder
    from pydarknet.prepare.generate_cfg import Overrides, generate_cfg
    from pydarknet.prepare.job import write_new

    template = open_architecture(args.cfg, args.dialect)
    if args.source.is_dir():
        name = args.out or _name_for(args.source)
        pending, dataset = split_folder(args.source, name, args.names, args.valid, args.seed)
        data_path, validates = f"{name}.data", f"{name}_valid.txt" in pending
    else:
        data = read_data(args.source)
        name = args.out or _name_for(data.path.with_suffix(""))
        pending, dataset = {}, _training_set(data)
        data_path, validates = str(data.path), data.valid is not None

    overrides = Overrides(args.width, args.height, args.batch, args.max_batches, args.seed)
    pending[f"{name}.cfg"] = generate_cfg(template, dataset, overrides)
    write_new(pending, "choose another name with -out")
    print(f"Wrote {', '.join(path for path in pending if path.startswith((f'{name}.', f'{name}_')))}")
    flags = ["-map"] * validates + ["-dialect", args.dialect] * (args.dialect != "auto")
    _print_next_steps(template, ["detector", "train", data_path, f"{name}.cfg"], flags)


def _name_for(source: Path) -> str:
    """For cells/images, cells. It has no dot, at which checkpoints' names would end."""
    from pydarknet.formats.labels import IMAGE_FOLDERS

    source = source.resolve()
    return (source.parent.name if source.name in IMAGE_FOLDERS else source.name).replace(".", "-") or "job"


def _training_set(data: "DataFile") -> "Dataset":
    from pydarknet.data.dataset import scan
    from pydarknet.formats.data import read_names

    classes = data.classes or (data.names_file and len(read_names(data.names_file)))
    if not classes:
        raise DataError(
            f"{data.path} does not say how many classes there are; add a line such as classes = 3"
        )
    return scan(data.require("train"), classes)


def _print_next_steps(template: "Architecture", train: list[str], flags: list[str]) -> None:
    stem, shared = template.path.stem, template.heads[0].index - 1
    backbone = f"{stem}.conv.{shared}"
    places = Path(f"{stem}.weights"), template.path.with_suffix(".weights")
    weights = next((path for path in places if path.is_file()), places[0])
    print(
        f"To train from random weights:\n  {pydarknet_command(*train, *flags)}\n"
        f"If you have {weights}, its first layers make a far better start:\n"
        f"  {pydarknet_command('partial', template.path, weights, backbone, shared)}\n"
        f"  {pydarknet_command(*train, backbone, *flags)}"
    )
