"""Small facts about the YOLOv3 loss, on a 4×4 grid over 64×64 pixels. Logits are 0, so σ is ½."""

from math import log

import numpy as np
import pytest
from heads import bare_head, by_slot
from pytest import approx

from pydarknet.loss import yolo
from pydarknet.loss.report import BACKGROUND, IGNORED, PROMOTED, RESPONSIBLE
from pydarknet.loss.yolo import FIRST_CLASS, OBJECTNESS

ANCHORS = [(16, 16), (20, 20), (48, 48)]  # the last is another layer's
EXACT = (0, 1.5 / 4, 2.5 / 4, 16 / 64, 16 / 64)  # just what anchor 0 predicts in row 2, column 1


def zeros():
    return np.zeros((1, 2, 4, 4, 5 + 3))


@pytest.fixture(params=["reference", "cpu"])
def run(request, tmp_path):
    """Gives the loss, and its deltas as (anchor, row, column, entry)."""

    def run(*truths, logits=None, **options):
        logits = zeros() if logits is None else logits
        net, images = bare_head(tmp_path / "head.cfg", logits, 16, ANCHORS, request.param, **options)
        (loss,) = net.loss(images, [truths])
        return loss, by_slot(loss.delta, 2)[0]

    return run


def layer(output=None):
    biases = np.ravel(ANCHORS)
    return yolo.YoloLayer(4, 4, 2, 3, 64, 64, 3, biases, (0, 1), 0.5, 1.0, output, None)


def test_each_entry_fills_a_plane_of_its_own():
    location = (1 * 4 + 2) * 4 + 3  # anchor 1, row 2, column 3
    planes_before = 5 * 2 * 8 + 1 * 8 + OBJECTNESS  # five images, one anchor, four entries
    assert yolo.entry_index(layer(), 5, location, OBJECTNESS) == planes_before * 16 + 2 * 4 + 3


def test_every_entry_is_squashed_but_w_and_h(run):
    loss, _ = run(logits=zeros() + log(3))
    assert by_slot(loss.output, 2)[0, 1, 2, 3] == approx([0.75, 0.75, log(3), log(3), 0.75, 0.75, 0.75, 0.75])


def test_a_box_is_its_cell_plus_an_offset_and_its_anchor_times_an_exponential():
    output = np.zeros((2, 8, 4, 4))
    output[1, :4, 2, 3] = 0.25, 0.75, log(2), log(0.5)
    box = yolo.get_yolo_box(layer(output.reshape(-1)), 0, (1 * 4 + 2) * 4 + 3)
    assert box == approx(((3 + 0.25) / 4, (2 + 0.75) / 4, 2 * 20 / 64, 0.5 * 20 / 64))


def test_without_truths_only_objectness_is_trained(run):
    loss, delta = run()
    assert (delta == [0, 0, 0, 0, 0 - 0.5, 0, 0, 0]).all()
    assert (loss.roles == BACKGROUND).all()


def test_the_cost_is_the_sum_of_squared_deltas(run):
    loss, _ = run(EXACT, ignore_thresh=1)
    assert loss.cost == approx(2 * 4 * 4 * 0.5**2 + 3 * 0.5**2)  # every objectness, and one slot's classes


def test_delta_is_target_minus_output_and_a_small_box_weighs_more(run):
    _, delta = run((2, 1.2 / 4, 2.9 / 4, 12 / 64, 18 / 64))
    scale = 2 - 12 / 64 * 18 / 64
    box = [scale * (0.2 - 0.5), scale * (0.9 - 0.5), scale * log(12 / 16), scale * log(18 / 16)]
    assert delta[0, 2, 1] == approx([*box, 1 - 0.5, 0 - 0.5, 0 - 0.5, 1 - 0.5], abs=1e-6)


def test_delta_reaches_the_logits_with_no_factor_for_the_sigmoid(run):
    """A slot that is sure and wrong gets the full push. With σ′ it would get almost none."""
    _, delta = run(EXACT, logits=zeros() + np.eye(8)[OBJECTNESS] * -20)
    assert delta[0, 2, 1, OBJECTNESS] == approx(1)


def test_classes_stand_alone_with_no_softmax(run):
    _, delta = run(EXACT, logits=zeros() + np.log([1, 1, 1, 1, 1, 9, 9, 3]))
    assert delta[0, 2, 1, FIRST_CLASS:] == approx([1 - 0.9, 0 - 0.9, 0 - 0.75], abs=1e-6)


