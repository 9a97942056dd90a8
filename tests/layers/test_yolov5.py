import math

import numpy as np
import pytest
from heads import bare_head
from jobs import TINY

from pydarknet.formats.files import BUNDLE
from pydarknet.layers.passes import Shape
from pydarknet.network.architecture import Architecture


def gains(cfg, width, height):
    net = Architecture(cfg)
    shapes = net.shapes(width, height)
    return np.array([head.gains_among(shapes, Shape(height, width, 3)) for head in net.heads])


@pytest.mark.parametrize(
    ("name", "trained", "fused", "strides"),
    [("yolov5s", 7_235_389, 7_225_885, [8, 16, 32]), ("yolov5s6", 12_626_620, 12_612_508, [8, 16, 32, 64])],
)
def test_a_bundled_net_has_the_published_number_of_parameters(name, trained, fused, strides):
    net = Architecture(BUNDLE / f"{name}.cfg")

    def count(*names):
        shapes = (layer.parameter_shapes() for layer in net.layers)
        return sum(math.prod(shape[name]) for shape in shapes for name in names if name in shape)

    assert (count("weights", "biases", "scales"), count("weights", "biases")) == (trained, fused)
    assert [640 // net.shapes(640, 640)[head.index].w for head in net.heads] == strides
    assert net.dialect.name == "yolov5"


def test_default_gains_follow_the_scales_and_the_pixels():
    three = [(0.05, balance, 0.5) for balance in (4, 1, 0.4)]
    four = [(0.05 * 3 / 4, balance * 2**2 * 3 / 4, 0.5 * 3 / 4) for balance in (4, 1, 0.25, 0.06)]
    np.testing.assert_allclose(gains(BUNDLE / "yolov5s.cfg", 640, 640), three)
    np.testing.assert_allclose(gains(BUNDLE / "yolov5s6.cfg", 1280, 1280), four)


def test_the_finest_grid_gets_the_largest_balance_wherever_it_stands(tmp_path):
    head = TINY[TINY.index("[yolo]") :] + "loss=yolov5\n"
    (tmp_path / "net.cfg").write_text(f"{TINY}loss=yolov5\n[route]\nlayers=-2\n[upsample]\n{head}")
    expected = [(0.05 * 3 / 2, balance / 4 * 3 / 2, 0.5 * 3 / 80 * 3 / 2) for balance in (1, 4)]
    np.testing.assert_allclose(gains(tmp_path / "net.cfg", 320, 320), expected)


def test_detection_decodes_boxes_as_yolov5_does(tmp_path):
    logits = np.full((1, 1, 2, 4, 6), -9.0)
    logits[0, 0, 1, 2] = math.log(3), 0, math.log(3), 0, 9, 9  # σ = ¾, ½, ¾, ½
    net, images = bare_head(tmp_path / "head.cfg", logits, 8, [(4, 6)], loss="yolov5")
    boxes, _ = net.heads[0].decode(net.forward(images)[0][0], 0.5, 32, 16)
    expected = [(2 + 1.5 - 0.5) / 4, (1 + 1 - 0.5) / 2, 1.5**2 * 4 / 32, 1**2 * 6 / 16]
    np.testing.assert_allclose(boxes, [expected], rtol=1e-6)
