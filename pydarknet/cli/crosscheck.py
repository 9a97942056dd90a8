"""`crosscheck CFG [WEIGHTS] [IMAGE]`."""

import argparse
import json
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from pydarknet.cli.arguments import Parser, at_least, fraction
from pydarknet.errors import DarknetError

if TYPE_CHECKING:
    from pydarknet.study.crosscheck.report import Check, Comparison

# How the files of an earlier run begin.
OWN_REPORT = rb'\A\{\s*"format_version": \d+,\s*"setup"'
OWN_DUMP = rb"(?s)\APK.{28}format_version\.npy.*dialect\.npy"


def add_arguments(parser: Parser) -> None:
    parser.add_file("cfg")
    parser.add_file("weights", optional=True, help="the .weights file, or a backbone (default: random)")
    parser.add_file("image", optional=True, help="the image (default: a generated one)")
    flag = parser.add_argument
    for name, text in (
        ("-lib", "your libdarknet.so (default: Debian's)"),
        ("-include", "its darknet.h (default: the one beside it)"),
        ("-json", "write the report here too"),
        ("-dump", "write every layer's output to this .npz file"),
        ("-against", "compare with such an .npz file, and not with C"),
        ("-save_weights", "write the weights that were used, random ones included"),
        ("-data", "for -train, take images and labels from this .data file (default: generated)"),
    ):
        flag(name, type=Path, metavar="FILE", help=text)
    for name, text in (
        ("-train", "also compare N iterations of training"),
        ("-batch", "for -train (default: 2 images in each subdivision)"),
        ("-subdivisions", "for -train (default: the cfg's, but at most 2)"),
        ("-width", "in place of the cfg's"),
        ("-height", "in place of the cfg's"),
    ):
        flag(name, type=at_least(1), metavar="N", help=text)
    flag("-thresh", type=fraction, metavar="P", help="for detections (default: one that some 150 boxes pass)")
    flag("-seed", type=at_least(0), default=0, metavar="N", help="for all that is generated (default: 0)")
    parser.add_network_flags()


def run(args: argparse.Namespace) -> int:
    from dataclasses import fields

    from pydarknet.formats.files import looks_like
    from pydarknet.formats.writing import atomic_write
    from pydarknet.study.crosscheck.run import Request, crosscheck

    if args.weights and not args.image and looks_like(args.weights) == "an image":
        args.weights, args.image = None, args.weights
    _check_flags(args)
    report = crosscheck(Request(**{field.name: getattr(args, field.name) for field in fields(Request)}))
    _print_report(report)
    if args.json:
        with atomic_write(args.json) as file:
            file.write(json.dumps(report.to_json(), indent=1).encode())
    return 0 if report.agrees else 1


def _check_flags(args: argparse.Namespace) -> None:
    from pydarknet.formats.writing import check_outputs

    for name in "data", "batch", "subdivisions":
        if getattr(args, name) and not args.train:
            raise DarknetError(f"-{name} is for comparing training; add -train N")
    for name in "train", "lib", "include":
        if getattr(args, name) and args.against:
            raise DarknetError(f"-{name} is for comparing with C, and -against is for a file; leave one out")
    inputs = [args.cfg, args.weights, args.image, args.lib, args.include, args.against, args.data]
    taken = inputs.copy()
    for name in "json", "dump", "save_weights":
        if out := getattr(args, name):
            if out.resolve() in [path.resolve() for path in taken if path]:
                raise DarknetError(f"-{name} would replace {out}, which is in use; give it another name")
            if out.is_dir() or not out.parent.is_dir():
                raise DarknetError(f"cannot write {out}; give -{name} a file in a folder that exists")
            taken.append(out)
    for name, own in ("json", OWN_REPORT), ("dump", OWN_DUMP):
        check_outputs([getattr(args, name)], own=own, inputs=inputs, remedy=f"give -{name} another name")


def _print_report(report: "Comparison") -> None:
    for name, value in report.setup.items():
        print(f"{name + ':':10}{value}")
    width = max(len(text) for check in report.checks for text in (check.subject, check.table)) + 2
    for table, checks in groupby(report.checks, lambda check: check.table):
        _print_table(table, list(checks), width)

    print()
    if first := report.first_difference:
        subject = " ".join(first.subject.split())
        where = subject if first.layer is None else f"layer {subject}"
        print(f"The first to differ is {where}, under {first.table}{first.note and ': '}{first.note}.")
        if layers := report.layers_that_differ_alone:
            print(f"Layers that differ on the other side's own inputs: {', '.join(map(str, layers))}.")
        if report.hint:
            print(report.hint)
    else:
        known = sum(check.verdict == "known" for check in report.checks)
        print(f"All agree{', except for the known differences above' if known else ''}.")


def _print_table(table: str, checks: "list[Check]", width: int) -> None:
    widest_first = sorted(checks, key=lambda check: -len(check.errors))
    columns = list(dict.fromkeys(column for check in widest_first for column in check.errors))
    print(f"\n{table:{width}}" + "".join(f"{column:>10}" for column in columns))
    for check in checks:
        cells = (
            f"{check.errors[column]:10.1e}" if column in check.errors else " " * 10 for column in columns
        )
        print(f"{check.subject:{width}}{''.join(cells)}  {check.verdict}{check.note and ': '}{check.note}")
