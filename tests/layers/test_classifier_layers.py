import numpy as np
import pytest
from classifiers import CROP, NETS, STEM, connected
from nets import net, section

import pydarknet
from pydarknet.errors import CfgError, DataError
from pydarknet.network.architecture import Architecture
from pydarknet.network.network import Network
from pydarknet.study.crosscheck.samples import lively_parameters


@pytest.fixture
def cfg(tmp_path):
    def write(text):
        (tmp_path / "net.cfg").write_text(text)
        return tmp_path / "net.cfg"

    return write


def network_of(path, device):
    architecture = Architecture(path)
    return Network(architecture, lively_parameters(architecture, 0), device=device)


@pytest.mark.parametrize("name", NETS)
def test_the_cpu_engine_trains_as_the_reference(cfg, name):
    both = [network_of(cfg(NETS[name]), device) for device in ("cpu", "reference")]
    count = both[0].settings.batch
    images = np.random.default_rng(0).random((count, 3, 7, 9), np.float32)
    truths = [0, 4, [[1, 0.7], [2, 0.3]], [[3, 0.9], [-1, 0.02]]] * (count // 4)
    stats = [np.ravel(each.accumulate(images, truths)) for each in both]
    for ours, theirs in zip(*stats, strict=True):
        assert (ours.cost, ours.correct) == (pytest.approx(theirs.cost, rel=1e-4), theirs.correct)
    for each in both:
        each.update(0.01)
    ours, theirs = (np.concatenate([np.ravel(x) for x in n.optimizer_state().values()]) for n in both)
    assert np.abs(ours - theirs).max() < 1e-4 * np.abs(theirs).max()
    np.testing.assert_allclose(*(each.forward(images)[-1] for each in both), atol=1e-5)


def test_rows_add_up_to_the_targets_of_a_cross_entropy(cfg):
    network = pydarknet.load_network(cfg(net(1, 1) + section("softmax")), device="reference")
    logits = np.log(np.float32([[0.5, 0.3, 0.2]] * 3)).reshape(3, 3, 1, 1)
    (loss,) = network.loss(logits, [0, [[1, 0.75], [0, 0.25]], [[2, 0.7], [-1, 0.1]]])
    targets = np.array([[1, 0, 0], [0.25, 0.75, 0], [0.1, 0.1, 0.8]])
    np.testing.assert_allclose(loss.delta, targets - [0.5, 0.3, 0.2], atol=1e-6)
    assert loss.cost == pytest.approx(-(targets * np.log([0.5, 0.3, 0.2])).sum())
    assert (loss.stats.correct, loss.stats.count) == (1, 3)


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_a_hopeless_prediction_has_a_finite_cost(cfg, device):
    network = pydarknet.load_network(cfg(net(1, 1) + section("softmax")), device=device)
    (loss,) = network.loss(np.float32([500, 0, 0]).reshape(1, 3, 1, 1), [1])
    assert 80 < loss.cost < 90


@pytest.mark.parametrize("truth", [5, -1, 0.5, [[0, 2]], [[0, 0.5, 0.5, 0.1, 0.1]], np.nan])
def test_a_bad_truth_is_refused(cfg, truth):
    with pytest.raises(DataError, match="image 1"):
        network_of(cfg(NETS["pooled"]), "reference").loss(np.zeros((2, 3, 7, 9), np.float32), [0, truth])


def test_only_a_net_that_pools_takes_another_size(cfg):
    images = np.zeros((1, 3, 12, 12), np.float32)
    assert network_of(cfg(NETS["pooled"]), "reference").forward(images)[0].shape == (1, 5, 1, 1)
    assert Architecture(cfg(NETS["pooled"]), overrides={"width": 12}).settings.width == 12
    with pytest.raises(CfgError, match=r"\[connected\]: this layer takes 5 x 4 x 6.*own width"):
        network_of(cfg(NETS["connected"]), "reference").forward(images)
    with pytest.raises(CfgError, match="own width and height"):
        Architecture(cfg(NETS["connected"]), overrides={"width": 12})


def test_a_crop_in_training_is_any_window_mirrored_or_not(cfg):
    crop = section("crop", crop_width=2, crop_height=2, flip=1, noadjust=1)
    text = net(4, 3, channels=1) + crop + section("cost")
    images = np.tile(np.arange(12, dtype=np.float32).reshape(1, 1, 3, 4), (200, 1, 1, 1))
    (loss,) = network_of(cfg(text), "reference").loss(images, [0] * 200)
    windows = [images[0, 0, y : y + 2, x : x + 2][:, ::way] for y, x in np.ndindex(2, 3) for way in (1, -1)]
    assert {tuple(row) for row in loss.logits} == {tuple(window.ravel()) for window in windows}


def test_a_crop_must_fit(cfg):
    with pytest.raises(CfgError, match="6 x 4 does not fit"):
        Architecture(cfg(net(5, 5) + CROP))


def test_only_cost_may_follow_softmax(cfg):
    with pytest.raises(CfgError, match="its input is the head"):
        Architecture(cfg(STEM + section("softmax") + connected(3)))
