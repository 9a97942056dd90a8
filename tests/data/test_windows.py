from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from pydarknet.data.augment import Augmentation
from pydarknet.data.cache import ImageCache
from pydarknet.data.dataset import scan
from pydarknet.data.placement import Augmenter
from pydarknet.data.sampler import box_sampler

HOW = Augmentation(jitter=0.2, hue=0, saturation=1, exposure=1, max_boxes=None, resize=1.4)
W, H = 96, 64


def samples(image, truths, count=60, **options):
    sampler = box_sampler(replace(HOW, **options))
    for seed in range(count):
        out = np.full((3, H, W), np.nan, np.float32)
        pick, render = (lambda: (image, np.float32(truths))), partial(Augmenter().render, out)
        yield out, sampler(np.random.default_rng(seed), pick, (W, H), render)


def red_box():
    image = np.zeros((300, 400, 3), np.uint8)
    image[60:120, 280:360, 0] = 255
    return image, [(0, 320 / 400, 90 / 300, 80 / 400, 60 / 300)]


@pytest.mark.parametrize("letterbox", [False, True])
@pytest.mark.parametrize("mosaic", [False, True])
@pytest.mark.parametrize("detection_size", [(64, 64), (200, 160)])
def test_every_pixel_is_drawn_and_boxes_stay_on_their_objects(detection_size, mosaic, letterbox):
    seen = 0
    for out, truths in samples(*red_box(), detection_size=detection_size, mosaic=mosaic, letterbox=letterbox):
        assert np.isfinite(out).all()
        red = out[0] - out[1]
        for _, x, y, w, h in truths * (1, W, H, W, H):
            inside = red[
                round(y - h / 2) + 1 : round(y + h / 2) - 1, round(x - w / 2) + 1 : round(x + w / 2) - 1
            ]
            assert (inside > 0.9).all()
            if not mosaic:
                assert red.sum() == pytest.approx(w * h, abs=w + h)
            seen += 1
    assert seen > 40


def test_objects_have_the_size_that_detection_gives_them():
    plain = {"jitter": 0, "resize": 1, "detection_size": (200, 120)}
    sizes = np.concatenate([truths[:, 3:] for _, truths in samples(*red_box(), **plain)]) * (W, H)
    assert sizes.max(axis=0) == pytest.approx([80 / 400 * 200, 60 / 300 * 120])


def test_a_rare_class_gets_as_many_windows_as_a_common_one():
    truths = [(0, 0.1, 0.1, 0.01, 0.01)] * 30 + [(1, 0.9, 0.9, 0.01, 0.01)]
    found = samples(np.zeros((50, 50, 3), np.uint8), truths, 200, detection_size=(2000, 2000))
    with_rare = sum(1 in boxes[:, 0] for _, boxes in found)
    assert 60 < with_rare < 100  # half of the four fifths that are placed on an object


def test_the_cache_shrinks_an_image_only_as_far_as_it_is_needed(make_set):
    dataset = scan(make_set(["a.png"], {"a.txt": ""}), 1)  # 32 x 24
    shapes = [ImageCache(dataset, 3, size).image(0).shape for size in (None, (8, 12), (30, 4))]
    assert shapes == [(24, 32, 3), (12, 16, 3), (24, 32, 3)]
