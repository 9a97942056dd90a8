"""These need no C. `tools/record_parity.py` took their numbers from Debian's libdarknet."""

from pathlib import Path

import numpy as np
import pytest

from pydarknet.study.crosscheck.dumps import compare_dump, dump_input, read_dump
from pydarknet.study.crosscheck.report import Comparison, relative_error
from pydarknet.study.crosscheck.trainer import our_parameters
from pydarknet.study.crosscheck.training import change_error
from pydarknet.training.step import commit_step

RECORDED = Path(__file__).parent / "recorded"


def test_every_layer_gives_what_c_gave(make_case):
    case = make_case(RECORDED / "varied.cfg", RECORDED / "varied.weights")
    dump = read_dump(RECORDED / "varied.npz")
    report = Comparison(checks=compare_dump(case, dump, dump_input(case, dump)))
    assert len(dump.outputs) == len(case.layers)
    assert report.first_difference is None


def test_training_gives_what_fixed_c_gave(make_case):
    recorded = np.load(RECORDED / "residual.npz")
    images, truths = recorded["pixels"] / np.float32(255), list(recorded["truths"])
    network = make_case(RECORDED / "residual.cfg", RECORDED / "residual.weights").network()
    before = our_parameters(network)

    for head, loss in zip(network.heads, network.loss(images[:2], truths[:2]), strict=True):
        assert relative_error(loss.delta, recorded[f"delta_{head.index}"]) <= 1e-4
    losses = [commit_step(network, network.accumulate(images, truths)).loss for _ in recorded["losses"]]
    assert losses == pytest.approx(recorded["losses"], rel=1e-4)

    ours = our_parameters(network)
    theirs = our_parameters(make_case(RECORDED / "residual.cfg", RECORDED / "trained.weights").network())
    assert change_error(before, ours, theirs) <= 2e-3
    assert change_error(before, ours, theirs, learned=False) <= 1e-4
