"""`detector map DATA CFG WEIGHTS`. The lines are the AlexeyAB fork's, so that its log parsers work."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from pydarknet.cli.arguments import Parser, at_least, fraction, require_extra
from pydarknet.cli.console import progress_bar
from pydarknet.errors import log

if TYPE_CHECKING:
    from pydarknet.data.dataset import Dataset
    from pydarknet.detection.evaluate import Evaluation


def add_arguments(parser: Parser) -> None:
    for kind in ("data", "cfg", "weights"):
        parser.add_file(kind)
    flag = parser.add_argument
    flag("-iou_thresh", type=fraction, default=0.5, metavar="IOU", help="a match's overlap (default: 0.5)")
    flag("-points", type=points, default=0, metavar="N", help="11 for VOC 2007, 101 for COCO, 0 for the area")
    flag("-thresh", type=fraction, default=0.25, metavar="P", help="for TP, FP and FN only (default: 0.25)")
    flag("-coco", action="store_true", help="also give AP50:95 and COCO's other figures")
    flag("-report", type=Path, metavar="FILE.html", help="write a page that shows where the detector fails")
    flag("-json", type=Path, metavar="FILE", help="write that page's data")
    parser.add_detector_flags()


def points(text: str) -> int:
    return 0 if int(text) == 0 else at_least(2)(text)


def run(args: argparse.Namespace) -> None:
    from pydarknet.cli.loading import load_detector
    from pydarknet.detection.evaluate import evaluate, scan_validation
    from pydarknet.detection.pictures import CHART
    from pydarknet.formats.data import read_data
    from pydarknet.formats.writing import check_outputs, make_folder
    from pydarknet.study.report import check_report_files

    if args.coco:
        require_extra("coco", module="faster_coco_eval", purpose="-coco")
    data = read_data(args.data)
    network, names = load_detector(args, data)
    dataset, difficult = scan_validation(data, len(names))
    log.info("%s", dataset.summary(names))
    picture = data.results / f"{args.weights.stem}_pr.png"
    check_outputs([picture], own=CHART, remedy=f"move it, or name another `results` folder in {data.path}")
    check_report_files(args.report, args.json)
    make_folder(data.results)
    letterbox = network.dialect.letterbox
    log.info("Images are %s", "letterboxed" if letterbox else "stretched")
    with progress_bar("Detecting", len(dataset)) as advance:
        evaluation = evaluate(
            network,
            dataset,
            letterbox=letterbox,
            iou_thresh=args.iou_thresh,
            nms=args.nms,
            difficult=difficult,
            advance=advance,
        )
    _print_evaluation(evaluation, names, args)
    if args.coco:
        _print_coco(evaluation, dataset, difficult)
    if args.report or args.json:
        from pydarknet.detection.report import make_report
        from pydarknet.study.report import write_report_files

        size = network.settings.width, network.settings.height
        rules = {key: getattr(args, key) for key in ("thresh", "iou_thresh", "points")}
        report = make_report(
            evaluation, dataset, names, size, letterbox=letterbox, difficult=difficult, **rules
        )
        report["about"] = {
            "Weights": str(args.weights),
            "Network": str(args.cfg),
            "Images": str(dataset.list_path),
        }
        write_report_files(report, args.report, args.json)

    from pydarknet.detection.plots import write_curves  # matplotlib is slow to import: the figures go first

    write_curves(picture, evaluation, names, args.iou_thresh, args.points)
    log.info("Saved the precision-recall curves as %s", picture)


def _print_coco(evaluation: "Evaluation", dataset: "Dataset", difficult: "Dataset | None") -> None:
    from pydarknet.detection.coco import coco_figures

    print("\n By COCO's rules:")
    for name, value in coco_figures(evaluation.findings, dataset, difficult).items():
        print(f"  {name:9} = {'no such boxes' if value is None else f'{100 * value:.2f} %'}")


def _print_evaluation(evaluation: "Evaluation", names: list[str], args: argparse.Namespace) -> None:
    from pydarknet.cli.lines.fork import evaluation_lines

    print("\n".join(evaluation_lines(evaluation, names, args.thresh, args.iou_thresh, args.points)))
    if absent := [
        name for name, ranking in zip(names, evaluation.classes, strict=True) if not ranking.truths
    ]:
        log.warning("these classes have no labelled box, and count as 0 in the mean: %s", ", ".join(absent))
