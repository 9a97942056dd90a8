"""No way of stopping `detector train` loses a run, and no run destroys another's files."""

import errno
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import psutil
import pytest
from jobs import BACKUP, CFG, DATA, FINAL, TRAIN, edit, start, wait_for, words_of

from pydarknet.data import loader
from pydarknet.errors import DataError
from pydarknet.formats.weights import read_header
from pydarknet.network.network import Network
from pydarknet.training import loop
from pydarknet.training.state import find_state, read_state

LATEST = BACKUP / "tiny.backup"


def files(folder):
    return {path.name: path.read_bytes() for path in folder.glob("tiny*") if path.is_file()}


def signal_during(monkeypatch, method, iteration, number):
    """Send this process a signal as a Network's method starts on an iteration, once."""
    original = getattr(Network, method)

    def interrupted(network, *arguments):
        if network.iteration + 1 == iteration:
            monkeypatch.setattr(Network, method, original)
            signal.raise_signal(number)
        return original(network, *arguments)

    monkeypatch.setattr(Network, method, interrupted)


@pytest.mark.parametrize("optimizer", ["0.9", "0.9\nadam=1"])
def test_two_halves_equal_the_whole_byte_for_byte(job, cli, optimizer):
    edit(momentum=optimizer, policy="random")
    cli(*TRAIN, "-seed", 1, "-dialect", "pjreddie-cpu")
    whole = files(BACKUP)
    shutil.rmtree(BACKUP)

    edit(max_batches=6)
    cli(*TRAIN, "-seed", 1, "-dialect", "pjreddie-cpu")
    edit(max_batches=12)
    assert cli(*TRAIN, FINAL).status == 0
    assert files(BACKUP) == whole  # the state too: momentum, seed, dialect and history


@pytest.mark.parametrize(
    ("number", "method", "saved"),
    [(signal.SIGINT, "accumulate", 5), (signal.SIGTERM, "accumulate", 5), (signal.SIGINT, "update", 6)],
)
def test_a_signal_saves_whole_iterations_and_prints_how_to_resume(
    trained, cli, monkeypatch, number, method, saved
):
    shutil.rmtree(BACKUP)
    handler = signal.getsignal(number)
    signal_during(monkeypatch, method, 6, number)
    result = cli(*TRAIN, "-seed", 1, "-clear", "-verbose", "-nogpu")
    assert result.status == 128 + number
    assert read_header(LATEST)[0].seen == 4 * saved
    assert signal.getsignal(number) == handler

    command = words_of(result.err.splitlines()[-1])
    assert list(map(Path, command)) == list(
        map(Path, ["pydarknet", *TRAIN, LATEST, "-verbose", "-device", "cpu"])
    )
    assert "earlier" not in cli(*command[1:]).err
    assert FINAL.read_bytes() == trained


def test_weights_without_their_state_resume_as_in_c_and_say_so(trained, cli):
    shutil.copy(FINAL, "alone.weights")
    edit(max_batches=13)
    result = cli(*TRAIN, "alone.weights")
    assert "Resuming after iteration 12 as C does" in result.err
    assert read_header(FINAL)[0].seen == 13 * 4


def test_renamed_weights_find_their_state(trained, cli):
    edit(max_batches=13)
    assert "with the momentum in" in cli(*TRAIN, FINAL.rename(BACKUP / "mine.weights")).err


def test_a_damaged_or_newer_state_is_refused(trained, cli):
    edit(max_batches=13)
    state = find_state(FINAL)
    state.write_bytes(state.read_bytes()[:-100])
    assert f"{state} is damaged" in cli(*TRAIN, FINAL).err
    with state.open("wb") as file:
        np.savez(file, version=2)
    assert "format version 2" in cli(*TRAIN, FINAL).err


def test_a_state_from_another_optimizer_is_refused(trained, cli):
    edit(max_batches=13, momentum="0.9\nadam=1")
    result = cli(*TRAIN, FINAL)
    assert result.status == 1
    assert str(find_state(FINAL)) in result.err.partition("error:")[2]


def test_a_backup_is_written_by_the_clock_too(job, cli, monkeypatch):
    monkeypatch.setattr(loop, "BACKUP_SECONDS", 0)
    assert cli(*TRAIN).err.count(f"Saving weights to {LATEST}") == 12
    assert len(list(BACKUP.glob("tiny.backup.*.state"))) == 1


