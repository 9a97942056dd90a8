"""YOLOv1, YOLO9000 and the fork's rarer layers. tests/parity compares them with C."""

import nets
import numpy as np
import pytest
import rare_nets
from test_gradients import EXACT

import pydarknet
from pydarknet.backends.reference import Ops
from pydarknet.detection.find import set_hierarchy
from pydarknet.errors import CfgError, DataError
from pydarknet.network.architecture import Architecture
from pydarknet.study.crosscheck.samples import random_batches
from pydarknet.study.explain import explain
from pydarknet.study.explain.text import as_text


def load(text, folder):
    (folder / "small.tree").write_text(rare_nets.TREE)
    (folder / "net.cfg").write_text(text)
    return pydarknet.load_network(folder / "net.cfg", device="reference")


@pytest.mark.parametrize("name", rare_nets.TRAINED)
def test_the_cpu_engine_trains_as_the_reference(name, tmp_path):
    rare_nets.assert_same_training(*(rare_nets.network(name, tmp_path, ops) for ops in ("cpu", "reference")))


@pytest.mark.parametrize("name", rare_nets.TRAINED)
def test_each_gradient_agrees_with_float64_differences(name, tmp_path, monkeypatch):
    """The head's deltas are held fixed, so this tests the layers below it."""
    text = rare_nets.NETS[name].replace("subdivisions=2", "momentum=1").replace("decay=0.0005", "decay=0")
    monkeypatch.setitem(rare_nets.NETS, name, text)
    dialect = EXACT if name.startswith("yolov1") else "alexeyab"
    network, random = (
        rare_nets.network(name, tmp_path, Ops(dtype=np.float64), dialect),
        np.random.default_rng(1),
    )
    ((images, truths),) = random_batches(network.architecture, 1, 0)
    network.accumulate(images, truths)
    network.update(0.0)
    (start,) = network.loss(images, truths)
    for key, gradient in network.optimizer_state().items():
        if key.endswith(".updates"):
            index, kind, _ = key.split(".")
            direction, sums = random.standard_normal(gradient.shape), []
            for step in 1e-7, -2e-7, 1e-7:
                network.device_parameters.states[int(index)][kind] += step * direction
                network.device_parameters.invalidate()
                sums.append((start.delta * (network.loss(images, truths)[0].logits - start.logits)).sum())
            assert (sums[0] - sums[1]) / 2e-7 == pytest.approx((gradient * direction).sum(), 1e-5, 1e-6), key


def test_layers_that_share_have_no_parameters_and_must_match(tmp_path):
    network = rare_nets.network("fork layers", tmp_path, "reference")
    assert [layer.owner.index for layer in network.architecture.layers[1:4]] == [1, 1, 1]
    assert not network.architecture.layers[2].parameter_shapes()
    with pytest.raises(CfgError, match=r"layer 0 is not a \[convolutional\] with the same"):
        load(rare_nets.STEM + nets.conv(6, 3, share_index=0), tmp_path)


# YOLOv1

V1 = nets.net(1, 1, channels=2 * 2 * 12) + nets.section(
    "detection", classes=2, coords=4, side=2, num=2, sqrt=1, rescore=1, coord_scale=5, noobject_scale=0.5
)


def v1_image():
    """In the top right cell, box 0 is small and box 1 is the top right quarter."""
    classes, objectness, boxes = np.full((4, 2), 0.25), np.full((4, 2), 0.2), np.full((4, 2, 4), 0.1)
    boxes[1, 1] = 0.5, 0.5, 0.5**0.5, 0.5**0.5
    return np.concatenate([x.ravel() for x in (classes, objectness, boxes)]).astype(np.float32)[:, None, None]


def test_yolov1s_objective_is_half_of_the_papers_loss(tmp_path):
    truths = np.float32([[1, 0.8, 0.25, 0.25, 0.36], [0, 0.9, 0.1, 0.1, 0.1], [0, 0.2, 0.7, 0.004, 0.3]])
    data = explain(load(V1, tmp_path), v1_image(), truths, ["a", "b"], training=False, anchor_t=4)
    iou = 0.25 * 0.36 / 0.25
    paper = {
        "xy": 5 * (0.6 - 0.5) ** 2,
        "wh": 5 * ((0.5 - 0.5**0.5) ** 2 + (0.6 - 0.5**0.5) ** 2),
        "object": (iou - 0.2) ** 2,
        "no-object": 0.5 * 7 * 0.2**2,
        "class": 0.25**2 + 0.75**2,
    }
    (head,) = data["heads"]
    assert {name: 2 * part["descended"] for name, part in head["parts"].items()} == pytest.approx(paper, 1e-5)
    assert sum(part["cost"] for part in head["parts"].values()) == pytest.approx(head["cost"])
    assert [len(truth["slots"]) for truth in data["truths"]] == [1, 0, 0]
    assert "row 0 column 1 box 1" in as_text(data | {"about": {}})


