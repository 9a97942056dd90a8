"""`detector check DATA [CFG]`."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager

from pydarknet.cli.arguments import Parser
from pydarknet.errors import DarknetError, DataError, log


def add_arguments(parser: Parser) -> None:
    parser.add_file("data")
    parser.add_file("cfg", optional=True, help="also check that this network can be trained on the data")
    parser.add_dialect_flag()


def run(args: argparse.Namespace) -> None:
    from pydarknet.data.check import check_lists
    from pydarknet.detection.names import require_same_classes
    from pydarknet.formats.data import read_data, read_names
    from pydarknet.layers.detection_head import detection_heads
    from pydarknet.network.architecture import open_architecture
    from pydarknet.training.checks import check_cfg

    data = read_data(args.data)
    problems: list[str] = []
    names = architecture = None
    if data.names_file and not data.names_file.exists():
        log.warning("%s does not exist; training can go on, but detection needs it", data.names_file)
    elif data.names_file:
        with _collected(problems):
            names = read_names(data.names_file)
    if args.cfg:
        with _collected(problems):
            architecture = open_architecture(args.cfg, args.dialect)
            check_cfg(architecture)
    with _collected(problems):
        require_same_classes(architecture, data, names)

    classes = data.classes or len(names or ()) or (architecture.classes if architecture else None)
    report = check_lists(data, classes)
    heads = detection_heads(architecture.heads) if architecture else []
    if heads and "train" in report.datasets:
        report.datasets["train"].note_max(heads[-1].max_boxes)
    for dataset in report.datasets.values():
        print(dataset.summary(names))
    if problems := problems + report.problems:
        raise DataError("\n\n".join([f"problems found: {len(problems)}", *problems]))
    print("Nothing here would stop training.")


@contextmanager
def _collected(problems: list[str]) -> Iterator[None]:
    try:
        yield
    except DarknetError as error:
        problems.append(str(error))
