"""Misuse of a Model raises our errors, and a training step is whole or absent."""

import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from jobs import TINY

import pydarknet
from pydarknet.backends.reference import Ops

IMAGES = np.random.default_rng(0).random((4, 3, 32, 32), np.float32)
TRUTHS = [[(1, 0.4, 0.6, 0.3, 0.3)]] * 4
PICTURE = np.zeros((8, 8, 3), np.uint8)


@pytest.fixture
def load(tmp_path):
    def load(text=TINY):
        (tmp_path / "net.cfg").write_text(text)
        return pydarknet.load_network(tmp_path / "net.cfg", device="reference", dialect="alexeyab")

    return load


def saved(net):
    net.save_weights(path := net.architecture.path.with_suffix(".weights"))
    return Path(path).read_bytes()


def after_steps(net, steps):
    for _ in range(steps):
        net.train_step(IMAGES, TRUTHS)
    return net


def test_a_network_without_weights_does_not_detect(load):
    with pytest.raises(pydarknet.WeightsError, match="without weights"):
        load().detect(PICTURE)


@pytest.mark.parametrize("thresh", [50, -0.1, float("nan"), "0.5"])
def test_a_threshold_outside_0_to_1_is_refused(load, thresh):
    with pytest.raises(pydarknet.DataError, match="thresh must be"):
        after_steps(load(), 1).detect(PICTURE, thresh)


@pytest.mark.parametrize("image", [None, [PICTURE, None], 3, b"bytes"])
def test_what_is_no_image_is_refused(load, image):
    with pytest.raises(pydarknet.DataError, match="an image must be"):
        after_steps(load(), 1).detect(image)


def test_a_step_on_0_to_255_is_refused(load):
    with pytest.raises(pydarknet.DataError, match="divide bytes by 255"):
        load().train_step(IMAGES * 255, TRUTHS)


def test_ctrl_c_in_the_update_comes_after_the_whole_step(load, monkeypatch):
    expected, sgd = saved(after_steps(load(), 1)), Ops.sgd
    monkeypatch.setattr(Ops, "sgd", lambda *arguments: (signal.raise_signal(signal.SIGINT), sgd(*arguments)))
    net = load()
    with pytest.raises(KeyboardInterrupt):
        net.train_step(IMAGES, TRUTHS)
    assert saved(net) == expected


def test_the_steps_of_two_threads_take_turns(load):
    net = load()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(after_steps, [net, net], [10, 10]))
    assert saved(net) == saved(after_steps(load(), 20))


@pytest.mark.parametrize("head", [lambda net: net.layers[-1], lambda net: net.heads[0]])
def test_a_threshold_that_is_set_after_a_pass_takes_effect(load, head):
    net = load()
    before = net.loss(IMAGES, TRUTHS)[0].cost
    head(net).ignore_thresh = 0.01
    assert (
        net.loss(IMAGES, TRUTHS)[0].cost
        == load(TINY + "ignore_thresh=.01").loss(IMAGES, TRUTHS)[0].cost
        != before
    )


@pytest.mark.parametrize(("layer", "name"), [(0, "learning_rate"), (-1, "classes"), (-1, "ignore_tresh")])
def test_other_options_cannot_be_set(load, layer, name):
    with pytest.raises(AttributeError, match="change the cfg"):
        setattr(load().layers[layer], name, 1)


@pytest.mark.parametrize(
    ("section", "lines"),
    [
        ("[net]", "track=1"),
        ("[net]", "loss_scale=128\nadam=1"),
        ("[convolutional]", "train_only_bn=1"),
        ("[convolutional]", "assisted_excitation=4000"),
    ],
)
def test_a_key_that_only_affects_training_stops_only_training(load, section, lines):
    net = load(TINY.replace(section, f"{section}\n{lines}", 1))
    np.testing.assert_array_equal(net.forward(IMAGES), load().forward(IMAGES))
    with pytest.raises(pydarknet.CfgError, match=lines.split()[0]):
        net.train_step(IMAGES, TRUTHS)


def test_loss_scale_cancels_with_yolo_and_sgd_and_is_refused_with_region(load):
    scaled = TINY.replace("[net]", "[net]\nloss_scale=128")
    assert saved(after_steps(load(scaled), 1)) == saved(after_steps(load(), 1))
    with pytest.raises(pydarknet.CfgError, match="loss_scale=128"):
        after_steps(load(scaled.replace("[yolo]\nmask=0,1", "[region]\nsoftmax=1")), 1)
