"""The fork's augmentation. Pictures are black with one white box, so the pixels show where it went."""

from dataclasses import replace
from functools import partial

import cv2
import numpy as np
import pytest

from pydarknet.data.augment import Augmentation
from pydarknet.data.crop import Crop, Tile, draw_crop, sample, stretch
from pydarknet.data.placement import Augmenter, HsvJitter

PLAIN = Augmentation(jitter=0, hue=0, saturation=1, exposure=1, max_boxes=None, flip=False, crops=True)
STOCK = replace(PLAIN, jitter=0.3, resize=1.5, flip=True)
W, H = 96, 64


def boxed(channels=3):
    image = np.zeros((120, 100, channels), np.uint8)
    image[30:72, 20:50] = 255
    return image, np.float32([[1, 0.35, 51 / 120, 0.3, 42 / 120]])


def sampled(how, seed, picture=None):
    picture = picture or boxed()
    out = np.full((picture[0].shape[2], H, W), np.nan, np.float32)
    return out, sample(
        how, np.random.default_rng(seed), lambda: picture, (W, H), partial(Augmenter().render, out)
    )


def covered(truths, margin):
    """The pixels whose centres lie in a box, once that has grown by a margin."""
    ys, xs = np.mgrid[:H, :W] + 0.5
    inside = np.zeros((H, W), bool)
    for _, x, y, w, h in truths:
        inside |= (abs(xs - x * W) < w * W / 2 + margin) & (abs(ys - y * H) < h * H / 2 + margin)
    return inside


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    "how",
    [STOCK, replace(STOCK, letterbox=True), replace(STOCK, mosaic=True, mosaic_bound=True)],
    ids=["stretched", "letterboxed", "mosaic"],
)
def test_boxes_stay_on_their_pixels(how, channels):
    for seed in range(60):
        out, truths = sampled(how, seed, boxed(channels))
        white = out[0] > 0.6
        assert np.isfinite(out).all()
        assert white[covered(truths, -1)].all()
        stray = white & ~covered(truths, 1)  # a sliver of under a pixel has no truth
        assert not cv2.erode(stray.astype(np.uint8), np.ones((3, 3))).any()


def test_half_of_the_samples_are_mosaics_of_four_pictures_cut_away_from_the_edges():
    counts = []
    for seed in range(200):
        shades, out = iter([50, 100, 150, 200]), np.empty((3, H, W), np.float32)

        def pick(shades=shades):
            return np.full((9, 9, 3), next(shades), np.uint8), np.zeros((0, 5), np.float32)

        sample(
            replace(STOCK, mosaic=True),
            np.random.default_rng(seed),
            pick,
            (W, H),
            partial(Augmenter().render, out),
        )
        areas = np.unique(out[0].round(2), return_counts=True)[1]
        assert areas.min() >= (W // 5) * (H // 5)
        counts.append(len(areas))
    assert set(counts) == {1, 4}
    assert counts.count(4) == pytest.approx(100, abs=20)


def test_without_mosaic_bound_a_box_may_reach_over_a_seam_but_not_out_of_the_input():
    big = np.zeros((20, 20, 3), np.uint8), np.float32([[0, 0.5, 0.5, 0.98, 0.98]])
    gains = []
    for seed in range(40):
        free, bound = (
            sampled(replace(STOCK, mosaic=True, mosaic_bound=flag), seed, big)[1] for flag in (0, 1)
        )
        assert (abs(free[:, 1:3] - 0.5) + free[:, 3:] / 2 <= 0.5 + 1e-6).all()
        gains.append((free - bound)[:, 3:].sum())
    assert min(gains) >= 0 < max(gains)


def test_pixels_are_those_of_cropping_onto_the_mean_colour_and_resizing():
    image = cv2.GaussianBlur(
        np.random.default_rng(0).integers(256, size=(80, 100, 3), dtype=np.uint8), (5, 5), 0
    )
    padded = cv2.copyMakeBorder(image[8:, :90], 0, 16, 20, 0, cv2.BORDER_CONSTANT, value=cv2.mean(image))
    out, net = np.empty((3, H, W), np.float32), np.array([W, H])
    crop = Crop(np.array([-0.2, 0.1]), np.array([0.1, -0.2]))
    Augmenter().render(out, stretch(image, crop, False, HsvJitter(0, 1, 1), Tile(0 * net, net, 0 * net), net))
    np.testing.assert_allclose(
        out.transpose(1, 2, 0) * 255, cv2.resize(padded, (W, H)), atol=1.01
    )  # OpenCV rounds to bytes


def test_letter_box_keeps_the_aspect_and_stretching_does_not():
    assert sampled(PLAIN, 0)[1] == pytest.approx(boxed()[1])
    _, _, _, w, h = sampled(replace(PLAIN, letterbox=True), 0)[1][0]
    assert (w * W, h * H) == pytest.approx((30 * H / 120, 42 * H / 120))


@pytest.mark.parametrize(("resize", "least", "most"), [(1.5, 1 / 1.5, 1.5), (0.5, 1, 2)])
def test_resize_zooms_both_sides_alike(resize, least, most):
    random = np.random.default_rng(0)
    sizes = np.array([draw_crop(random, replace(PLAIN, resize=resize), np.ones(2)).size for _ in range(2000)])
    assert (sizes[:, 0] == sizes[:, 1]).all()
    assert (sizes.min(), sizes.max()) == pytest.approx((least, most), abs=0.04)


def test_a_jitter_that_would_leave_nothing_still_gives_a_picture_and_max_cuts_the_truths():
    image, truths = boxed()
    for seed in range(50):
        out, found = sampled(
            replace(STOCK, jitter=1, mosaic=True, max_boxes=3), seed, (image, truths.repeat(9, 0))
        )
        assert np.isfinite(out).all()
        assert len(found) <= 3
        assert (found[:, 3:] > 0).all()
