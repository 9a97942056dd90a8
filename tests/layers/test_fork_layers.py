"""The fork's layers: forward against its recorded outputs, and backward by finite differences."""

from pathlib import Path

import nets
import numpy as np
import pytest
from jobs import TINY

import pydarknet
from pydarknet import CfgError
from pydarknet.activations import Activation, activate, activate_backward
from pydarknet.backends import open_backend
from pydarknet.backends.reference import Ops
from pydarknet.formats.weights import Header, write_weights
from pydarknet.network.architecture import Architecture
from pydarknet.network.network import Network
from pydarknet.network.parameters import Parameters
from pydarknet.network.trainable import require_trainable

RECORDED = dict(np.load(Path(__file__).with_name("recorded") / "fork_net.npz"))
IMAGES, NO_TRUTHS = np.random.default_rng(0).normal(size=(2, 3, 14, 18)), [[], []]


def written(tmp_path, text):
    (tmp_path / "net.cfg").write_text(text)
    return tmp_path / "net.cfg"


def fork_net(tmp_path, ops, keep=False, **options):
    architecture = Architecture(written(tmp_path, nets.fork_net(**options)))
    write_weights(tmp_path / "net.weights", Header((0, 2, 5), 0), [RECORDED["weights"]])
    parameters = Parameters(architecture)
    parameters.load(tmp_path / "net.weights", complete=True)
    return Network(architecture, parameters, device=ops, keep=keep)


def gradients(network):
    """At a rate of 0, with momentum=1 and no decay, the momentum is the negative gradient."""
    network.accumulate(IMAGES, NO_TRUTHS)
    network.update(0.0)
    return {name: array for name, array in network.optimizer_state().items() if name.endswith(".updates")}


@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_every_layer_gives_the_forks_output(tmp_path, device):
    network = fork_net(tmp_path, open_backend(device), keep=True)
    (last,) = network.forward(RECORDED["input"])
    for layer in network.layers:
        assert RECORDED[f"layer{layer.index}"].std() > 0.02
        np.testing.assert_allclose(layer.output, RECORDED[f"layer{layer.index}"], atol=3e-5)
    np.testing.assert_allclose(fork_net(tmp_path, network.ops).forward(RECORDED["input"])[0], last, atol=1e-6)


def test_every_gradient_agrees_with_finite_differences(tmp_path):
    """With new_coords and no truths, the deltas descend half the cost. The fork's batch norm is exact."""
    network, random = fork_net(tmp_path, Ops(dtype=np.float64)), np.random.default_rng(1)
    for name, gradient in gradients(network).items():
        index, kind, _ = name.split(".")
        values, step, halves = (
            network.device_parameters.states[int(index)][kind],
            random.normal(0, 1e-6, gradient.shape),
            [],
        )
        for move in step, -2 * step:
            values += move
            network.device_parameters.invalidate()
            halves.append(network.loss(IMAGES, NO_TRUTHS)[0].cost / 2)
        values += step
        assert (halves[1] - halves[0]) / 2 == pytest.approx((gradient * step).sum(), rel=1e-4), name


def test_the_cpus_gradients_are_the_references_times_delta_normalizer(tmp_path):
    expected = gradients(fork_net(tmp_path, Ops(dtype=np.float64)))
    for name, gradient in gradients(fork_net(tmp_path, open_backend("cpu"), delta_normalizer=3)).items():
        assert np.linalg.norm(gradient - 3 * expected[name]) <= 1e-4 * np.linalg.norm(gradient), name


@pytest.mark.parametrize("kind", ["MISH", "SWISH", "RELU6", "HARD_MISH", "GELU"])
def test_an_activations_derivative_is_its_slope(kind):
    kind, x = Activation[kind], np.linspace(-21, 21, 600)
    slopes = (activate(kind, x + 1e-6) - activate(kind, x - 1e-6)) / 2e-6
    np.testing.assert_allclose(activate_backward(kind, x, 1.0), slopes, atol=1e-6)


def test_relu6_stops_at_0_and_6():
    assert activate(Activation.RELU6, np.array([-1, 2.5, 7])).tolist() == [0, 2.5, 6]


REFUSED = {
    "[net]": "track=1 contrastive=1 adversarial_lr=1 try_fix_nan=1 "
    "dynamic_minibatch=1 weights_reject_freq=9 equidistant_point=9 num_sigmas_reject_badlabels=3",
    "[convolutional]": "share_index=0 cbn=1 sway=1 rotate=1 stretch=1 coordconv=1 "
    "grad_centr=1 assisted_excitation=1 clip=1 dont_update=9 burnin_update=1 train_only_bn=1 "
    "activation=normalize_channels",
    "[dropout]": "dropblock=1",
    "[yolo]": "embedding_layer=-2 iou_loss=eiou nms_kind=cornersnms counters_per_class=1,2",
}


@pytest.mark.parametrize(
    ("kind", "line"), [(kind, line) for kind in REFUSED for line in REFUSED[kind].split()]
)
def test_a_key_that_would_change_results_is_refused_by_name_and_line(tmp_path, kind, line):
    number = TINY[: TINY.index(kind)].count("\n") + 2
    with pytest.raises(CfgError, match=rf"net.cfg:{number} \{kind}: .*{line.split('=')[0]}"):
        require_trainable(Architecture(written(tmp_path, TINY.replace(kind, f"{kind}\n{line}", 1))))


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("[implicit]", "not supported"),
        ("[reorg3d]\nstride=3", "does not divide"),
        ("[maxpool]\nmaxpool_depth=1", "maxpool_depth"),
        ("[shortcut]\nfrom=0\nweights_type=per_pixel", "weights_type"),
        ("[route]\nlayers=0\ngroups=3", "must divide"),
        ("[route]\nlayers=0\ngroups=2\ngroup_id=2", "the most is 1"),
        ("[convolutional]\nsize=3\ndilation=2", "pad=1"),
        ("[scale_channels]\nfrom=0", "must give 1 x 1 x 4"),
        ("[reorg]\nstride=3", "must divide"),
        ("[region]\nanchors=1,1\ntree=9k.tree", "tree"),
    ],
)
def test_a_layer_that_cannot_be_built_says_why(tmp_path, section, message):
    with pytest.raises(CfgError, match=message):
        Architecture(written(tmp_path, nets.net(8, 8) + nets.conv(4) + section))


def test_the_forks_weights_start_uniform(tmp_path):
    net = pydarknet.load_network(written(tmp_path, nets.net(8, 8) + nets.conv(999)), dialect="alexeyab")
    assert abs(net.device_parameters.parameters[0]["weights"]).max() == pytest.approx(
        (2 / 3) ** 0.5, rel=0.01
    )
