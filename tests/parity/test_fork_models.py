"""The fork's own cfgs and trained models, which lie in ../shared."""

import json
import logging
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from checks import worst

import pydarknet
from pydarknet.backends import open_backend
from pydarknet.data.images import read_image
from pydarknet.network.architecture import Architecture
from pydarknet.study.crosscheck.case import Case
from pydarknet.study.crosscheck.forward import FUSED, LAYERS
from pydarknet.study.crosscheck.inference import compare_inference, generated_picture
from pydarknet.study.crosscheck.report import Comparison

SHARED = Path(__file__).resolve().parents[3] / "shared"
PHOTOS = Path("/usr/share/darknet/data")
CFGS = sorted(SHARED.glob("data/fork-cfg/*.cfg"))

pytestmark = pytest.mark.skipif(not CFGS, reason="needs ../shared/data")


@pytest.mark.skipif(not PHOTOS.is_dir(), reason="needs the photos that come with Debian's libdarknet")
@pytest.mark.parametrize("name", ["yolo-fastest-1.1", "MobileNetV2-YOLOv3-Nano-coco"])
def test_a_trained_model_gives_the_forks_detections(name):
    net = pydarknet.load_network(*(SHARED / f"data/models/{name}.{kind}" for kind in ("cfg", "weights")))
    for frame in json.loads((SHARED / f"recorded/fork_{name}.json").read_text()):
        image = read_image((PHOTOS / frame["filename"]).with_suffix(".jpg"))
        expected = sorted(frame["objects"], key=lambda found: -found["confidence"])
        for ours, theirs in zip(net.detect(image), expected, strict=True):
            x, y, w, h = theirs["relative_coordinates"].values()
            corners = np.clip([x - w / 2, y - h / 2, x + w / 2, y + h / 2], 0, 1)
            assert ours.class_id == theirs["class_id"]
            assert ours.confidence == pytest.approx(theirs["confidence"], abs=2e-3)
            assert np.divide(ours.box, image.shape[1::-1] * 2) == pytest.approx(corners, abs=2e-3)


@pytest.mark.parametrize("cfg", CFGS, ids=lambda path: path.stem)
def test_a_cfg_loads_with_no_warning(cfg, caplog):
    assert Architecture(cfg, "alexeyab").classes == 80
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.mark.parametrize("name", ["enet-coco", "yolov3-tiny-prn", "yolov4-tiny-3l", "yolov7-tiny"])
def test_a_small_cfg_learns_from_a_step(name, tmp_path):
    text = (SHARED / f"data/fork-cfg/{name}.cfg").read_text()
    (tmp_path / "net.cfg").write_text(
        text.replace("[net]", "[net]\nbatch=2\nsubdivisions=1\nburn_in=0\ndecay=0")
    )
    net = pydarknet.load_network(tmp_path / "net.cfg", dialect="alexeyab")
    before = net.device_parameters.parameters[0]["weights"].copy()
    images = np.random.default_rng(0).random((2, 3, 64, 64), np.float32)
    assert np.isfinite(net.train_step(images, [[(7, 0.5, 0.5, 0.6, 0.4)], []]).loss)
    assert (net.device_parameters.to_host()[0]["weights"] != before).mean() > 0.9


@pytest.mark.parametrize("cfg", CFGS, ids=lambda path: path.stem)
def test_every_layer_is_within_1e_4_of_the_fork(cfg, fork):
    with TemporaryDirectory() as folder:  # pytest would keep the weights
        case = Case(Architecture(cfg, "alexeyab"), None, open_backend("cpu"), Path(folder))
        case.change(width=96, height=64)
        report = Comparison(checks=compare_inference(case, fork, generated_picture(case))[0])
    assert report.first_difference is None
    assert max(worst(report, LAYERS, "chained"), worst(report, FUSED, "error")) <= 1e-4
