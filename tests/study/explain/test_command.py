import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

import pydarknet
from pydarknet.cli import main
from pydarknet.loss import yolo
from pydarknet.study.explain.example import read_example


def use(loss):
    Path("net.cfg").write_text(Path("net.cfg").read_text().replace("[yolo]", f"[yolo]\nloss={loss}"))


def roles(data):
    return Counter(slot["role"] for head in data["heads"] for slot in head["slots"])


def trained():
    net = pydarknet.load_network("net.cfg", device="reference")
    net.train_step(np.random.default_rng(0).random((4, 3, 64, 64), np.float32), [[]] * 4)
    net.save_weights("net.weights")
    return ["net.weights"]


@pytest.mark.parametrize("loss", ["yolov3", "yolov5"])
@pytest.mark.parametrize("training", [True, False])
def test_the_numbers_are_those_of_net_loss(explain, loss, training):
    use(loss)
    weights = trained()
    data = explain(*["-batch_norm", "image"] * training, weights=weights)
    net = pydarknet.load_network("net.cfg", *weights, device="reference")
    image, truths, _ = read_example(Path("one.png"), net.architecture, 64, 64)
    assert f"training={training}" in data["out"] and data["training"] == training
    for head, wanted in zip(data["heads"], net.loss(image[None], [truths], training=training), strict=True):
        assert sum(part["cost"] for part in head["parts"].values()) == approx(wanted.cost, rel=1e-5)
        assert f"{wanted.cost:.6f}" in data["out"]
        for slot in head["slots"]:
            assert slot["output"] == approx(wanted.output.flat[slot["entry_index"]], rel=1e-6)
            assert slot["delta"] == approx(wanted.delta.flat[slot["entry_index"]], rel=1e-6)
    assert all(truth["slots"] == truth[loss] != [] for truth in data["truths"])


def test_the_boxes_are_letterboxed_with_the_image(explain):
    data = explain()
    assert data["truths"][2]["box"] == approx([0.8, (16 + 0.3 * 32) / 64, 0.125, 0.25 / 2])
    assert "letterboxed from 128 x 64 to 64 x 64" in data["out"]


def test_a_truth_shows_its_anchors_its_slot_and_who_took_that(explain):
    data = explain()
    first, second, third = data["truths"]
    assert first["ious"] == approx([8**2 / 24**2, 12**2 / 24**2, 1, 24**2 / 40**2])
    assert first["ratios"] == approx([24 / 8, 24 / 12, 1, 40 / 24])
    assert [truth["winners"] for truth in data["truths"]] == [[2], [2], [0]]
    slot = {"head": 0, "anchor": 2, "row": 2, "column": 1, "location": 2 * 4 + 1}
    assert first["slots"] == [slot | {"shared_with": [1], "lost_to": 1}]
    assert second["slots"] == [slot | {"shared_with": [0], "lost_to": None}]
    assert {place["anchor"] for place in third["yolov5"]} == {0, 1, 2}  # 40 / 8 is not below 4
    assert "head 0 row 2 column 1, lost to truth 1" in data["out"]
    targets = [0.35 * 4 - 1, (16 + 0.65 * 32) / 16 - 2, 0, np.log(0.7 * 32 / 24), 1, 1, 1, 0]
    assert data["heads"][0]["slots"][2 * 4 + 1]["target"] == approx(targets, abs=1e-6)


def test_the_thresholds_decide_the_roles(explain):
    data = explain("-ignore_thresh", 0.1, "-truth_thresh", 0.3)
    assert set(roles(data)) == {"responsible", "promoted", "ignored", "background"}
    for slot in (slot for head in data["heads"] for slot in head["slots"] if slot["role"] != "responsible"):
        iou = slot["best_iou"]
        wanted = ("promoted", 1) if iou > 0.3 else ("ignored", None) if iou > 0.1 else ("background", 0)
        assert (slot["role"], slot["target"][yolo.OBJECTNESS]) == wanted
    assert set(roles(explain("-ignore_thresh", 1))) == {"responsible", "background"}


