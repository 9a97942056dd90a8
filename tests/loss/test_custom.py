"""An edited copy of a loss, in the user's own folder."""

from pathlib import Path

import numpy as np
import pytest
from backends.cuda.devices import open_device
from heads import bare_head

from pydarknet import DarknetError
from pydarknet.loss import region, yolo, yolov4, yolov5
from pydarknet.network.architecture import Architecture
from pydarknet.network.network import Network
from pydarknet.network.parameters import Parameters

LOGITS = np.random.default_rng(0).normal(0, 0.5, (1, 2, 4, 4, 7))
TRUTHS = [[(1, 0.3, 0.6, 0.3, 0.2)]]
OBJECTNESS = "set_delta(l, index, target, weight=1)"
# For each loss: its options, and an edit that doubles the objectness deltas of background slots.
EDITS = {
    "yolo": (yolo, {}, OBJECTNESS, OBJECTNESS.replace("=1", "=2")),
    "yolov4": (yolov4, {"loss": "yolov4"}, "index, 0, o.obj_normalizer", "index, 0, 2 * o.obj_normalizer"),
    "yolov5": (yolov5, {"loss": "yolov5"}, "target, each.objectness", "target, 2 * each.objectness"),
    "region": (region, {"kind": "region"}, "0, o.noobject_scale", "0, 2 * o.noobject_scale"),
}


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def copy(module, before="", after=""):
    source = Path(module.__file__).read_text("utf-8")
    assert before in source
    Path("mine.py").write_text(source.replace(before, after), "utf-8")
    return source[: source.index(before)].count("\n") + 1


def corner_delta(device="reference", file="mine.py", **options):
    _, images = bare_head(Path("head.cfg"), LOGITS, 8, [(8, 8), (12, 14)], **options)
    architecture = Architecture(Path("head.cfg"), loss=file)
    ops = open_device(device) if device == "kernels-on-host" else device
    (loss,) = Network(architecture, Parameters(architecture), device=ops).loss(images, TRUTHS)
    return loss.delta[0, yolo.OBJECTNESS, 0, 0]


@pytest.mark.parametrize(
    ("name", "device"),
    [
        *((name, "reference") for name in EDITS),
        ("yolo", "cpu"),
        ("yolov4", "cpu"),
        ("yolo", "kernels-on-host"),
    ],
)
def test_an_edited_copy_takes_effect(name, device):
    module, options, before, after = EDITS[name]
    copy(module, before, after)
    assert corner_delta(device, **options) == pytest.approx(2 * corner_delta(file=None, **options), rel=1e-5)


def test_a_second_edit_takes_effect_in_the_same_process():
    deltas = []
    for weight in 2, 3:
        copy(yolo, OBJECTNESS, OBJECTNESS.replace("=1", f"={weight}"))
        deltas.append(corner_delta("cpu"))
    assert deltas[1] == pytest.approx(1.5 * deltas[0])


def test_a_copy_of_another_loss_is_refused_with_the_file_to_copy():
    copy(yolo)
    with pytest.raises(
        DarknetError, match=r"forward_yolov4_layer.*yolov4\.py \(that of the alexeyab dialect"
    ):
        corner_delta(net="flip=0")


@pytest.mark.parametrize("device", ["cpu", "kernels-on-host"])
@pytest.mark.parametrize("code", ["weight = sorted({target})[0]", "import os", "weight = tagret"])
def test_code_that_cannot_be_compiled_gets_its_line_and_the_way_out(code, device):
    line = copy(yolo, OBJECTNESS, f"{code}\n    {OBJECTNESS}")
    with pytest.raises(DarknetError, match=rf"mine\.py:{line}: .*-device reference"):
        corner_delta(device)


@pytest.mark.parametrize("code", ["X, Y, W, H = = range(6)", "import nothing_of_the_kind"])
def test_a_file_that_does_not_run_gets_its_line(code):
    line = copy(yolo, "X, Y, W, H, OBJECTNESS, FIRST_CLASS = range(6)", code)
    with pytest.raises(DarknetError, match=rf"mine\.py:{line}: "):
        corner_delta()


def test_a_function_that_was_renamed_is_named():
    copy(yolo, "def activate_plane", "def squash")
    with pytest.raises(DarknetError, match="has no `activate_plane`"):
        corner_delta()


def test_a_cfg_cannot_name_a_loss_file():
    Path("mine.py").write_text("open('ran', 'w')")
    with pytest.raises(DarknetError, match=r"loss=mine\.py is not supported"):
        corner_delta(file=None, loss="mine.py")
    assert not Path("ran").exists()


def test_print_works_in_compiled_code(capfd):
    copy(yolo, OBJECTNESS, f'print("target", target, 1.5)\n    {OBJECTNESS}')
    corner_delta()
    assert "target 1" in capfd.readouterr().out
