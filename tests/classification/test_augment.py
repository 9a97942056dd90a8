from dataclasses import replace
from functools import partial
from itertools import cycle

import numpy as np
import pytest

from pydarknet.classification.augment import ClassAugmentation, Draw, Part, draw, place, sample
from pydarknet.data import placement
from pydarknet.data.augment import Augmentation
from pydarknet.data.placement import Augmenter, HsvJitter

PLAIN = ClassAugmentation(Augmentation(0, 0, 1, 1, None, flip=False), min_crop=20, max_crop=20, classes=4)
PICTURE = (np.arange(63) * 37 % 256).astype(np.uint8).reshape(7, 9, 1)
# The original's rotate_crop_image(PICTURE, rad=.4, s=.7, w=5, h=4, dx=.8, dy=-.6, aspect=1.2)
TURNED_IN_C = np.array([
    [0.0, 0.429622, 0.431564, 0.442612, 0.0],
    [0.471077, 0.636575, 0.328527, 0.642506, 0.0],
    [0.701252, 0.214442, 0.645128, 0.495179, 0.232577],
    [0.209339, 0.531043, 0.734247, 0.388492, 0.819178],
])  # fmt: skip


def rendered(choices):
    out = np.empty((1, 4, 5), np.float32)
    Augmenter().render(out, place(PICTURE, choices, (5, 4), (5, 4), Part(0, 0, 5, 4, 1)))
    return out[0]


def sampled(how, seed, pictures):
    out, pictures = np.empty((1, 20, 20), np.float32), cycle(pictures)
    truths = sample(
        how, np.random.default_rng(seed), pictures.__next__, (20, 20), partial(Augmenter().render, out)
    )
    return out[0], truths


def flat(level, label):
    return np.full((20, 20, 1), level, np.uint8), np.float32([[label, 1]])


@pytest.mark.parametrize("flip", [False, True])
def test_a_turned_crop_equals_cs(flip):
    found = rendered(Draw(0.4, 0.7, 1.2, 0.8, -0.6, flip, HsvJitter(0, 1, 1)))
    np.testing.assert_allclose(found, TURNED_IN_C[:, :: -1 if flip else 1], atol=3e-6)


def test_the_loops_for_small_and_for_large_inputs_agree(monkeypatch):
    choices = Draw(0.0, 0.4, 1.2, 0.8, -0.6, True, HsvJitter(0, 1, 1))
    small = rendered(choices)
    monkeypatch.setattr(placement, "SMALL", 0)
    np.testing.assert_allclose(rendered(choices), small, atol=2e-6)


def test_a_crop_of_the_pictures_own_size_is_the_picture():
    image = np.random.default_rng(0).integers(256, size=(20, 20, 1), dtype=np.uint8)
    out, truths = sampled(PLAIN, 0, [(image, np.float32([[2, 1]]))])
    np.testing.assert_allclose(out, image[:, :, 0] / 255, atol=1e-6)
    assert truths.tolist() == [[2, 1]]


@pytest.mark.parametrize("fork", [False, True])
def test_the_shorter_side_takes_each_length_and_only_the_original_moves_a_small_picture(fork):
    how, rng = replace(PLAIN, min_crop=10, max_crop=13, angle=30, fork=fork), np.random.default_rng(0)
    draws = [draw(rng, how, (300, 100), (20, 20)) for _ in range(200)]
    assert {round(100 * each.scale) for each in draws} == {10, 11, 12, 13}
    assert all(abs(each.dx) <= (300 * each.scale - 20) / 2 for each in draws)
    assert any(each.dy for each in draws) != fork
    assert 28 < np.degrees(max(abs(each.angle) for each in draws)) <= 30


@pytest.mark.parametrize(("mix", "pictures"), [("mixup", 2), ("cutmix", 2), ("mosaic", 4)])
def test_each_class_has_the_share_of_the_target_that_its_picture_has_of_the_input(mix, pictures):
    levels, counts = np.array([0, 250, 40, 130]), []
    for seed in range(40):
        out, truths = sampled(replace(PLAIN, mixes=(mix,)), seed, map(flat, levels, range(4)))
        classes, weights = truths.T
        assert weights.sum() == pytest.approx(1)
        assert 255 * out.mean() == pytest.approx(levels[classes.astype(int)] @ weights, abs=1e-3)
        counts.append(len(truths))
    assert set(counts) == {1, pictures}
    assert 12 <= counts.count(1) <= 28


def test_smoothing_takes_eps_from_the_label_and_shares_it_among_the_others():
    (everyone, floor), (label, weight) = sampled(replace(PLAIN, label_smooth_eps=0.3), 0, [flat(0, 2)])[1]
    assert (everyone, label) == (-1, 2)
    assert (floor, floor + weight) == pytest.approx((0.3 / 3, 1 - 0.3))


def test_a_quarter_of_the_samples_are_blurred():
    noise = np.random.default_rng(0).integers(256, size=(20, 20, 1), dtype=np.uint8), np.float32([[0, 1]])
    blurred = [sampled(replace(PLAIN, blur=15), seed, [noise])[0].std() < 0.1 for seed in range(100)]
    assert 15 <= sum(blurred) <= 35
