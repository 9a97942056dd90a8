"""With a GPU, checkpoints are written while training goes on."""

import errno
import threading

import numpy as np
import pytest
from jobs import BACKUP, CFG, DATA, FINAL, edit

import pydarknet
from pydarknet.formats.weights import read_header, read_weights
from pydarknet.network.parameters import Parameters
from pydarknet.training import loop

LATEST = BACKUP / "tiny.backup"


@pytest.fixture(autouse=True)
def backups_every_three_iterations(job, monkeypatch):
    monkeypatch.setattr(loop, "BACKUP_EVERY", 3)
    edit(max_batches=5)


def train(*weights, callback=lambda report: None):
    return pydarknet.train(DATA, CFG, *weights, device="cuda", seed=1, callback=callback)


def before_saving(monkeypatch, work):
    save = Parameters.save
    monkeypatch.setattr(Parameters, "save", lambda *arguments: (work(), save(*arguments)))


def test_a_checkpoint_that_is_written_late_holds_its_own_iteration(monkeypatch):
    overtaken = threading.Event()

    def wait_to_be_overtaken():
        assert overtaken.wait(60), "training waited for the disk"

    before_saving(monkeypatch, wait_to_be_overtaken)
    unbroken = read_weights(train(callback=lambda report: report.step.iteration == 5 and overtaken.set()))[1]
    assert read_header(LATEST)[0].seen == 3 * 4

    np.testing.assert_allclose(read_weights(train(LATEST))[1], unbroken, rtol=1e-5, atol=1e-6)
    rows = (BACKUP / "history_tiny.csv").read_text().splitlines()[1:]
    assert [row.partition(",")[0] for row in rows] == list("12345")


def test_a_run_that_is_stopped_returns_a_finished_checkpoint():
    def stop(report):
        if report.step.iteration == 4:
            raise StopIteration

    assert read_header(train(callback=stop))[0].seen == 4 * 4


@pytest.mark.parametrize("iterations", [2, 10**6], ids=["the last save", "a save on the way"])
def test_a_full_disk_ends_the_run(monkeypatch, iterations):
    def fail():
        raise OSError(errno.ENOSPC, "No space left on device")

    before_saving(monkeypatch, fail)
    edit(max_batches=iterations)
    with pytest.raises(pydarknet.TrainingError, match=r"cannot save .*[Nn]o space"):
        train()
    assert not FINAL.exists()
