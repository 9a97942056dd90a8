"""`export -nms`, and the examples of docs/export.md, against `detect`."""

import re
from pathlib import Path

import cv2
import numpy as np
import pytest
from jobs import TINY

import pydarknet
from pydarknet.cli import main
from pydarknet.detection.inputs import prepare

onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("onnx")

EXAMPLES = re.findall(
    r"(?s)```python\n(.*?)```", (Path(__file__).parents[2] / "docs/export.md").read_text("utf-8")
)
EXPORT = ["export", "net.cfg", "net.weights", "yolov3.onnx", "-width", "96", "-height", "64"]


@pytest.fixture(autouse=True)
def _model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("net.cfg").write_text(TINY.replace("8,8, 12,12", "20,20, 24,24"))
    net = pydarknet.load_network("net.cfg", device="reference")
    net.measure_statistics(np.random.default_rng(0).random((4, 3, 32, 32), np.float32))
    net.save_weights("net.weights")


def load(**options):
    return pydarknet.load_network(
        "net.cfg", "net.weights", device="reference", width=96, height=64, **options
    )


@pytest.mark.parametrize(
    ("flags", "thresh", "nms"),
    [
        ("-thresh .2 -nms", 0.2, 0.45),
        ("-nms .1 -thresh .1", 0.1, 0.1),
        ("-nms 0 -thresh .3", 0.3, 0),
        ("-nms .1 -thresh 1", 1, 0.1),
    ],
)
@pytest.mark.parametrize("kind", ["", "nms_kind=greedynms", "nms_kind=diounms\nbeta_nms=.3"])
def test_the_model_gives_what_detect_does(flags, thresh, nms, kind):
    Path("net.cfg").write_text(Path("net.cfg").read_text() + kind)
    assert main([*EXPORT, *flags.split()]) == 0
    net, pictures = load(), list(np.random.default_rng(1).integers(0, 256, (2, 64, 96, 3), np.uint8))
    images = np.concatenate([prepare(picture, net.settings, True).input for picture in pictures])
    (rows,) = onnxruntime.InferenceSession("yolov3.onnx").run(None, {"images": images})
    assert bool(len(rows)) == (thresh < 1)
    for index, expected in enumerate(net.detect(pictures, thresh, nms=nms)):
        mine = rows[rows[:, 0] == index]
        mine = mine[np.argsort(-mine[:, 2])]
        corners = np.hstack([mine[:, 3:5] - mine[:, 5:] / 2, mine[:, 3:5] + mine[:, 5:] / 2]).clip(0, 1)
        wanted = np.reshape([(one.class_id, one.confidence, *one.box) for one in expected], (-1, 6))
        np.testing.assert_allclose(np.hstack([mine[:, 1:3], corners * (96, 64, 96, 64)]), wanted, atol=1e-3)


def test_a_threshold_alone_is_refused(capsys):
    assert main([*EXPORT, "-thresh", ".3"]) == 1
    assert "add -nms" in capsys.readouterr().err


@pytest.mark.parametrize("fit", ["-letter_box", "-stretch"])
def test_the_documented_example_follows_the_metadata(fit, capsys):
    picture = np.full((160, 120, 3), (200, 40, 90), np.uint8)  # which every resize leaves the same
    cv2.imwrite("dog.png", picture)
    assert main([*EXPORT, fit, "-nms", "0", "-thresh", ".2"]) == 0
    found = []
    exec(EXAMPLES[0].replace("dog.jpg", "dog.png"), {"print": lambda *row: found.append(row)})
    expected = load(letterbox=fit == "-letter_box").detect("dog.png", 0.2, nms=0)
    assert len(found) == len(expected) > 0
    for name, score, box in found:
        clipped = np.clip(box, 0, (120, 160, 120, 160))
        assert any(
            name == one.name and np.allclose((score, *clipped), (one.confidence, *one.box), atol=1e-3)
            for one in expected
        )
