"""`detect`, `detector test`, `detector map`, `detector check` and `partial`."""

import io
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from jobs import CFG, DATA, FINAL, TRAIN, edit

from pydarknet.data.images import read_image
from pydarknet.dialect import DIALECTS, PJREDDIE
from pydarknet.formats.weights import read_weights

IMAGE = "job/images/valid_000.jpg"
BCCD = Path(__file__).resolve().parents[3] / "shared" / "data" / "bccd"


def test_detector_test_prints_the_lines_of_c_and_draws(trained, cli):
    lines = cli("detector", "test", DATA, CFG, FINAL, IMAGE, "-thresh", 0.01).out.splitlines()
    assert re.fullmatch(rf"{re.escape(str(Path(IMAGE)))}: Predicted in [\d.]+ seconds\.", lines[0])
    assert lines[1:]
    assert all(re.fullmatch(r"(circle|square|triangle): \d+%", line) for line in lines[1:])
    assert read_image("predictions.jpg").shape == read_image(IMAGE).shape


def test_detect_numbers_the_classes_unless_there_are_80(trained, cli):
    assert re.search(r"(?m)^class \d: \d+%$", cli("detect", CFG, FINAL, IMAGE, "-thresh", 0.01).out)
    edit(classes=80, max_batches=1)
    Path(CFG).write_text(Path(CFG).read_text().replace("filters=16", "filters=170"))
    edit(DATA, classes=80, names="none")
    cli(*TRAIN)
    assert "toothbrush: " in cli("detect", CFG, FINAL, IMAGE, "-thresh", 0).out


def test_detection_ignores_the_cfgs_batch(trained, cli):
    def picture():
        assert cli("detect", CFG, FINAL, IMAGE, "-thresh", 0.01, "-out", "out.png").status == 0
        return Path("out.png").read_bytes()

    expected = picture()
    edit(batch=1, subdivisions=16)
    assert picture() == expected


def test_a_bad_name_on_standard_input_does_not_stop_the_others(trained, cli, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO(f'{IMAGE}\r\nmissing.jpg\n\n"{IMAGE}"'))
    result = cli("detect", CFG, FINAL)
    assert (result.status, result.out.count("Predicted in")) == (1, 2)
    assert "missing.jpg" in result.err


def test_the_picture_never_replaces_its_source(trained, cli):
    before = Path(IMAGE).read_bytes()
    assert cli("detect", CFG, FINAL, IMAGE, "-out", IMAGE).status == 1
    assert Path(IMAGE).read_bytes() == before


def test_map_counts_the_boxes_of_an_unreadable_image_as_missed(trained, cli):
    boxes = sum(len(path.read_text().splitlines()) for path in Path("job/labels").glob("valid*"))
    Path(IMAGE).write_text("not a picture")
    result = cli("detector", "map", DATA, CFG, FINAL, "-thresh", 1)
    assert f"TP = 0, FP = 0, FN = {boxes}," in result.out
    assert result.err.count(str(Path(IMAGE))) == 1


def bccd_map(cli, *flags):
    if not BCCD.exists():
        pytest.skip("the BCCD job is not beside the checkout")
    out = cli("detector", "map", BCCD / "bccd.data", BCCD / "bccd.cfg", BCCD / "trained.weights", *flags).out
    return float(re.search(r"or ([\d.]+) %", out)[1])


def test_map_on_stretched_bccd_is_the_forks(job, cli, monkeypatch):
    monkeypatch.setitem(DIALECTS, "stretching", replace(PJREDDIE, letterbox=False))
    assert bccd_map(cli, "-dialect", "stretching") == pytest.approx(75.31, abs=0.3)


def test_map_on_letterboxed_bccd_is_the_forks(job, cli):
    assert bccd_map(cli) == pytest.approx(78.86, abs=0.3)


def test_check_passes_a_clean_job(job, cli):
    result = cli("detector", "check", DATA, CFG)
    assert result.status == 0
    assert "job/train.txt: 8 images" in result.out
    assert "job/valid.txt: 4 images" in result.out


def test_check_reports_every_problem_at_once(job, cli):
    edit(classes=4)
    Path("job/labels/train_000.txt").write_text("0 96 96 40 40\n")
    Path("job/labels/valid_000.txt").write_text("7 .5 .5 .1 .1\n")
    result = cli("detector", "check", DATA, CFG)
    assert result.status == 1
    for part in ("filters=18", "train_000.txt", "valid_000.txt"):
        assert part in result.err


def test_partial_keeps_the_first_layers_and_resets_seen(trained, cli):
    assert cli("partial", CFG, FINAL, "tiny.conv.2", 2).status == 0
    header, values = read_weights("tiny.conv.2")
    assert header.seen == 0
    np.testing.assert_array_equal(values, read_weights(FINAL)[1][: 4 * (4 + 3 * 3 * 3)])
    assert cli("detect", CFG, "tiny.conv.2", IMAGE).status == 1
    assert "\n1: " in cli(*TRAIN, "tiny.conv.2").out


def test_partial_does_not_invent_layers_that_the_weights_lack(trained, cli):
    cli("partial", CFG, FINAL, "tiny.conv.2", 2)
    assert cli("partial", CFG, "tiny.conv.2", "tiny.conv.3", 3).status == 1
    assert not Path("tiny.conv.3").exists()


def test_partial_never_replaces_its_input(trained, cli):
    assert cli("partial", CFG, FINAL, FINAL, 2).status == 1
    assert FINAL.read_bytes() == trained


def test_check_names_the_images_whose_boxes_max_drops(job, cli):
    Path(CFG).write_text(Path(CFG).read_text() + "max=4\n")
    Path("job/labels/train_000.txt").write_text("".join(f"0 .{x} .5 .1 .1\n" for x in range(1, 8)))
    result = cli("detector", "check", DATA, CFG)
    assert "train_000" in result.out + result.err