def test_a_new_run_moves_earlier_ones_aside(trained, cli):
    (BACKUP / "tiny_v2_final.weights").write_text("another cfg's")
    first = {name: content for name, content in files(BACKUP).items() if "v2" not in name}
    assert f"to {BACKUP}/tiny.earlier-1" in cli(*TRAIN, "-seed", 2).err
    second = FINAL.read_bytes()
    cli(*TRAIN, FINAL, "-clear")
    assert files(BACKUP / "tiny.earlier-1") == first
    assert (BACKUP / "tiny.earlier-2" / FINAL.name).read_bytes() == second
    assert (BACKUP / "tiny_v2_final.weights").exists()


def test_going_back_to_an_old_checkpoint_keeps_the_later_ones(job, cli):
    edit(max_batches=200)
    cli(*TRAIN, "-seed", 1)
    later = {name: content for name, content in files(BACKUP).items() if "_100." not in name}
    edit(learning_rate=0.002)
    cli(*TRAIN, BACKUP / "tiny_100.weights")
    assert files(BACKUP / "tiny.earlier-1") == later


def test_a_run_that_cannot_start_moves_nothing(trained, cli):
    before = files(BACKUP)
    Path("job/labels/train_000.txt").write_text("7 .5 .5 .1 .1\n")
    assert cli(*TRAIN).status == 1
    assert files(BACKUP) == before


def test_a_failing_loader_gives_a_message_and_a_checkpoint(job, cli, monkeypatch):
    sample = loader.Loader._sample

    def failing(self, iteration, *rest):
        if iteration == 8:
            raise DataError("the disk went away")
        return sample(self, iteration, *rest)

    monkeypatch.setattr(loader.Loader, "_sample", failing)
    result = cli(*TRAIN)
    assert result.status == 1
    assert "error: the disk went away" in result.err
    assert read_header(LATEST)[0].seen == 7 * 4


@pytest.mark.parametrize("call", ["fsync", "replace"])
@pytest.mark.parametrize("nth", range(4))
def test_a_disk_that_fills_at_any_point_of_a_save_leaves_a_resumable_run(
    trained, cli, monkeypatch, call, nth
):
    if os.name == "nt" and call == "fsync" and nth > 1:
        pytest.skip("Windows cannot sync a folder, so a save has fewer such points")
    shutil.rmtree(BACKUP)
    real, calls = getattr(os, call), []

    def filling(*arguments):
        calls.append(LATEST.exists())
        if sum(calls) > nth + 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(loop, "BACKUP_EVERY", 3)
        patch.setattr(os, call, filling)
        result = cli(*TRAIN, "-seed", 1)
    assert result.status == 1
    assert f"cannot save {LATEST}: No space left on device" in result.err
    assert not (BACKUP / ".tiny.saving").exists()
    assert cli(*TRAIN, LATEST).status == 0
    assert FINAL.read_bytes() == trained


def test_killed_runs_hold_their_name_only_while_alive_and_resume_exactly(job, cli):
    edit(max_batches=350)
    cli(*TRAIN, "-seed", 1)
    whole = files(BACKUP)
    shutil.rmtree(BACKUP)

    # A save follows the line of iteration 200 at once, so the second kill comes during it.
    for arguments, line in [(("-seed", 1), "120: "), ((LATEST,), "200: ")]:
        with start(*TRAIN, *arguments) as process:
            wait_for(process, line)
            psutil.Process(process.pid).suspend()
            rival = cli("detector", "train", DATA, CFG)
            process.kill()
        assert rival.status == 1
        assert "another run is training tiny" in rival.err
    assert cli(*TRAIN, LATEST).status == 0
    assert FINAL.read_bytes() == whole[FINAL.name]
    assert read_state(find_state(FINAL)).history.columns()["iteration"].tolist() == list(range(1, 351))


def test_a_run_in_the_forks_dialect_resumes_from_its_last_weights_byte_for_byte(job, cli, monkeypatch):
    edit(hue=".1\nmosaic=1\nema_alpha=.9", random="1\niou_loss=ciou\nresize=1.5")
    assert cli(*TRAIN, "-seed", 1).status == 0
    whole = FINAL.read_bytes()
    shutil.rmtree(BACKUP)

    signal_during(monkeypatch, "accumulate", 6, signal.SIGINT)
    assert cli(*TRAIN, "-seed", 1).status != 0
    assert cli(*TRAIN, BACKUP / "tiny_last.weights").status == 0
    assert FINAL.read_bytes() == whole