def test_above_ignore_thresh_the_objectness_delta_is_zero(run):
    iou = 16**2 / 20**2  # of the truth and the other anchor's box around it
    loss, delta = run(EXACT, ignore_thresh=iou - 0.01)
    assert loss.roles[0, 1, 2, 1] == IGNORED and not delta[1, 2, 1].any()
    loss, delta = run(EXACT, ignore_thresh=iou + 0.01)
    assert loss.roles[0, 1, 2, 1] == BACKGROUND and delta[1, 2, 1, OBJECTNESS] == 0 - 0.5


def test_a_slot_is_judged_by_its_prediction_and_not_by_its_anchor(run):
    logits = zeros()
    logits[0, 1, 2, 1, 2:4] = log(2)  # 40×40 pixels now: IoU 16² / 40²
    assert run(EXACT, logits=logits)[0].roles[0, 1, 2, 1] == BACKGROUND


def test_a_truth_thresh_of_one_does_not_fire_even_for_a_perfect_box(run):
    loss, _ = run(EXACT, mask="0,0", truth_thresh=1)  # both slots of the cell predict the truth exactly
    assert loss.roles[0, :, 2, 1].tolist() == [RESPONSIBLE, IGNORED]


def test_above_truth_thresh_a_slot_is_trained_but_not_counted(run):
    loss, delta = run(EXACT, truth_thresh=0.6)
    size = (2 - 1 / 16) * log(16 / 20)
    assert loss.roles[0, 1, 2, 1] == PROMOTED
    assert delta[1, 2, 1] == approx([0, 0, size, size, 0.5, 0.5, -0.5, -0.5])
    assert loss.stats.count == 1


def test_a_slot_is_responsible_however_poor_its_box(run):
    loss, delta = run(EXACT, logits=zeros() + np.eye(8)[2] * -9)
    assert loss.roles[0, 0, 2, 1] == RESPONSIBLE and delta[0, 2, 1, OBJECTNESS] == 1 - 0.5
    assert loss.assignments[0][0].iou < 0.001


def test_the_anchor_is_chosen_by_shape_alone(run):
    loss, _ = run((0, 0.01, 0.99, 19 / 64, 19 / 64))  # 19² / 20² beats 16² / 19²
    assert [(match.anchor, match.location) for match in loss.assignments[0]] == [(1, (1 * 4 + 3) * 4 + 0)]


def test_a_truth_whose_best_anchor_is_not_in_the_mask_is_left_to_another_layer(run):
    loss, _ = run((0, 0.5, 0.5, 40 / 64, 40 / 64))
    assert loss.assignments == [[]] and RESPONSIBLE not in loss.roles


def test_of_two_truths_in_a_slot_the_last_owns_the_box_and_both_classes_stay(run):
    _, delta = run((0, 1.1 / 4, 2.5 / 4, 0.25, 0.25), (2, 1.8 / 4, 2.5 / 4, 0.25, 0.25))
    assert delta[0, 2, 1, 0] == approx((2 - 1 / 16) * (0.8 - 0.5))
    assert delta[0, 2, 1, FIRST_CLASS:].tolist() == [1 - 0.5, 0 - 0.5, 1 - 0.5]


def test_a_slot_stays_taken_when_the_delta_of_class_zero_is_exactly_zero(run):
    """C would take the slot for a free one, and undo the first truth's class."""
    first, second = (1, *EXACT[1:]), (2, *EXACT[1:])
    _, delta = run(first, second, logits=zeros() + np.eye(8)[FIRST_CLASS] * -800)
    assert delta[0, 2, 1, FIRST_CLASS:].tolist() == [0, 1 - 0.5, 1 - 0.5]


def test_a_centre_on_the_images_edge_is_kept_and_stays_in_the_grid(run):
    """In C, x = 0 ends the list of truths, and x = 1 writes outside the grid."""
    loss, _ = run((0, 0, 0, 0.25, 0.25), (0, 1, 1, 0.25, 0.25))
    assert [match.location for match in loss.assignments[0]] == [0, 3 * 4 + 3]


@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_on_a_cells_border_float32_rounding_decides(tmp_path, device):
    """0.7 is stored as 0.69999999, but ten times that rounds to 7."""
    net, images = bare_head(tmp_path / "head.cfg", np.zeros((1, 1, 1, 10, 6)), 1, [(1, 1)], device)
    assert net.loss(images, [[(0, 0.7, 0.5, 0.1, 1)]])[0].assignments[0][0].location == 7
