from types import SimpleNamespace

import numpy as np
import pytest

from pydarknet.detection.evaluate import match_detections, prepare_all, rank
from pydarknet.detection.find import Detections
from pydarknet.errors import DataError


def squares(*rows):
    """Unit squares from (class, x). Two that are d apart have IoU (1 − d) / (1 + d)."""
    return np.float32([[class_id, x, 0, 1, 1] for class_id, x in rows]).reshape(-1, 5)


def found(*rows):
    """Detections with the scores .9, .8, ..."""
    table = squares(*rows)
    return Detections(table[:, 1:], table[:, 0].astype(int), 0.9 - 0.1 * np.arange(len(table)), 100, 100)


def test_a_second_claim_is_wrong_even_if_another_truth_would_do():
    matches = match_detections(found((0, 0.1), (0, 0.0)), squares((0, 0.0), (0, 0.25)), 0.5)
    assert matches["iou"] == pytest.approx([0.9 / 1.1, 0])


def test_a_match_needs_the_class_and_the_overlap():
    detections, truths = found((1, 0.0), (0, 0.4)), squares((0, 0.0))
    assert match_detections(detections, truths, 0.5)["iou"].tolist() == [0, 0]
    assert match_detections(detections, truths, 0.4)["iou"] == pytest.approx([0, 0.6 / 1.4])


def test_a_detection_on_a_difficult_box_is_left_out():
    matches = match_detections(
        found((0, 0), (0, 5), (0, 9)), squares((0, 0)), 0.5, difficult=squares((0, 0), (0, 5))
    )
    assert matches["score"] == pytest.approx([0.9, 0.7])


@pytest.fixture
def evaluation():
    """Right, wrong, right, right, for four truths of class 0. Class 1 has none."""
    truths = squares((0, 0), (0, 2), (0, 4), (0, 6))
    return rank(match_detections(found((0, 0), (0, 9), (0, 2), (0, 4)), truths, 0.5), np.array([4, 0]))


def test_average_precision_is_the_area_under_the_envelope(evaluation):
    assert evaluation.classes[0].average_precision() == pytest.approx((1 + 3 / 4 + 3 / 4 + 0) / 4)


def test_points_sample_the_envelope(evaluation):
    assert evaluation.classes[0].average_precision(11) == pytest.approx((3 * 1 + 5 * 3 / 4 + 3 * 0) / 11)


@pytest.mark.parametrize("points", [0, 101])
def test_a_class_without_truths_counts_as_0(evaluation, points):
    assert evaluation.mean_average_precision(points) == evaluation.classes[0].average_precision(points) / 2


def test_counts_take_the_detections_above_the_threshold(evaluation):
    counts = evaluation.overall.counts(0.65)
    assert (counts.tp, counts.fp, counts.fn) == (2, 1, 2)
    assert (counts.precision, counts.recall, counts.f1) == pytest.approx((2 / 3, 2 / 4, 4 / 7))
    assert counts.average_iou == pytest.approx(2 / 3)


def test_an_image_that_goes_away_after_the_scan_is_not_counted_as_missed(tmp_path):
    network = SimpleNamespace(settings=SimpleNamespace(channels=3, width=32, height=32))
    paths = [tmp_path / "away.jpg"]
    assert list(prepare_all(paths, network, letterbox=True, known_bad=paths)) == [None]
    with pytest.raises(DataError, match="No such file"):
        list(prepare_all(paths, network, letterbox=True, known_bad=[]))
