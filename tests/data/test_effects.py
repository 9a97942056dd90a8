from functools import partial
from itertools import cycle

import cv2
import numpy as np
import pytest

from pydarknet.data import augment, crop
from pydarknet.data.effects import degrade, mixup
from pydarknet.data.placement import Augmenter
from pydarknet.dialect import ALEXEYAB
from pydarknet.formats.cfg import read_cfg
from pydarknet.network.settings import Settings

STILL = augment.Augmentation(0, 0, 1, 1, None, flip=False, crops=True)
PLAIN = partial(crop.sample, STILL)
NOISE = np.random.default_rng(0).integers(256, size=(80, 80, 3), dtype=np.uint8)
BOX = np.float32([[0, 0.5, 0.5, 0.5, 0.5]])  # 40 pixels wide


def samples(sampler, *pictures, count=60):
    """Each as (H, W, 3) bytes, with its truths."""
    for seed in range(count):
        out, pick = np.full((3, 80, 80), np.nan, np.float32), cycle(pictures).__next__
        truths = sampler(np.random.default_rng(seed), pick, (80, 80), partial(Augmenter().render, out))
        assert np.isfinite(out).all()
        yield (255 * out.transpose(1, 2, 0)).round().astype(np.uint8), truths


@pytest.mark.parametrize("sampler", [PLAIN, partial(augment.sample, STILL)])
def test_mixup_is_the_mean_of_two_pictures_with_the_boxes_of_both(sampler):
    dark, light = (
        (np.full_like(NOISE, 20), BOX),
        (np.full_like(NOISE, 120), BOX + np.float32([1, 0, 0, 0, 0])),
    )
    found = {
        (*np.unique(image), *truths[:, 0])
        for image, truths in samples(partial(mixup, sampler, None), dark, light)
    }
    assert found == {(20, 0), (70, 0, 1)}


def test_blur_spares_the_boxes_or_is_no_wider_than_an_eighth_of_the_thinnest():
    background = cv2.GaussianBlur(NOISE, (17, 17), 0)
    background[20:60, 20:60] = NOISE[20:60, 20:60]
    expected = {image.tobytes() for image in (NOISE, background, cv2.GaussianBlur(NOISE, (5, 5), 0))}
    assert {image.tobytes() for image, _ in samples(partial(degrade, PLAIN, 30, 0), (NOISE, BOX))} == expected


def test_noise_brightens_half_of_the_pictures():
    grey = np.full_like(NOISE, 100), BOX
    added = [image - 100.0 for image, _ in samples(partial(degrade, PLAIN, 0, 20), grey)]
    noisy = [each for each in added if each.any()]
    assert 20 <= len(noisy) <= 40
    assert np.min(noisy) == 0
    assert np.mean(noisy) == pytest.approx(20 / np.sqrt(2 * np.pi), rel=0.02)


def test_each_part_of_a_mosaic_is_blurred_in_its_own_place():
    mosaic = partial(crop.sample, augment.Augmentation(0, 0, 1, 1, None, crops=True, mosaic=True))
    pictures = [(np.full_like(NOISE, level), BOX) for level in (10, 60, 110, 160)]
    np.testing.assert_equal(
        list(samples(partial(degrade, mosaic, 1, 0), *pictures)), list(samples(mosaic, *pictures))
    )


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("mixup=1", "mixup"),
        ("mixup=3", "mosaic"),
        ("mixup=1\nmosaic=1", "mosaic"),
        ("mixup=1\ncutmix=1", "cutmix"),
        ("cutmix=1\nmosaic=1", "cutmix mosaic"),
    ],
)
def test_the_mixing_keys_override_each_other_as_in_the_fork(tmp_path, lines, expected):
    (tmp_path / "a.cfg").write_text(f"[net]\nwidth=1\nheight=1\nchannels=1\n{lines}\n[avgpool]\n")
    net = Settings(read_cfg(tmp_path / "a.cfg")[0], ALEXEYAB)
    assert [key for key in ("mixup", "cutmix", "mosaic") if getattr(net, key)] == expected.split()
