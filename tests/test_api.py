import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from jobs import CFG, edit, make_job

import pydarknet
from pydarknet.cli import main
from pydarknet.data.images import read_image

IMAGE = "job/images/valid_000.jpg"
IMAGES = np.random.default_rng(0).random((4, 3, 32, 32), np.float32)
TRUTHS = [np.float32([[1, 0.5, 0.5, 0.3, 0.3]])] * 3 + [np.empty((0, 5), np.float32)]


@pytest.fixture
def net(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_job()
    edit(probability=0, batch_normalize=0)
    pydarknet.load_network(CFG).save_weights("random.weights")
    return pydarknet.load_network(CFG, "random.weights", names="job/shapes.names")


def test_the_import_is_light_and_the_loss_is_reachable():
    script = "import sys, pydarknet; assert 'numpy' not in sys.modules; pydarknet.loss.yolo.entry_index"
    subprocess.run([sys.executable, "-c", script], cwd=Path(pydarknet.__file__).parents[1], check=True)


def test_a_step_reports_the_cost_per_image_and_the_rate_of_iteration_1(net):
    cost = net.loss(IMAGES, TRUTHS)[0].cost
    step = net.train_step(IMAGES, TRUTHS)
    assert step.loss == pytest.approx(cost / 4, rel=1e-5)
    assert (step.iteration, step.rate, net.seen) == (1, 0.001 * (1 / 4) ** 4, 4)
    assert step.heads[0].count == 3


def test_a_loss_that_is_not_finite_changes_nothing(net):
    with pytest.raises(pydarknet.TrainingError, match="iteration 1"):
        net.train_step(IMAGES * np.nan, TRUTHS)
    fresh = pydarknet.load_network(CFG)
    for model in (net, fresh):
        model.train_step(IMAGES, TRUTHS)
    np.testing.assert_array_equal(net.forward(IMAGES)[0], fresh.forward(IMAGES)[0])


def test_paths_arrays_and_lists_give_the_same_detections(net):
    expected = net.detect(IMAGE, thresh=0.1)
    image = read_image(IMAGE)
    with_alpha = np.dstack([image, image[:, :, 0]])
    assert net.detect([Path(IMAGE), image, with_alpha] * 3, thresh=0.1) == [expected] * 9
    assert net.detect(image / 255, thresh=0.1)[0].box == pytest.approx(expected[0].box, abs=1e-3)
    assert expected[0].name == ("circle", "square", "triangle")[expected[0].class_id]
    assert expected == sorted(expected, key=lambda detection: -detection.confidence)
    assert net.detect(IMAGE, thresh=1) == net.detect([]) == []


@pytest.mark.parametrize("image", [np.full((8, 8, 3), 255.0), np.zeros((3, 8, 8)), np.zeros((8, 8, 3), int)])
def test_an_array_in_another_range_or_layout_is_refused(net, image):
    with pytest.raises(pydarknet.DataError, match="an image must"):
        net.detect(image)


def test_a_backbone_trains_but_does_not_detect(net):
    net.save_weights("all.weights")
    assert main(["partial", CFG, "all.weights", "first.conv.1", "1"]) == 0
    backbone = pydarknet.load_network(CFG, "first.conv.1")
    with pytest.raises(pydarknet.WeightsError, match="only the first layers"):
        backbone.detect(IMAGE)
    backbone.train_step(IMAGES, TRUTHS)
    assert backbone.detect(IMAGE, thresh=0.1)[0].name.startswith("class ")
