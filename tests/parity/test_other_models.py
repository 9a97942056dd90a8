"""The layers of classifiers, YOLOv1, YOLO9000 and the fork's rarer models, against C."""

import struct

import classifiers
import pytest
import rare_nets
from checks import table, worst

from pydarknet.study.crosscheck.forward import LAYERS
from pydarknet.study.crosscheck.given_inputs import GIVEN_INPUTS, LOSSES
from pydarknet.study.crosscheck.inference import compare_inference, generated_picture
from pydarknet.study.crosscheck.pictures import DETECTIONS
from pydarknet.study.crosscheck.report import Comparison, Verdict
from pydarknet.study.crosscheck.samples import random_batches
from pydarknet.study.crosscheck.training import compare_training

NETS = classifiers.NETS | rare_nets.NETS
YOLOV1, TREES = ["yolov1", "yolov1 defaults"], ["yolo9000", "tree classifier"]


@pytest.fixture(autouse=True)
def _tree(tmp_path):
    (tmp_path / "small.tree").write_text(rare_nets.TREE)


def assert_infers_as(case, library):
    report = Comparison(checks=compare_inference(case, library, generated_picture(case))[0])
    assert report.first_difference is None
    assert worst(report, LAYERS, "chained") <= 1e-5
    if case.heads[-1].task == "detector":
        assert not table(report, DETECTIONS)[0].note.startswith("0 here")


@pytest.mark.parametrize("name", [*classifiers.NETS, *YOLOV1, *TREES])
def test_inference_is_the_originals(name, make_case, darknet):
    assert_infers_as(make_case(NETS[name]), darknet)


@pytest.mark.parametrize("name", sorted(NETS.keys() - {"plain weights"}))  # the fork exits on that one
def test_inference_is_the_forks(name, make_case, fork):
    assert_infers_as(make_case(NETS[name], dialect="alexeyab"), fork)


@pytest.mark.parametrize("name", [*sorted(classifiers.NETS.keys() - {"crop"}), *YOLOV1])
def test_training_is_the_originals(name, make_case, darknet):
    case = make_case(NETS[name])
    report = Comparison(checks=compare_training(case, darknet, random_batches(case.architecture, 2, 0), 0))
    assert {check.verdict for check in report.checks} == {Verdict.AGREES, Verdict.MEASURED}
    assert max(worst(report, LOSSES, column) for column in ("output", "delta", "cost")) <= 1e-5
    assert max(worst(report, GIVEN_INPUTS, column) for column in ("delta", "gradient", "update")) <= 1e-4


def test_the_oldest_header_transposes_connected_layers_as_in_c(make_case, darknet, tmp_path):
    """It holds a learning rate, a momentum, a decay and a 32-bit count of images."""
    floats = make_case(NETS["normalized"]).weights.read_bytes()[20:]
    (tmp_path / "old.weights").write_bytes(struct.pack("<3fi", 0.01, 0.9, 0.0005, 7) + floats)
    case = make_case(NETS["normalized"], tmp_path / "old.weights")
    assert not case.is_random
    assert_infers_as(case, darknet)
