"""A resume says what has changed, and overwrites nothing. An outage of the images loses nothing."""

import logging
import shutil
from pathlib import Path

import numpy as np
import pytest
from jobs import BACKUP, CFG, DATA, FINAL, edit

import pydarknet
from pydarknet.data import cache, loader
from pydarknet.formats.data import read_data
from pydarknet.formats.weights import read_header
from pydarknet.loss import yolo
from pydarknet.study.compare import read_history
from pydarknet.training import loop
from pydarknet.training.run import open_run
from pydarknet.training.state import find_state

pytestmark = pytest.mark.usefixtures("job")
LATEST, HISTORY = BACKUP / "tiny.backup", BACKUP / "history_tiny.csv"


@pytest.fixture(autouse=True)
def log_everything(caplog):
    caplog.set_level(logging.INFO, "pydarknet")


def train(*weights, stop_at=None, **options):
    def stop(report):
        if report.step.iteration == stop_at:
            raise StopIteration

    return pydarknet.train(
        DATA, CFG, *weights, **{"seed": 1, "device": "reference", "callback": stop} | options
    )


def checkpoints(folder=BACKUP):
    return {path.name: path.read_bytes() for path in folder.glob("tiny*") if path.is_file()}


def changes(caplog):
    return [message for message in caplog.messages if "changed since" in message]


def drop_a_line(path):
    path.write_text("".join(path.read_text().splitlines(True)[1:]))


def test_another_batch_overwrites_nothing_and_the_jump_is_stated(caplog, monkeypatch):
    monkeypatch.setattr("pydarknet.training.task.is_numbered", lambda iteration, *_: iteration % 4 == 0)
    train(stop_at=8)
    before = checkpoints()
    edit(batch=16)
    train(BACKUP / "tiny_8.weights")
    assert checkpoints(BACKUP / "tiny.earlier-1") == before
    assert changes(caplog) == ["batch changed since the checkpoint: 4 -> 16"]
    assert "were iteration 8, and with batch=16 are iteration 2" in caplog.text
    assert "from 0.0001 to 6.25e-05" in caplog.text
    assert read_history(HISTORY)["iteration"].tolist() == list(range(3, 13))
    assert len(read_history(BACKUP / "history_tiny.earlier-1.csv")["iteration"]) == 8


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (
            lambda: edit(anchors="8,8, 9,9"),
            "the anchors changed since the checkpoint: 8,8, 12,12 -> 8,8, 9,9",
        ),
        (lambda: edit(width=64), "the size changed since the checkpoint: 32 x 32 -> 64 x 32"),
        (lambda: edit(activation="relu"), "the network changed"),
        (lambda: Path("job/shapes.names").write_text("a\nb\nc\n"), "circle, square, triangle -> a, b, c"),
        (lambda: drop_a_line(read_data(DATA).train), "the training set changed"),
        (lambda: Path("job/labels/train_000.txt").write_text("0 .5 .5 .1 .1"), "the training set changed"),
    ],
)
def test_each_change_gets_a_line_and_the_checkpoint_is_kept(change, words, caplog):
    train(stop_at=6)
    before = checkpoints()
    change()
    train(LATEST, stop_at=8)
    (line,) = changes(caplog)
    assert words in line
    assert checkpoints(BACKUP / "tiny.earlier-1") == before


def test_a_resaved_cfg_and_a_longer_schedule_are_no_change(caplog):
    train(stop_at=6)
    edit(max_batches=14, learning_rate=0.002)
    Path(CFG).write_text(Path(CFG).read_text().replace("=", " = ").replace(",", " , "), newline="\r\n")
    train(LATEST)
    assert not changes(caplog) and not list(BACKUP.glob("*earlier*"))
    assert "The learning rate of iteration 6 was 0.001, and is now 0.002" in caplog.messages


def test_a_loss_file_trains_and_a_resume_notices_its_absence(caplog):
    plain = train(stop_at=6).read_bytes()
    source = Path(yolo.__file__).read_text()
    assert "target=1" in source
    Path("mine.py").write_text(source.replace("target=1", "target=0.5"))
    assert train(stop_at=6, loss="mine.py").read_bytes() != plain
    assert any(message.startswith("Loss: ") and "mine.py" in message for message in caplog.messages)
    train(LATEST)
    (line,) = changes(caplog)
    assert line.startswith("the loss changed") and line.endswith("-> the built-in one")


def test_going_back_keeps_the_later_rows_of_the_history(monkeypatch):
    monkeypatch.setattr("pydarknet.training.task.is_numbered", lambda iteration, *_: iteration == 4)
    train()
    whole = HISTORY.read_bytes()
    train(BACKUP / "tiny_4.weights", stop_at=5)
    assert (BACKUP / "history_tiny.earlier-1.csv").read_bytes() == whole


def test_a_picture_called_chart_png_is_left_alone(caplog):
    shutil.copy("job/images/train_000.jpg", "chart.png")
    train(stop_at=1)
    assert Path("chart.png").read_bytes() == Path("job/images/train_000.jpg").read_bytes()
    assert "chart.png, which is no earlier result" in caplog.text
    assert (BACKUP / "chart_tiny.png").exists()


def test_a_checkpoint_of_the_first_release_resumes_whole(caplog):
    """0860e18 wrote it, with `-seed 1` and max_batches=6."""
    shutil.copytree(Path(__file__).parent / "state-1", BACKUP)
    with np.load(find_state(FINAL)) as file:
        old = dict(file)
    with open_run(read_data(DATA), Path(CFG), FINAL, device="reference") as run:
        for name, values in run.network.optimizer_state().items():
            np.testing.assert_array_equal(values, old[f"optimizer/{name}"])
        assert (run.network.seed, run.network.iteration) == (1, 6)
        loop.train(run)
        np.testing.assert_array_equal(run.history.columns()["loss"][:6], old["history/loss"])
    assert read_history(HISTORY)["iteration"].tolist() == list(range(1, 13))
    assert not changes(caplog)


def test_adam_without_a_state_restarts_its_count_with_its_moments():
    edit(momentum=".9\nadam=1")
    shutil.copy(train(stop_at=6), "alone.weights")
    with open_run(read_data(DATA), Path(CFG), Path("alone.weights"), device="reference") as run:
        assert not any(values.any() for values in run.network.optimizer_state().values())


def take_the_images_away(report):
    if report.step.iteration == 2:
        Path("job/images").rename("job/away")


def test_a_short_outage_changes_nothing(monkeypatch):
    expected, is_io_error = train().read_bytes(), loader.is_io_error
    outages = []

    def bring_them_back(error):
        outages.append(error)
        if outages[0] is error:
            Path("job/away").rename("job/images")
        return is_io_error(error)

    monkeypatch.setattr(cache, "MEMORY_SHARE", 0)
    monkeypatch.setattr(loader, "is_io_error", bring_them_back)
    assert train(callback=take_the_images_away).read_bytes() == expected
    assert outages


def test_a_lasting_outage_saves_and_stops(monkeypatch):
    expected = train().read_bytes()
    monkeypatch.setattr(cache, "MEMORY_SHARE", 0)
    monkeypatch.setattr(loader, "OUTAGE_SECONDS", 0.1)
    with pytest.raises(pydarknet.DataError, match="cannot read the image"):
        train(callback=take_the_images_away)
    assert read_header(LATEST)[0].seen in (2 * 4, 3 * 4)  # the third batch may have been loaded in time
    Path("job/away").rename("job/images")
    assert train(LATEST).read_bytes() == expected
