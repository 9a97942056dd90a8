"""Which differences from C are excused, and which are not."""

import json
from pathlib import Path

import nets
import numpy as np
import pytest
from crosschecks import SAMPLES, plant, row
from PIL import ExifTags, Image

from pydarknet.backends.reference import Ops
from pydarknet.detection import inputs
from pydarknet.study.crosscheck import case, pictures

LONG_SUMS = (
    nets.net(640, 640, batch=2, subdivisions=1)
    + nets.conv(4, 1)
    + nets.section("maxpool", size=1, stride=32)
    + nets.head((0,))
)


def verdicts(table):
    checks = json.loads(Path("r.json").read_text())["checks"]
    return [check["verdict"] for check in checks if check["table"] == table]


def test_cs_long_sums_are_excused_once_they_are_shown_to_be_the_cause(with_c):
    Path("net.cfg").write_text(LONG_SUMS)
    status, text = with_c("-train", 1, "-json", "r.json")
    assert status == 0, text
    assert verdicts("Training in step") == ["known", "ok", "ok", "ok"]
    assert "against float64" in text


@pytest.mark.parametrize(
    "is_victim",
    [lambda conv, *_: conv.filters == 4, lambda conv, x, *_: x.shape[1] == 640 and x.dtype == np.float32],
    ids=["a wrong formula, in float64 too", "wrong only on large maps"],
)
def test_a_small_fault_is_not_taken_for_cs_long_sums(is_victim, with_c, monkeypatch):
    Path("net.cfg").write_text(LONG_SUMS)
    plant(monkeypatch, "conv_gradient", is_victim)
    assert with_c("-train", 1, "-json", "r.json")[0] == 1
    assert verdicts("Training in step")[0] == "DEPARTS"


def test_a_first_update_that_is_one_percent_off_fails(with_c, monkeypatch):
    """The layers are all right, so only training on their own can show it."""
    monkeypatch.setattr("pydarknet.training.step.learning_rate", lambda *_: 1.01e-4)
    status, text = with_c("-train", 1)
    assert status == 1
    assert "is iteration 1, under Training on their own" in text


def test_another_slope_near_zero_is_excused_once_c_has_taken_it_too(with_c, monkeypatch):
    """Rounding seldom does this in a small net, so one filter gives 0 in C and 1e-12 here."""
    Path("net.cfg").write_text(nets.net(8, 8) + nets.conv(4, batch_normalize=0) + nets.head((0,)))
    lively = case.lively_parameters

    def with_a_silent_filter(*arguments):
        parameters = lively(*arguments)
        parameters[0]["weights"][0] = parameters[0]["biases"][0] = 0
        return parameters

    def nudged(self, conv, x, filters, biases, activation, residual, out, right=Ops.conv_forward):
        right(self, conv, x, filters, biases, activation, residual, out)
        out[out == 0] = 1e-12

    monkeypatch.setattr(case, "lively_parameters", with_a_silent_filter)
    monkeypatch.setattr(Ops, "conv_forward", nudged)
    status, text = with_c("-train", 1, "-json", "r.json")
    assert status == 0, text
    assert row("iteration 1")["verdict"] == "known"
    assert row("iteration 1")["errors"]["update"] > 0.01


@pytest.mark.parametrize("picture", [(), (SAMPLES / "dog.jpg",)], ids=["png", "jpeg"])
def test_a_fault_that_only_whole_detection_has_fails(picture, with_c, monkeypatch):
    def shifted(*arguments, right=pictures.find_objects):
        found = right(*arguments)
        return found._replace(boxes=found.boxes + 0.003)

    monkeypatch.setattr(pictures, "find_objects", shifted)
    status, text = with_c(*picture)
    assert status == 1
    assert "under Detections" in text


@pytest.mark.parametrize("orientation", [1, 3])
def test_wrong_pixels_are_not_taken_for_another_decoder_or_for_exif(orientation, with_c, monkeypatch):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    with Image.open(SAMPLES / "eagle.jpg") as image:
        image.save("eagle.jpg", exif=exif)
    assert with_c("eagle.jpg")[0] == 0
    right = inputs.read_image
    monkeypatch.setattr(inputs, "read_image", lambda *arguments: np.maximum(right(*arguments), 2) - 2)
    status, text = with_c("eagle.jpg")
    assert status == 1
    assert "decoding, under Preprocessing" in text
