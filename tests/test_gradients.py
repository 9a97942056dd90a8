"""The backward pass against finite differences, in float64, on the reference backend."""

from dataclasses import replace

import classifiers
import numpy as np
import pytest
from nets import CLASSES, conv, head, net, residual_net, varied_net

from pydarknet.activations import Activation
from pydarknet.backends.reference import Ops
from pydarknet.dialect import PJREDDIE, BatchNorm
from pydarknet.network.architecture import Architecture
from pydarknet.network.device_parameters import LEARNED
from pydarknet.network.network import Network
from pydarknet.study.crosscheck.samples import lively_parameters, random_batches

EXACT = replace(PJREDDIE, name="exact", batch_norm=BatchNorm(unbiased=False))  # C's N − 1 is inexact backward
STEP = 1e-8  # so small that no value crosses a kink; at 1e-9, rounding is as large as the tolerance


def descended(heads, start):
    """What the deltas descend: cross-entropy, and half the squared error of w and h.

    Targets and weights are those at `start`. Whatever they are, a delta of weight·(target − output)
    is the negative gradient of weight·(softplus(t) − target·t), or of weight·½(t − target)².
    To first order in t, which is all that a central difference sees, both are −delta·t.
    """
    return -sum(
        (fixed.delta * (now.logits - fixed.logits)).sum() for now, fixed in zip(heads, start, strict=True)
    )


def check_gradients(tmp_path, text, seed, labels=None, objective=descended, size=STEP):
    cfg = tmp_path / "net.cfg"
    cfg.write_text(
        text.replace("subdivisions=2", "subdivisions=1\nmomentum=1").replace("decay=0.0005", "decay=0")
    )
    architecture = Architecture(cfg, EXACT)
    network = Network(architecture, lively_parameters(architecture, seed), device=Ops(dtype=np.float64))
    ((images, truths),) = random_batches(architecture, 1, seed)
    truths = labels or truths
    network.accumulate(images, truths)
    network.update(0.0)
    network.seen = 0  # the same dropout masks again
    start, random = network.loss(images, truths), np.random.default_rng(seed)

    for name in LEARNED:
        states = [state for state in network.device_parameters.states if name in state]
        directions = [random.standard_normal(state[name].shape) for state in states]
        values = []
        for step in size, -2 * size, size:
            for state, direction in zip(states, directions, strict=True):
                state[name] += step * direction
            network.device_parameters.invalidate()
            values.append(objective(network.loss(images, truths), start))
        claimed = sum(
            (state[f"{name}.updates"] * each).sum() for state, each in zip(states, directions, strict=True)
        )
        assert -(values[0] - values[1]) / (2 * size) == pytest.approx(claimed, rel=1e-5), name


@pytest.mark.parametrize("seed", range(2))
def test_residual_nets(tmp_path, seed):
    check_gradients(tmp_path, residual_net(seed), seed)


@pytest.mark.parametrize("seed", range(3))
def test_every_layer_and_option(tmp_path, seed):
    check_gradients(tmp_path, varied_net(seed), seed)


@pytest.mark.parametrize("activation", [kind.name.lower() for kind in Activation])
def test_every_activation(tmp_path, activation):
    body = conv(6, 3, activation=activation) + conv(5, activation=activation, batch_normalize=0)
    check_gradients(tmp_path, net(7, 5) + body + head((0, 1, 2)), 0)


@pytest.mark.parametrize(
    ("name", "factor"),
    [
        ("pooled", 1),
        ("connected", None),
        ("normalized", 1),
        ("softmax and cost", 1.5),
        ("cost of a map", 0.5),
        ("L1", 1),
        ("crop", 1),
    ],
)
def test_a_classifier_descends_its_first_cost(tmp_path, name, factor):
    """[cost] after [softmax] adds `scale` times the same delta. With groups, some have no label."""
    text = classifiers.NETS[name].replace("batch=8", "batch=4")
    objective = (lambda heads, _: factor * heads[0].cost) if factor else descended
    check_gradients(tmp_path, text, 0, [0, 4, [[1, 0.75], [2, 0.25]], 3], objective, 1e-7)


def test_yolos_delta_is_the_negative_gradient_of_cross_entropy_and_squared_error(tmp_path):
    cfg = tmp_path / "net.cfg"
    cfg.write_text(net(1, 1, channels=5 + CLASSES) + f"[yolo]\nanchors=2,4\nclasses={CLASSES}\n")
    architecture = Architecture(cfg)
    network = Network(architecture, lively_parameters(architecture, 0), device=Ops(dtype=np.float64))
    truth, logits = (
        np.array([[2, 0.25, 0.75, 0.5, 0.5]]),
        np.random.default_rng(0).standard_normal(5 + CLASSES),
    )
    targets = np.array([0.25, 0.75, np.log(0.5 / 2), np.log(0.5 / 4), 1, 0, 0, 1, 0])
    weights = np.array([2 - 0.5 * 0.5] * 4 + [1] * 5)

    def terms(t):
        cross_entropy = np.logaddexp(0, t) - targets * t
        return weights * np.where(np.isin(np.arange(len(t)), (2, 3)), (t - targets) ** 2 / 2, cross_entropy)

    (result,) = network.loss(logits.reshape(1, -1, 1, 1), [truth])
    np.testing.assert_allclose(
        result.delta.ravel(), -(terms(logits + 1e-6) - terms(logits - 1e-6)) / 2e-6, rtol=1e-6
    )
