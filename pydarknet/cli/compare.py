"""`compare HISTORY.csv...`."""

import argparse
from pathlib import Path

from pydarknet.cli.arguments import Parser
from pydarknet.errors import DarknetError, log


def add_arguments(parser: Parser) -> None:
    flag = parser.add_argument
    flag("histories", metavar="HISTORY.csv", type=Path, nargs="+", help="from the runs' backup folders")
    about = "the chart (default: compare.png)"
    flag("-out", type=Path, default=Path("compare.png"), metavar="FILE.png", help=about)


def run(args: argparse.Namespace) -> None:
    from pydarknet.formats.writing import SIGNATURE, atomic_write, check_outputs
    from pydarknet.study.compare import name_runs, read_history, table
    from pydarknet.training.chart import draw_comparison

    if args.out.suffix.lower() != ".png":
        raise DarknetError(f"the chart is a PNG file, and -out is {args.out}; end its name with .png")
    check_outputs([args.out], own=SIGNATURE, inputs=args.histories, remedy="name another file with -out")
    runs = dict(zip(name_runs(args.histories), map(read_history, args.histories), strict=True))
    print(table(runs))
    with atomic_write(args.out) as file:
        file.write(draw_comparison(runs))
    log.info("Saved the chart as %s", args.out)
