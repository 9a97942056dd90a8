"""Windows does not let a file be replaced while another program has it open."""

import errno
import os
from pathlib import Path

import pytest
from jobs import BACKUP, CFG, DATA, FINAL, edit, make_job

import pydarknet
from pydarknet.formats.weights import read_header
from pydarknet.training import checkpoints, loop

LATEST = BACKUP / "tiny.backup"


@pytest.mark.parametrize("closes", [True, False], ids=["soon closed", "kept open"])
def test_training_goes_on_and_loses_no_checkpoint(tmp_path, monkeypatch, caplog, closes):
    monkeypatch.chdir(tmp_path)
    make_job()
    edit(max_batches=9)
    monkeypatch.setattr(loop, "BACKUP_EVERY", 4)
    monkeypatch.setattr(checkpoints, "HELD_SECONDS", 60 if closes else 0)
    held, replace, sleep = [], Path.replace, checkpoints.time.sleep

    def as_on_windows(source, target):
        if held and target == LATEST:
            raise PermissionError(errno.EACCES, "Access is denied", str(source), None, str(target))
        return replace(source, target)

    def hold(report):
        if report.step.iteration == 5:
            held.append(LATEST.open("rb"))

    if os.name != "nt":
        monkeypatch.setattr(Path, "replace", as_on_windows)
    monkeypatch.setattr(checkpoints.time, "sleep", lambda time: held.pop().close() if held else sleep(time))
    assert pydarknet.train(DATA, CFG, device="reference", callback=hold) == FINAL
    for file in held:
        file.close()
    eighth = LATEST if closes else BACKUP / "tiny_8.weights"
    assert read_header(eighth)[0].seen == 8 * 4
    assert list(BACKUP.glob(f"{eighth.name}.*.state"))
    assert ("another program may have it open" in caplog.text) != closes
