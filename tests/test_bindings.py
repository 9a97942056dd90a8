"""`from pydarknet import darknet`, used as the C programs' scripts use theirs."""

import ctypes
import random
from pathlib import Path

import classifiers
import cv2
import numpy as np
import pytest
from jobs import CFG, DATA, edit, make_job

import pydarknet
from pydarknet import DarknetError, DataError, WeightsError, darknet

RGB = np.random.default_rng(0).integers(0, 256, (45, 70, 3), np.uint8)
WEIGHTS, LOW = "job/net.weights", 0.05


def save_random(cfg):
    net = pydarknet.load_network(cfg, device="reference")
    size = net.settings.height, net.settings.width
    net.measure_statistics(np.random.default_rng(1).random((4, 3, *size), np.float32))
    net.save_weights(WEIGHTS)


@pytest.fixture(autouse=True)
def _job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(darknet, "_device", "reference")
    make_job()
    edit(anchors="20,20, 24,24")
    save_random(CFG)
    cv2.imwrite("one.png", RGB[:, :, ::-1])


def image_of(rgb):
    image = darknet.make_image(rgb.shape[1], rgb.shape[0], 3)
    darknet.copy_image_from_bytes(image, rgb.tobytes())
    return image


def assert_same(predictions, detections, scale=1):
    """Ours have clipped corners, and theirs a centre and a size."""
    assert detections
    for (name, confidence, box), ours in zip(
        sorted(predictions, key=lambda one: -float(one[1])), detections, strict=True
    ):
        centre, half = np.array(box[:2]), np.array(box[2:]) / 2
        corners = np.hstack([centre - half, centre + half]).clip(0, (70, 45, 70, 45))
        assert name in (ours.name, ours.name.encode())
        assert float(confidence) / scale == pytest.approx(ours.confidence, abs=6e-5)
        np.testing.assert_allclose(corners, ours.box, atol=1e-3)


def test_the_forks_detect_image_stretches_and_gives_percentages_as_text(capsys):
    net, names, colours = darknet.load_network(CFG, DATA, WEIGHTS, batch_size=1)
    found = darknet.detect_image(net, names, image_of(RGB), thresh=LOW)
    ours = pydarknet.load_network(CFG, WEIGHTS, dialect="alexeyab", names=names, device="reference")
    assert_same(found, ours.detect(RGB, LOW), scale=100)
    assert [confidence for _, confidence, _ in found] == sorted(str(one[1]) for one in found)
    assert darknet.draw_boxes(found, np.zeros_like(RGB), colours).any()
    darknet.print_detections([("cat", "91.5", (10.4, 20.6, 3, 4))], True)
    line = "cat: 91.5%    (left_x: 10   top_y:  21   width:   3   height:  4)"
    assert capsys.readouterr().out == f"\nObjects:\n{line}\n"


@pytest.mark.parametrize("fitted_by", ["predict_image", "the caller"])
def test_the_originals_calls_letterbox(fitted_by):
    net, meta = darknet.load_net(CFG.encode(), WEIGHTS.encode(), 0), darknet.load_meta(DATA.encode())
    image, count = darknet.load_image(b"one.png", 0, 0), darknet.pointer(darknet.c_int(0))
    darknet.predict_image(net, darknet.letterbox_image(image, 32, 32) if fitted_by == "the caller" else image)
    found = darknet.get_network_boxes(net, image.w, image.h, LOW, 0.5, None, 0, count)
    darknet.do_nms_sort(found, count[0], meta.classes, 0.45)
    net.model.names = [name.decode() for name in meta.names]
    assert_same(darknet.remove_negatives(found, meta.names, count[0]), net.model.detect(RGB, LOW))


def test_the_originals_detect_suppresses_across_classes():
    net, meta = darknet.load_net(CFG, WEIGHTS, 0), darknet.load_meta(DATA)
    every, few = (darknet.detect(net, meta, b"one.png", LOW, nms=nms) for nms in (0, 0.01))
    assert {box for *_, box in few} < {box for *_, box in every}
    kept = {box for *_, box in few}
    assert few == [one for one in every if one[2] in kept]


def test_a_batch_from_the_callers_own_memory():
    net, names, _ = darknet.load_network(CFG, DATA, WEIGHTS, batch_size=2)
    pictures = [cv2.resize(picture, (32, 32)) for picture in (RGB, RGB[::-1])]
    planes = np.ascontiguousarray(np.transpose(pictures, (0, 3, 1, 2)), np.float32) / 255
    images = darknet.IMAGE(70, 45, 3, planes.ctypes.data_as(darknet.POINTER(darknet.c_float)))
    batch = darknet.network_predict_batch(net, images, 2, 32, 32, LOW, 0.5, None, 0, 0)
    for picture, pair in zip(pictures, batch, strict=True):
        found = darknet.decode_detection(darknet.remove_negatives(pair.dets, names, pair.num))
        alone = darknet.detect_image(net, names, image_of(picture), LOW, nms=0)
        assert sorted(one[:2] for one in found) == sorted(one[:2] for one in alone) != []


def test_classify_ranks_the_last_layers_output():
    Path("net.cfg").write_text(next(iter(classifiers.NETS.values())))
    save_random("net.cfg")
    net = darknet.load_net("net.cfg", WEIGHTS)
    classes = net.model.architecture.classes
    meta = darknet.METADATA(classes, [b"%d" % k for k in range(classes)])
    ranked, outputs = darknet.classify(net, meta, image_of(RGB)), darknet.predict_image(net, image_of(RGB))
    assert ranked == sorted(((b"%d" % k, outputs[k]) for k in range(classes)), key=lambda one: -one[1])


def test_images_are_planes_that_scripts_can_index():
    image = darknet.make_image(70, 45, 3)
    darknet.copy_image_from_bytes(image, RGB.ctypes.data_as(ctypes.c_char_p))
    darknet.rgbgr_image(image)
    assert image.data[70 + 2] == np.float32(RGB[1, 2, 2]) / 255


def test_small_helpers():
    assert darknet.bbox2points((10, 20, 4, 6.4)) == (8, 17, 12, 23)
    assert (darknet.sample([0, 2, 0]), list(darknet.c_array(ctypes.c_int, [1, 2]))) == (1, [1, 2])
    boxes = [(0, 0, 0, box) for box in ((10, 10, 4, 4), (10, 11, 8, 8), (40, 5, 4, 4))]
    assert darknet.non_max_suppression_fast(boxes, 0.5) == boxes[1:]
    random.seed(3)
    assert darknet.class_colors(["cat"]) == {"cat": (121, 66, 189)}


def test_what_would_corrupt_memory_in_c_is_refused():
    net, names, _ = darknet.load_network(CFG, DATA, WEIGHTS)
    with pytest.raises(DataError, match="cannot take 3 bytes"):
        darknet.copy_image_from_bytes(darknet.make_image(2, 2, 3), b"abc")
    with pytest.raises(DataError, match="4 names for 3 classes"):
        darknet.detect_image(net, [*names, "more"], image_of(RGB), LOW)
    with pytest.raises(DarknetError, match="predict_image first"):
        darknet.get_network_boxes(net, 1, 1, 0.5, 0.5, None, 0, None)
    net.model.parameters().save("backbone", upto=1)
    with pytest.raises(WeightsError, match="only the first layers"):
        darknet.load_net(CFG, "backbone")
