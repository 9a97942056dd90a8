"""`classifier valid DATA CFG WEIGHTS`. As in C, each line has the accuracy so far."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from pydarknet.cli.arguments import Parser
from pydarknet.cli.classifier_predict import add_classifier_arguments, open_classifier

if TYPE_CHECKING:
    import numpy as np


def add_arguments(parser: Parser) -> None:
    add_classifier_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from pydarknet.classification.dataset import read_labels, scan_classes, top_of
    from pydarknet.classification.evaluate import Accuracy, evaluate
    from pydarknet.cli.loading import load_weights
    from pydarknet.dialect import ALEXEYAB
    from pydarknet.formats.data import read_data

    data, architecture = read_data(args.data), open_classifier(args)
    labels, is_fork = read_labels(architecture, data), architecture.dialect.name == ALEXEYAB.name
    dataset, k = scan_classes(data.require("valid"), labels), top_of(data, architecture.classes)
    network = load_weights(args, architecture)

    def show(path: Path, truth: int, probabilities: "np.ndarray", so_far: Accuracy) -> None:
        if not is_fork:
            print(f"{path}, {truth}, " + "".join(f"{value:f}, " for value in probabilities[:2]))
        print(f"{so_far.count - 1}: top 1: {so_far.top1:f}, top {k}: {so_far.topk:f}")

    if is_fork:
        print(" TOP calculation...\n")
    evaluate(network, dataset, k, show)
