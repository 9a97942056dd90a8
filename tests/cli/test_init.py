"""`init` and `detector calc_anchors`."""

from pathlib import Path

import numpy as np
import pytest
from jobs import CFG, DATA
from PIL import Image

from pydarknet.formats.data import read_data, read_list, read_names
from pydarknet.formats.files import BUNDLE
from pydarknet.network.architecture import Architecture
from pydarknet.prepare.anchors import average_iou, find_anchors

pytestmark = pytest.mark.usefixtures("untimed")


@pytest.fixture
def boxes(tmp_path, monkeypatch):
    """Five 200 x 100 images, each with a box of 20 x 20 pixels and one of 100 x 50."""
    monkeypatch.chdir(tmp_path)
    Path("set").mkdir()
    for n in range(5):
        Image.new("RGB", (200, 100)).save(f"set/{n}.png")
        Path(f"set/{n}.txt").write_text("0 .5 .5 .1 .2\n1 .5 .5 .5 .5\n")


def test_the_command_that_init_prints_trains(job, cli):
    out = cli("init", "job", "-from", CFG, "-keep_recipe", "-max_batches", 10, "-batch", 6).out
    data, settings = read_data("job.data"), Architecture(Path("job.cfg")).settings
    train, valid = set(read_list(data.train)), set(read_list(data.valid))
    assert (len(train), len(valid), len(train | valid)) == (8, 4, 12)
    assert read_names(data.names_file) == ["circle", "square", "triangle"]
    assert (settings.batch, settings.subdivisions, settings.burn_in, settings.steps) == (6, 3, 1, (8, 9))
    command = next(line for line in out.splitlines() if "detector train" in line)
    assert "New best mAP!" in cli(*command.split()[1:]).out


def test_the_seed_fixes_the_split(job, cli):
    for name, seed in ("a", 1), ("b", 1), ("c", 2):
        cli("init", "job/images", "-from", CFG, "-out", name, "-seed", seed)
    assert read_list("a_valid.txt") == read_list("b_valid.txt") != read_list("c_valid.txt")


def test_init_overwrites_nothing(job, cli):
    Path("job.cfg").write_text("mine")
    result = cli("init", "job", "-from", CFG)
    assert (result.status, Path("job.cfg").read_text(), Path("job.data").exists()) == (1, "mine", False)
    assert "job.cfg" in result.err


def test_a_data_file_keeps_its_split(job, cli):
    assert f"detector train {DATA} shapes.cfg -map" in cli("init", DATA, "-from", CFG).out
    assert sorted(path.name for path in Path().iterdir()) == ["job", "shapes.cfg"]


DETECTORS = sorted(path.name for path in BUNDLE.glob("yolo*.cfg") if "[detection]" not in path.read_text())


@pytest.mark.parametrize("template", DETECTORS)
def test_every_bundled_detector_can_be_fitted_keeps_its_loss_and_uses_each_anchor_once(boxes, cli, template):
    assert cli("init", "set", "-from", template).status == 0
    architecture = Architecture(Path("set.cfg"))
    assert (architecture.classes, architecture.dialect.name) == (2, "alexeyab")
    assert architecture.last_head.loss is Architecture(BUNDLE / template).last_head.loss
    architecture.shapes(*architecture.settings.window)
    masks = sorted(anchor for head in architecture.heads for anchor in head.mask)
    assert masks == list(range(len(architecture.heads[0].anchors)))


@pytest.mark.parametrize(
    ("template", "smallest", "largest"),
    [
        ("yolov3-tiny.cfg", (32, 32), (160, 80)),
        ("yolov4-tiny.cfg", (32, 64), (160, 160)),
        ("yolov2-tiny.cfg", (1, 1), (5, 2.5)),
    ],
)
def test_anchors_are_the_boxes_as_the_network_sees_them(boxes, cli, template, smallest, largest):
    cli("init", "set", "-from", template, "-keep_recipe", "-width", 320, "-height", 320)
    anchors = Architecture(Path("set.cfg")).heads[0].anchors
    np.testing.assert_allclose(anchors[[0, -1]], [smallest, largest])


def test_calc_anchors_prints_and_saves_the_forks_lines(boxes, cli):
    cli("init", "set")
    out = cli(
        "detector", "calc_anchors", "set.data", "-num_of_clusters", 2, "-width", 400, "-height", 200
    ).out
    assert out.endswith("counters_per_class = 4, 4\navg IoU = 100.00 %\nanchors = 40,40, 200,100\n")
    assert Path("anchors.txt").read_text() == "40,40, 200,100\n"


def test_k_means_finds_a_rare_shape_among_common_ones():
    random, shapes = np.random.default_rng(0), np.float32([[10, 10], [20, 60], [200, 90]])
    sizes = shapes.repeat([900, 30, 400], axis=0) * random.lognormal(0, 0.05, (1330, 2))
    anchors = find_anchors(sizes, 3)
    np.testing.assert_allclose(anchors, shapes, rtol=0.03)
    assert average_iou(sizes, anchors) > 0.9