@pytest.mark.parametrize("loss", ["yolov3", "yolov5"])
def test_anchor_t_narrows_yolov5s_assignment(explain, loss):
    use(loss)
    data = explain("-anchor_t", 1.2)
    assert [{place["anchor"] for place in truth["yolov5"]} for truth in data["truths"]] == [{2}, {2}, {0}]
    assert all(truth["slots"] == truth[loss] for truth in data["truths"])


def test_a_threshold_that_the_loss_lacks_is_named(explain):
    use("yolov5")
    assert "-ignore_thresh has no effect" in explain("-ignore_thresh", 0.1)["err"]


def test_width_and_height_change_the_grids(explain):
    data = explain("-width", 128, "-height", 32)
    assert [(head["columns"], head["rows"]) for head in data["heads"]] == [(8, 2), (16, 4)]


def test_a_backbone_is_accepted_and_uses_the_images_statistics(explain):
    assert main(["partial", "net.cfg", *trained(), "net.conv.1", "1"]) == 0
    data = explain(weights=["net.conv.1"])
    assert "a backbone" in data["out"] and "this image's own statistics" in data["out"]
    refused = explain("-batch_norm", "rolling", weights=["net.conv.1"], status=1)
    assert "layer 2 has no rolling statistics" in refused["err"]


def test_an_image_without_boxes_is_all_background(explain):
    Path("one.txt").write_text("")
    assert roles(explain()) == {"background": 2 * (4 * 4 + 8 * 8)}


def test_a_truth_whose_anchor_is_in_no_mask_is_said_to_be(explain):
    Path("net.cfg").write_text(Path("net.cfg").read_text().replace("mask=0,1", "mask=1,2"))
    assert "none: no mask has its anchor" in explain()["out"]


def test_missing_or_bad_labels_stop_with_their_place(explain):
    Path("one.txt").write_text("7 .5 .5 .1 .1")
    assert "one.txt:1: class 7" in explain(status=1)["err"]
    Path("one.txt").unlink()
    assert "looked for one.txt" in explain(status=1)["err"]


def test_json_never_replaces_another_kind_of_file(explain):
    labels = Path("one.txt").read_text()
    assert "would replace one.txt" in explain("-json", "one.txt", status=1)["err"]
    assert Path("one.txt").read_text() == labels


def test_a_breakpoint_in_the_loss_is_hit_on_the_reference_device(explain):
    seen = []

    def trace(frame, event, _):
        if frame.f_code is yolo.forward_yolo_layer.__code__:
            seen.append((frame.f_locals["l"].w, frame.f_locals["truths"].counts[0]))

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        explain()
    finally:
        sys.settrace(before)
    assert seen == [(4, 3), (8, 3)]


def test_an_edited_loss_shows_its_own_targets_weights_and_deltas(explain):
    source = Path(yolo.__file__).read_text("utf-8")
    focal = "set_delta(l, index, target, weight=(target - l.output[index]) ** 2)"
    Path("focal.py").write_text(source.replace("set_delta(l, index, target, weight=1)", focal), "utf-8")
    data = explain("-loss", "focal.py")
    assert "focal.py (asked for)" in data["out"]
    for slot in (slot for head in data["heads"] for slot in head["slots"] if slot["role"] != "ignored"):
        output, target, weight, delta = (slot[key][4] for key in ("output", "target", "weight", "delta"))
        assert target == (slot["role"] == "responsible")
        assert (weight, delta) == approx([(target - output) ** 2, (target - output) ** 3], abs=1e-6)


def test_the_loss_in_use_is_named_with_the_reason(explain):
    assert "yolo.py (that of the pjreddie dialect)" in explain()["out"]
    assert "yolov4.py (that of the alexeyab dialect; loss=yolov3" in explain("-dialect", "alexeyab")["out"]


def test_the_page_grows_in_proportion_to_the_boxes(explain):
    sizes = []
    for boxes in 100, 200, 400:
        Path("one.txt").write_text("0 .3 .6 .375 .75\n" * boxes)  # all in one slot
        explain()
        sizes.append(Path("explain.html").stat().st_size)
    assert sizes[2] - sizes[1] == approx(2 * (sizes[1] - sizes[0]), rel=0.02)
