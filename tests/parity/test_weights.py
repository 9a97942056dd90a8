import nets
import numpy as np
import pytest
from checks import table

from pydarknet.formats.weights import read_header
from pydarknet.study.crosscheck.inference import compare_inference, generated_picture
from pydarknet.study.crosscheck.pictures import DETECTIONS
from pydarknet.study.crosscheck.report import Comparison, Verdict
from pydarknet.study.crosscheck.samples import random_batches
from pydarknet.study.crosscheck.trainer import CTrainer
from pydarknet.training.step import commit_step


def test_weights_that_we_trained_give_the_same_detections_in_c(make_case, darknet, tmp_path):
    case = make_case(nets.residual_net(1))
    network = case.network()
    for batch in random_batches(case.architecture, 2, 0):
        commit_step(network, network.accumulate(*batch))
    network.save_weights(tmp_path / "ours.weights")

    trained = make_case(nets.residual_net(1), tmp_path / "ours.weights")
    assert not trained.is_random
    report = Comparison(checks=compare_inference(trained, darknet, generated_picture(trained))[0])
    assert report.agrees
    for check in table(report, DETECTIONS):
        assert check.verdict == Verdict.AGREES
        assert int(check.note.split()[0]) > 20

    darknet.c.save(tmp_path / "again.weights")
    assert (tmp_path / "again.weights").read_bytes() == (tmp_path / "ours.weights").read_bytes()


@pytest.mark.parametrize("iteration", [0, 500_200])
def test_cs_weights_survive_load_then_save_byte_for_byte(iteration, make_case, darknet, tmp_path):
    cfg = nets.varied_net(0, for_training=True)
    case = make_case(cfg)
    CTrainer(case, darknet, iteration).step(random_batches(case.architecture, 1, 0)[0])
    darknet.c.save(tmp_path / "c.weights")
    assert read_header(tmp_path / "c.weights")[0].seen == 4 * (iteration + 1)

    network = make_case(cfg, tmp_path / "c.weights").network()
    net = network.settings
    network.forward(np.zeros((1, net.channels, net.height, net.width), np.float32))  # folds batch norm
    network.save_weights(tmp_path / "ours.weights")
    assert (tmp_path / "ours.weights").read_bytes() == (tmp_path / "c.weights").read_bytes()
