import numpy as np
import pytest

from pydarknet.data.augment import Augmentation, Draw, draw, move_truths, place
from pydarknet.data.pixels import distort
from pydarknet.data.placement import Augmenter, HsvJitter

STOCK = Augmentation(jitter=0.3, hue=0.1, saturation=1.5, exposure=1.5, max_boxes=None)
PLAIN = Augmentation(jitter=0.3, hue=0, saturation=1, exposure=1, max_boxes=None)


def rendered(image, choices, w, h):
    out = np.full((image.shape[2], h, w), np.nan, np.float32)
    Augmenter().render(out, place(image, choices))
    return out


@pytest.mark.parametrize(
    "change", [(0.0, 1.0, 1.0), (0.1, 1.5, 1.5), (-0.1, 0.67, 0.67), (0.45, 1.5, 0.8), (-0.9, 0.0, 1.2)]
)
def test_distortion_equals_c(c_image_function, change):
    rng = np.random.default_rng(0)
    ours = rng.random((3, 37, 53), np.float32)
    ours[:, :9] = rng.integers(3, size=(3, 9, 53)) / 2  # black, grey, white and ties between channels
    theirs = ours.copy()
    distort(ours, *change)
    c_image_function("distort_image", theirs, *change)
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=2e-6)  # a hue near 6 is held to 5e-7, on each side


@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize(("width", "height"), [(64, 31), (17, 48), (29, 40)])
@pytest.mark.parametrize("source", [(120, 160), (11, 13)])
def test_placing_and_flipping_equal_c(c_image_function, source, width, height, flip):
    image = np.random.default_rng(0).integers(256, size=(*source, 3), dtype=np.uint8)
    left, top = (64 - width) // 3, (48 - height) // 2
    theirs = np.full((3, 48, 64), 0.5, np.float32)
    planar = np.ascontiguousarray(image.transpose(2, 0, 1) / 255, np.float32)
    c_image_function("place_image", planar, width, height, left, top, theirs)
    if flip:
        c_image_function("flip_image", theirs)
        left = 64 - width - left
    choices = Draw(
        left, top, width, height, flip, HsvJitter(hue=0, saturation=1, exposure=1), order=np.arange(0)
    )
    np.testing.assert_allclose(rendered(image, choices, 64, 48), theirs, rtol=0, atol=1e-6)


def test_a_third_of_a_turn_moves_red_to_green():
    image = np.array([0.8, 0.2, 0.2], np.float32).reshape(3, 1, 1)
    distort(image, hue=1 / 3, saturation=1, exposure=0.5)
    np.testing.assert_allclose(image.ravel(), [0.1, 0.4, 0.1], atol=1e-6)


def test_a_grey_image_changes_only_its_exposure():
    image = np.array([[[0.2, 0.8]]], np.float32)
    distort(image, hue=0.1, saturation=1.5, exposure=1.5)
    np.testing.assert_allclose(image.ravel(), [0.3, 1], atol=1e-6)


@pytest.mark.parametrize("net", [(96, 96), (160, 64), (64, 160)])
def test_a_box_stays_on_its_object_and_nothing_is_cropped(net):
    image = np.zeros((200, 300, 3), np.uint8)
    image[120:200, 30:120] = 255
    truths = np.array([[7, 75 / 300, 160 / 200, 90 / 300, 80 / 200]], np.float32)
    rng = np.random.default_rng(0)
    for _ in range(30):
        choices = draw(rng, PLAIN, (300, 200), net, 1)
        rows, columns = np.nonzero(rendered(image, choices, *net)[0] > 0.75)
        ((class_id, x, y, w, h),) = move_truths(truths, choices, net) * (1, *net, *net)
        seen = columns.min(), columns.max() + 1, rows.min(), rows.max() + 1
        assert class_id == 7
        np.testing.assert_allclose(seen, (x - w / 2, x + w / 2, y - h / 2, y + h / 2), atol=1.1)


def test_draws_cover_the_ranges_of_c():
    rng = np.random.default_rng(0)
    draws = [draw(rng, STOCK, (500, 500), (416, 416), 0) for _ in range(3000)]
    assert all(max(d.width, d.height) == 416 for d in draws)
    for values, low, high in [
        ([d.width / d.height for d in draws], 0.7 / 1.3, 1.3 / 0.7),
        ([d.hsv.hue for d in draws], -0.1, 0.1),
        ([d.hsv.saturation for d in draws], 1 / 1.5, 1.5),
        ([d.hsv.exposure for d in draws], 1 / 1.5, 1.5),
    ]:
        assert (min(values), max(values)) == pytest.approx((low, high), rel=0.03)
    assert np.mean([d.flip for d in draws]) == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(("max_boxes", "kept"), [(None, 300), (90, 90)])
def test_boxes_are_shuffled_and_all_kept_unless_max_is_set(max_boxes, kept):
    truths = np.column_stack([np.arange(300), np.full((300, 4), 0.5)]).astype(np.float32)
    choices = draw(np.random.default_rng(0), Augmentation(0, 0, 1, 1, max_boxes), (8, 8), (8, 8), 300)
    ids = move_truths(truths, choices, (8, 8))[:, 0].tolist()
    assert len(set(ids)) == kept
    assert ids != sorted(ids)


def test_a_box_thinner_than_a_thousandth_is_dropped():
    truths = np.array([[0, 0.5, 0.5, 0.0009, 0.5], [1, 0.5, 0.5, 0.0011, 0.5]], np.float32)
    choices = draw(np.random.default_rng(0), Augmentation(0, 0, 1, 1, None), (8, 8), (8, 8), 2)
    assert move_truths(truths, choices, (8, 8))[:, 0].tolist() == [1]
