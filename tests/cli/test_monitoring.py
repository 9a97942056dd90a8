"""`-map`, the chart, the history, `-show_imgs`, and training from Python."""

import csv
import re
from pathlib import Path

import numpy as np
import pytest
from jobs import BACKUP, CFG, DATA, FINAL, TRAIN, edit

import pydarknet
from pydarknet.data.dataset import scan
from pydarknet.data.images import fit_image, read_image, write_image
from pydarknet.detection.evaluate import Evaluation, evaluate
from pydarknet.formats.weights import read_header

HISTORY, BEST = BACKUP / "history_tiny.csv", BACKUP / "tiny_best.weights"


def history():
    return list(csv.DictReader(HISTORY.read_text().splitlines()))


def stop_after(iteration):
    def callback(report):
        if report.step.iteration == iteration:
            raise StopIteration

    return callback


@pytest.fixture
def often(monkeypatch):
    """With -mAP_epochs 4, the job is validated at iterations 8 and 12."""
    monkeypatch.setattr("pydarknet.training.validation.ROUND", 1)


def test_watching_a_run_does_not_change_it(trained, cli, often):
    first = HISTORY.read_bytes()
    out = cli(*TRAIN, "-seed", 1, "-map", "-show_imgs", "-dont_show").out
    assert FINAL.read_bytes() == trained
    assert (BACKUP / "history_tiny.earlier-1.csv").read_bytes() == first
    assert [row["iteration"] for row in history() if row["mAP"] and row["valid_loss"]] == ["8", "12"]
    assert read_image("chart.png").std() > 0
    assert len(list((BACKUP / "aug_tiny").glob("*.jpg"))) == 32

    last = re.findall(r"\(mAP@0.50\) = ([\d.]+)", out)[-1]
    assert f"(mAP@0.50) = {last}," in cli("detector", "map", DATA, CFG, FINAL).out


def test_the_best_weights_and_the_history_outlast_a_resume(job, cli, often, monkeypatch):
    scores = iter([0.7, 0.6])
    monkeypatch.setattr(Evaluation, "mean_average_precision", lambda self: next(scores))
    checkpoint = pydarknet.train(DATA, CFG, validate=True, seed=1, callback=stop_after(9))
    assert checkpoint == BACKUP / "tiny.backup"
    with HISTORY.open("a") as file:
        file.write("10,1,1,1,,\n11,1")  # as a run leaves it that is killed after its last checkpoint
    assert "New best" not in cli(*TRAIN, checkpoint, "-map").out
    assert read_header(BEST)[0].seen == 8 * 4
    assert [int(row["iteration"]) for row in history()] == list(range(1, 13))
    assert [row["mAP"] for row in history() if row["mAP"]] == ["0.7", "0.6"]


def test_map_needs_a_valid_list_before_the_first_iteration(job, cli):
    edit(DATA, valid="none.txt")
    result = cli(*TRAIN, "-map")
    assert (result.status, "none.txt" in result.err, " avg, " in result.out) == (1, True, False)


def test_a_chart_that_cannot_be_written_does_not_stop_the_run(job, cli):
    Path("chart.png").mkdir()
    result = cli(*TRAIN)
    assert (result.status, "chart.png" in result.err, FINAL.exists()) == (0, True, True)


def test_the_validation_loss_is_that_of_the_letterboxed_truths(weights):
    image = read_image("job/images/valid_000.jpg")[:96]
    write_image("job/images/wide.png", image)
    Path("job/labels/wide.txt").write_text("1 .3 .2 .2 .4\n")
    Path("job/valid.txt").write_text("job/images/wide.png\n")
    net, fitted = pydarknet.load_network(CFG, weights), np.empty((1, 3, 32, 32), np.float32)
    fit_image(image, fitted[0], letterbox=True)
    (expected,) = net.loss(fitted, [np.array([[1, 0.3, 0.25 + 0.2 / 2, 0.2, 0.4 / 2]])], training=False)
    evaluation = evaluate(net, scan("job/valid.txt", 3), letterbox=True, with_loss=True)
    assert evaluation.loss == pytest.approx(expected.cost)


def test_python_trains_as_the_command_does_and_draws_on_any_image(trained):
    reports = []
    assert pydarknet.train(DATA, CFG, seed=1, callback=reports.append).read_bytes() == trained
    assert [report.step.iteration for report in reports] == list(range(1, 13))

    path, found = "job/images/valid_000.jpg", [pydarknet.Detection("dog", 0, 0.9, (10, 40, 90, 90))]
    image, drawn = read_image(path), pydarknet.draw_detections(path, found)
    for source in image, image / 255:
        np.testing.assert_array_equal(pydarknet.draw_detections(source, found), drawn)
    np.testing.assert_array_equal(image, read_image(path))
