from pathlib import Path
from tempfile import TemporaryDirectory

import nets
import numpy as np
import pytest
from checks import table, worst

from pydarknet.backends import open_backend
from pydarknet.backends.reference import Ops
from pydarknet.formats.files import BUNDLE
from pydarknet.network.architecture import Architecture
from pydarknet.study.crosscheck.case import Case
from pydarknet.study.crosscheck.forward import FUSED, LAYERS, compare_fused, compare_layers
from pydarknet.study.crosscheck.inference import compare_inference, generated_picture
from pydarknet.study.crosscheck.report import Comparison
from pydarknet.study.crosscheck.samples import random_image

SEEDS = range(6)


def assert_forward_agrees(case, checks):
    report = Comparison(checks=checks)
    assert report.first_difference is None
    assert [check.layer for check in table(report, LAYERS)] == list(range(len(case.layers)))
    assert worst(report, LAYERS, "alone") <= 1e-4
    assert worst(report, LAYERS, "chained") <= 1e-4
    assert worst(report, FUSED, "error") <= 1e-4


@pytest.mark.parametrize(
    "name", ["yolov3", "yolov3-tiny", "yolov3-spp", "yolov3-voc", "yolov2", "yolov2-tiny"]
)
def test_every_layer_of_a_stock_net_is_alive_and_within_1e_4_of_c(name, darknet):
    """Both devices take the one run of C, which needs seconds just to load such a net."""
    with TemporaryDirectory() as folder:  # pytest would keep the 250 MB of weights
        case = Case(Architecture(BUNDLE / f"{name}.cfg", "pjreddie-cpu"), None, Ops(), Path(folder))
        case.change(width=96, height=64)
        images = random_image(np.random.default_rng(0), 3, 64, 96)[None]
        case.load_in(darknet)
        theirs = darknet.c.predict(images)
        assert all(0.05 < output.std() < 20 for output in theirs.values())
        for device in "reference", "cpu":
            case = Case(case.architecture, case.weights, open_backend(device), Path(folder))
            assert_forward_agrees(
                case, compare_layers(case, images, theirs) + compare_fused(case, images, theirs)
            )


@pytest.mark.parametrize("seed", SEEDS)
def test_every_layer_of_a_generated_net_is_within_1e_4_of_c(seed, make_case, darknet):
    case = make_case(nets.varied_net(seed), seed=seed)
    assert_forward_agrees(case, compare_inference(case, darknet, generated_picture(case))[0])


def test_the_generated_nets_use_every_activation_with_and_without_batch_norm():
    text = "".join(map(nets.varied_net, SEEDS))
    for activation in nets.ACTIVATIONS:
        for normalize in 0, 1:
            assert f"batch_normalize={normalize}\nactivation={activation}\n" in text


@pytest.mark.parametrize("activation", nets.ACTIVATIONS)
def test_an_activation_is_cs_far_from_zero_too(activation, make_case, darknet):
    identity = nets.section("maxpool", size=1)
    case = make_case(nets.net(20, 10) + identity + nets.section("shortcut", from_=0, activation=activation))
    images = np.linspace(-6, 6, 600, dtype=np.float32).reshape(1, 3, 10, 20)
    case.load_in(darknet)
    theirs = darknet.c.predict(images)[1]
    np.testing.assert_allclose(case.network().forward(images)[0].ravel(), theirs, rtol=1e-5, atol=1e-6)


def test_the_gpu_dialect_is_not_that_of_debians_build(make_case, darknet):
    case = make_case(nets.residual_net(0), dialect="pjreddie")
    assert (
        Comparison(checks=compare_inference(case, darknet, generated_picture(case))[0]).first_difference.layer
        == 0
    )
