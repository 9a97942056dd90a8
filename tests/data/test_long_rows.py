"""Label rows of more than five numbers, as the scan decides on them for a whole set."""

from itertools import product

import numpy as np
import pytest

from pydarknet.data.dataset import scan
from pydarknet.errors import DataError

POSE = "0 .7 .7 .1 .1 .68 .68 .72 .72"
EITHER = "0 .5 .5 .4 .4 .35 .6 .65 .4"


@pytest.fixture
def boxes_of(make_set):
    def boxes_of(*files):
        texts = {f"{n}.txt": text for n, text in enumerate(files)}
        return scan(make_set([f"{n}.png" for n in range(len(files))], texts), 3).boxes[:, 1:]

    return boxes_of


def as_text(rows):
    return "\n".join("0 " + " ".join(f"{value:.6g}" for value in row) for row in rows)


@pytest.mark.parametrize(
    "points", [".68 .68 .72 .72", ".68 .68 2 .72 .72 1", ".68 .68 1 0 0 0", ".68 .68 2", ".68 .68", ".9 .9 2"]
)
def test_a_box_with_keypoints_is_the_box(boxes_of, points):
    np.testing.assert_allclose(boxes_of(f"0 .7 .7 .1 .1 {points}"), [[0.7, 0.7, 0.1, 0.1]])


def test_the_set_decides_a_row_that_could_be_either(boxes_of):
    np.testing.assert_allclose(boxes_of(EITHER, POSE)[0], [0.5, 0.5, 0.4, 0.4])
    np.testing.assert_allclose(boxes_of(EITHER, "0 .1 .1 .3 .1 .3 .3 .1 .3")[0], [0.5, 0.5, 0.3, 0.2])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (EITHER, "could be polygons, or boxes with keypoints"),
        (f"{POSE}\n0 .1 .1 .3 .1 .3 .3 .1 .3", "could be polygons, or boxes with keypoints"),
        ("0 .5 .5 .1 .1 .93 1", "a confidence or a track id"),
        ("0 .5 .5 .1 .1 17 .93", "a confidence or a track id"),
        ("0 .5 .5 .1 .1 1 .2 .2 .1 .1", "several boxes on one line"),
        ("0 .5 .5 .1 .1 1 .2 .2 .1 .1 0 .8 .8 .1 .1", "several boxes on one line"),
    ],
)
def test_any_other_long_row_stops_with_its_cause(boxes_of, text, cause):
    with pytest.raises(DataError, match=f"{cause}.*\n  0.txt:1"):
        boxes_of(text)


# Triangles that all lie in the middle are left out: they could be boxes with one keypoint.
@pytest.mark.parametrize(("corners", "spread"), [(3, 0.3), *product([4, 7, 20], [0.02, 0.3])])
def test_polygons_are_recognised_wherever_they_lie(boxes_of, corners, spread):
    rng = np.random.default_rng(0)
    angles = (np.arange(corners) + rng.uniform(0, 0.5, (200, corners))) / corners + rng.random((200, 1))
    radii = rng.uniform(0.02, 0.3, (200, 1)) * rng.uniform(0.6, 1, (200, corners))
    offsets = radii[..., None] * np.stack([np.cos(2 * np.pi * angles), np.sin(2 * np.pi * angles)], axis=2)
    points = (0.5 + rng.uniform(-spread, spread, (200, 1, 2)) + offsets).clip(0, 1)
    sizes = boxes_of(as_text(points.reshape(200, -1)))[:, 2:]
    np.testing.assert_allclose(sizes, np.ptp(points, axis=1), atol=1e-5)


@pytest.mark.parametrize("count", [1, 2, 4, 17])
def test_keypoints_are_recognised_in_boxes_of_any_size(boxes_of, count):
    rng = np.random.default_rng(0)
    sizes = rng.uniform(0.05, 0.6, (200, 1, 2))
    centres = rng.uniform(sizes / 2, 1 - sizes / 2)
    points = centres + sizes * rng.uniform(-0.5, 0.5, (200, count, 2))
    rows = np.concatenate([centres, sizes, points], axis=1).reshape(200, -1)
    np.testing.assert_allclose(boxes_of(as_text(rows)), rows[:, :4], atol=1e-5)
