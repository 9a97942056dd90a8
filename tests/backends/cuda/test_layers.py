"""The layers of classifiers, YOLOv1 and the fork's rarer models, against the reference."""

import classifiers
import numpy as np
import pytest
import rare_nets
from backends.cuda.devices import open_device
from backends.cuda.test_network import assert_close, momentum

from pydarknet.backends.reference import Ops
from pydarknet.network.architecture import Architecture
from pydarknet.network.network import Network
from pydarknet.study.crosscheck.samples import lively_parameters, random_batches


@pytest.mark.parametrize("name", ["connected", "softmax and cost", "crop"])
def test_a_classifier_trains_and_predicts_as_the_reference(cuda, name, tmp_path):
    (tmp_path / "net.cfg").write_text(classifiers.NETS[name])
    architecture = Architecture(tmp_path / "net.cfg")
    both = [Network(architecture, lively_parameters(architecture, 0), device=ops) for ops in (cuda, Ops())]
    images = np.random.default_rng(0).random((4, 3, 7, 9), np.float32)
    truths = [0, 4, [[1, 0.7], [2, 0.3]], [[3, 0.9], [-1, 0.02]]]
    for _ in range(2):
        costs = (np.array([x.cost for x in np.ravel(net.accumulate(images, truths))]) for net in both)
        assert_close(*costs, 1e-4)
        for net in both:
            net.update(0.01)
    assert_close(*map(momentum, both), 1e-4)
    assert_close(*(net.forward(images)[-1] for net in both), 1e-4)


@pytest.mark.parametrize("name", ["yolov1", "gaussian", "gaussian giou", "fork layers", "shortcuts"])
def test_a_rare_detector_trains_and_predicts_as_the_reference(cuda, name, tmp_path):
    rare_nets.assert_same_training(*(rare_nets.network(name, tmp_path, ops) for ops in (cuda, Ops())))


@pytest.mark.parametrize("name", ["yolo9000", "tree classifier"])
def test_a_tree_predicts_as_the_reference(cuda, name, tmp_path):
    images = np.random.default_rng(0).random((2, 3, 8, 12), np.float32)
    assert_close(*(rare_nets.network(name, tmp_path, ops).forward(images)[0] for ops in (cuda, Ops())), 1e-4)


@pytest.mark.parametrize("name", ["yolov1", "fork layers", "shortcuts"])
def test_bfloat16_maps_differ_by_a_few_roundings(name, tmp_path):
    both = [rare_nets.network(name, tmp_path, ops) for ops in (open_device("kernels-on-host", "bf16"), Ops())]
    ((images, truths),) = random_batches(both[0].architecture, 1, 0)
    assert_close(*(net.forward(images)[0] for net in both), 4 * 2**-7)
    for net in both:
        net.accumulate(images, truths)
        net.update(0.001)
    found, expected = map(momentum, both)
    assert found @ expected > 0.98 * np.linalg.norm(found) * np.linalg.norm(
        expected
    )  # rounding crosses kinks
