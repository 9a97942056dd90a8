"""What `init` chooses, and that its job trains and runs in the fork."""

import re
from pathlib import Path

import numpy as np
import pytest
from jobs import CFG, DATA, FINAL, words_of
from PIL import Image

import pydarknet
from pydarknet.network.architecture import Architecture
from pydarknet.network.parameters import Parameters
from pydarknet.prepare import timing


@pytest.fixture
def chosen(tmp_path, monkeypatch, cli, untimed):
    """The cfg that init makes for images of these sizes, each with one square box of `side` pixels."""
    monkeypatch.chdir(tmp_path)

    def run(sizes, side, *flags, names="cat"):
        Path("set").mkdir()
        Path("set/classes.txt").write_text(names)
        for n, (w, h) in enumerate(sizes * 6):
            Image.new("1", (w, h)).save(f"set/{n}.png")
            Path(f"set/{n}.txt").write_text(f"0 .5 .5 {side / w} {side / h}")
        result = cli("init", "set", *flags)
        assert result.status == 0, result.err
        return Architecture(Path("set.cfg")), result

    return run


@pytest.mark.parametrize(
    ("size", "side", "wanted", "window"),
    [
        ((1920, 1080), 20, (960, 544), (128, 128)),  # at half the size, a box has the 10 pixels that it needs
        ((1920, 1080), 4, (1280, 704), (128, 128)),
        ((640, 480), 150, (320, 256), (128, 128)),
        ((480, 640), 440, (256, 320), (256, 320)),
        ((64, 64), 30, (128, 128), (128, 128)),
    ],
)
def test_the_input_follows_the_images_and_the_boxes(chosen, size, side, wanted, window):
    architecture, result = chosen([size], side)
    net = architecture.settings
    assert ((net.width, net.height), net.window) == (wanted, window)
    assert not architecture.dialect.letterbox
    assert "Input: {} x {}, stretched".format(*wanted) in result.err


def test_images_of_many_shapes_are_letterboxed(chosen):
    assert chosen([(640, 480), (480, 640)], 100)[0].dialect.letterbox


def test_one_side_that_is_given_sets_the_other(chosen):
    net = chosen([(640, 320)], 100, "-width", 512)[0].settings
    assert (net.width, net.height) == (512, 256)


@pytest.mark.parametrize(
    ("names", "flip"), [("cat\ncopyright", True), ("plate\nb", False), ("turn_left", False)]
)
def test_classes_that_a_mirror_would_change_are_not_flipped(chosen, names, flip):
    assert chosen([(64, 64)], 30, names=names)[0].settings.flip == flip


def test_minutes_set_the_iterations_and_the_validations(chosen):
    architecture, result = chosen([(64, 64)] * 3, 30, "-minutes", 5)
    assert architecture.settings.max_batches == 29_000  # (300 − 2 − 5 × 1) / 0.01, to two digits
    assert "about 5.0 minutes" in result.out
    epochs = int(re.search(r"-mAP_epochs (\d+)", result.out)[1])
    images = len(Path("set_train.txt").read_text().split())
    assert epochs * images / architecture.settings.batch == pytest.approx(29_000 / 5, rel=0.01)


@pytest.mark.parametrize(("iterations", "decay"), [(42, 0.000125), (169, 0.00025), (5000, 0.0005)])
def test_decay_grows_with_the_passes_over_the_set(chosen, iterations, decay):
    """169 iterations of 4 are 26 passes over the 26 images."""
    net = chosen([(64, 64)] * 5, 30, "-max_batches", iterations, "-batch", 4)[0].settings
    assert (len(Path("set_train.txt").read_text().split()), net.decay) == (26, pytest.approx(decay, rel=0.05))


@pytest.mark.parametrize(("flags", "wanted"), [([], 0.4), (["-keep_recipe"], 0.07)])
def test_a_short_run_weighs_the_forks_box_loss_more(chosen, flags, wanted):
    architecture, _ = chosen([(64, 64)], 30, "-from", "yolov4-tiny.cfg", *flags)
    assert [head.options.iou_normalizer for head in architecture.heads] == pytest.approx([wanted] * 2)


def test_yolov5s_own_rate_follows_the_batch(chosen):
    net = chosen([(64, 64)], 30, "-from", "yolov5s.cfg", "-keep_recipe")[0].settings
    assert (net.batch, net.learning_rate, net.decay) == pytest.approx((16, 0.01 * 16, 0.0005 / 16), rel=0.01)


def test_the_command_that_is_printed_after_real_timing_trains(job, cli, monkeypatch):
    monkeypatch.setattr(timing, "SECONDS", 0.05)
    before = set(Path().rglob("*"))
    out = cli("init", DATA, "-max_batches", 12, "-width", 64).out
    assert set(Path().rglob("*")) - before == {Path("shapes.cfg")}
    assert cli(*words_of(out.splitlines()[-1])[1:]).status == 0
    assert pydarknet.load_network("shapes.cfg", "job/backup/shapes_final.weights").iteration == 12


def test_every_layer_that_fits_is_taken_from_trained_weights(trained, cli, untimed):
    Path("four.data").write_text("classes=4\ntrain=job/train.txt")
    result = cli("init", "four.data", "-weights", FINAL)  # its cfg is found by its name
    assert "2 of the 3 layers" in result.err and "four.cfg four_start.weights" in result.out
    old, new = Parameters(Architecture(Path(CFG))), Parameters(Architecture(Path("four.cfg")))
    old.load(FINAL, complete=True)
    new.load("four_start.weights", complete=True)
    np.testing.assert_equal([new[0], new[2]], [old[0], old[2]])
    assert new.architecture.settings.decay == 0
    assert new.seen == 0 and new[3]["biases"].reshape(2, -1)[:, 4] == pytest.approx(np.log(0.01 / 0.99))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-minutes", 1, "-max_batches", 5], "leave one of the two out"),
        (["-weights", "random.weights"], "give its cfg with -from"),
        (["-weights", "random.weights", "-from", "yolov3-tiny.cfg"], "made for another cfg"),
        (["-from", "darknet19.cfg"], "is a classifier"),
    ],
)
def test_bad_requests_are_refused_before_anything_is_written(weights, cli, flags, message):
    result = cli("init", DATA, *flags)
    assert result.status == 1 and message in result.err and not Path("shapes.cfg").exists()


@pytest.mark.parametrize("template", ["yolo-quick.cfg", "yolov3-tiny.cfg", "yolov5s.cfg", "yolov2-tiny.cfg"])
def test_the_fork_gives_the_same_layers_and_detections(job, cli, untimed, fork, template):
    assert cli("init", DATA, "-from", template, "-width", 96).status == 0
    result = cli("crosscheck", "shapes.cfg", "-lib", fork.library)
    assert result.status == 0, result.out
