import cv2
import numpy as np
import pytest

from pydarknet.data.augment import Augmentation, draw_flip_and_hsv
from pydarknet.data.pixels import distort


@pytest.mark.parametrize(("saturation", "exposure"), [(1, 1.5), (1.5, 1), (1.5, 1.5), (0.7, 0.7)])
def test_the_forks_distortion_caps_s_and_v(saturation, exposure):
    rgb = np.random.default_rng(0).random((8, 8, 3), np.float32)
    rgb[0, :3] = (1, 128 / 255, 0), (0, 0, 0), (1, 1, 1)
    hsv = np.minimum(cv2.cvtColor(rgb, cv2.COLOR_RGB2HSV) * (1, saturation, exposure), (360, 1, 1))
    planes = rgb.transpose(2, 0, 1).copy()
    distort(planes, 0, saturation, exposure, caps=True)
    expected = cv2.cvtColor(hsv.astype(np.float32), cv2.COLOR_HSV2RGB)
    np.testing.assert_allclose(planes.transpose(1, 2, 0), expected, atol=1e-5)


@pytest.mark.parametrize("crops", [False, True])
def test_only_the_forks_augmentation_caps_them(crops):
    how = Augmentation(jitter=0, hue=0, saturation=1.5, exposure=1.5, max_boxes=None, crops=crops)
    assert draw_flip_and_hsv(np.random.default_rng(0), how)[1].caps == crops