def test_yolov1_stretches_and_names_the_inputs_that_it_needs(tmp_path):
    assert not load(V1, tmp_path).dialect.letterbox
    with pytest.raises(CfgError, match="need 48 inputs, got 50; set output=48"):
        load(V1.replace("channels=48", "channels=50"), tmp_path)


# YOLO9000

CONDITIONAL = [0.9, 0.1, 0.8, 0.15, 0.05, 1, 0.6, 0.4]  # animal 0.9, dog 0.72, husky 0.432
ONE_SLOT = nets.net(1, 1, channels=13) + "[region]\nclasses=8\nanchors=1,1\nsoftmax=1\ntree=small.tree\n"


def scores_of(network):
    logits = np.float32([0, 0, 0, 0, 0, *np.log(CONDITIONAL)]).reshape(1, 13, 1, 1)
    (scores,) = network.heads[0].decode(network.forward(logits)[0][0], 0.1, 1, 1)[1]
    return {int(k): round(float(scores[k]), 3) for k in np.flatnonzero(scores)}


@pytest.mark.parametrize(("hier", "name"), [(0.95, 0), (0.7, 0), (0.5, 2), (0.2, 6)])
def test_hier_decides_how_specific_a_class_is(hier, name, tmp_path):
    network = load(ONE_SLOT, tmp_path)
    set_hierarchy(network, hier)
    assert scores_of(network) == {name: 0.5}


def test_a_map_scores_its_classes_under_its_own_numbers(tmp_path):
    network, path = load(ONE_SLOT, tmp_path), tmp_path / "pets.map"
    path.write_text("6\r\n3\r\n2\r\n\r\n")
    set_hierarchy(network, map_file=path)
    assert scores_of(network) == {0: 0.216, 2: 0.36}
    path.write_text("6\n8\n")
    with pytest.raises(DataError, match=r"pets.map:2: expected a class from 0 to 7"):
        set_hierarchy(network, map_file=path)


def test_a_classifier_gives_the_leaves_their_paths_probabilities(tmp_path):
    network = load(nets.net(1, 1, channels=8) + "[softmax]\ntree=small.tree\n", tmp_path)
    (output,) = network.forward(np.log(np.float32(CONDITIONAL)).reshape(1, 8, 1, 1))
    expected = [[0, 0, 0, 0.135, 0.045, 0.1, 0.432, 0.288]]
    np.testing.assert_allclose(network.heads[0].probabilities(output.reshape(1, -1)), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("tree", "message"),
    [
        ("a -1\nb 1\n", "other.tree:2: a tree's line"),
        ("a -1\n", "the tree has 1 classes"),
        (None, "cannot find"),
    ],
)
def test_a_bad_tree_is_named(tree, message, tmp_path):
    if tree:
        (tmp_path / "other.tree").write_text(tree)
    with pytest.raises(CfgError, match=message):
        load(ONE_SLOT.replace("small.tree", "data/other.tree"), tmp_path)


def test_training_on_a_tree_is_refused(tmp_path):
    with pytest.raises(CfgError, match=r"tree=small\.tree"):
        load(ONE_SLOT, tmp_path).train_step(np.zeros((4, 13, 1, 1), np.float32), [[]] * 4)


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("[net]\ninputs=256\ntime_steps=5\n[gru]\n", "recurrent"),
        (rare_nets.STEM + "[batchnorm]\n" + nets.conv(2, xnor=1), "binary"),
        (rare_nets.STEM + "[contrastive]\n", "contrastive"),
        (rare_nets.STEM + "[reorg]\nextra=1\n", "Go"),
    ],
)
def test_other_kinds_of_network_are_refused_by_name(text, kind, tmp_path):
    (tmp_path / "net.cfg").write_text(text)
    with pytest.raises(CfgError, match=f"a {kind} network"):
        Architecture(tmp_path / "net.cfg")


def test_measured_statistics_go_to_the_layer_that_owns_them(tmp_path):
    network = rare_nets.network("fork layers", tmp_path, "reference")
    statistics = network.batch_statistics(np.random.default_rng(0).random((2, 3, 8, 12), np.float32))
    assert sorted(statistics) == [0, 1, 9, 11]
    network.set_statistics([statistics])


@pytest.mark.parametrize(("kind", "first_class"), [("yolo", 5), ("Gaussian_yolo", 9)])
def test_a_new_head_starts_at_its_prior(kind, first_class, tmp_path):
    logits = nets.conv(2 * (first_class + 4), batch_normalize=0, activation="linear")
    head = nets.section(kind, anchors="1,2,3,4", num=2, classes=4, prior=0.01)
    (output,) = load(nets.net(1, 1) + logits + head, tmp_path).forward(np.zeros((1, 3, 1, 1), np.float32))
    np.testing.assert_allclose(output.reshape(2, -1)[:, first_class - 1 :], [[0.01] + [0.25] * 4] * 2, 1e-5)
