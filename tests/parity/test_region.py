"""YOLOv2's [region] and [reorg] against C."""

import nets
import numpy as np
import pytest
from checks import worst

from pydarknet.study.crosscheck.given_inputs import GIVEN_INPUTS, LOSSES, compare_given_inputs
from pydarknet.study.crosscheck.inference import compare_inference, generated_picture
from pydarknet.study.crosscheck.report import Comparison, Verdict
from pydarknet.study.crosscheck.samples import random_batches
from pydarknet.study.crosscheck.training import compare_on_their_own

STOCK = {"softmax": 1, "bias_match": 1, "rescore": 1, "object_scale": 5, "thresh": 0.3}
OPTIONS = {
    "stock": STOCK,
    "defaults": {},
    "scales": STOCK | {"rescore": 0, "coord_scale": 2, "class_scale": 3, "noobject_scale": 0.5},
}


def small_yolov2(**options):
    region = nets.section("region", anchors=".6,.7, 1.5,2, 3,2.5", num=3, classes=nets.CLASSES, **options)
    return "".join([
        nets.net(24, 16), nets.conv(6, 3, stride=2), nets.conv(9, 3, stride=2),
        nets.section("route", layers=0), nets.conv(12), nets.section("reorg", stride=2),
        nets.section("route", layers="-1,1"),
        nets.conv(3 * (5 + nets.CLASSES), batch_normalize=0, activation="linear"), region,
    ])  # fmt: skip


@pytest.mark.parametrize("name", ["stock", "defaults"])
def test_layers_and_detections_are_cs(name, make_case, darknet):
    case = make_case(small_yolov2(**OPTIONS[name]))
    assert (
        Comparison(checks=compare_inference(case, darknet, generated_picture(case))[0]).first_difference
        is None
    )


@pytest.mark.parametrize("name", OPTIONS)
def test_training_is_cs_before_and_after_12800_images(name, make_case, darknet):
    case, start = make_case(small_yolov2(**OPTIONS[name])), 12800 // 4 - 2
    for iteration in start, start + 2:
        report = Comparison(
            checks=compare_given_inputs(case, darknet, random_batches(case.architecture, 1, 0), iteration)
        )
        assert {check.verdict for check in report.checks} == {Verdict.AGREES}
        assert max(worst(report, LOSSES, column) for column in ("output", "delta", "cost")) <= 1e-5
        assert max(worst(report, GIVEN_INPUTS, column) for column in ("delta", "gradient", "update")) <= 1e-4


def test_the_gradient_towards_the_anchors_ends_with_the_subdivision_that_reaches_12800(make_case, darknet):
    case = make_case(small_yolov2(**STOCK))
    first, _ = compare_on_their_own(case, darknet, random_batches(case.architecture, 1, 0), 12800 // 4 - 1)
    assert first.errors["loss"] <= 1e-5

    network, ((images, _),) = case.network(), random_batches(case.architecture, 1, 0)
    moved = []
    for network.seen in 12800 - 3, 12800 - 2:
        moved.append(bool(np.any(network.loss(images[:2], [[], []])[0].delta[:, :4])))
    assert moved == [True, False]
