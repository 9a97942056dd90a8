"""Real MPI processes, on this machine's CPU."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pets
import psutil
import pytest
from jobs import BACKUP, CFG, FINAL, NO_GPU, TRAIN, edit, make_job, wait_for

import pydarknet
from pydarknet.backends import cuda
from pydarknet.cli import main, mpiexec
from pydarknet.formats.weights import read_header, read_weights

pytest.importorskip("mpi4py", reason="needs the mpi extra")

SEEDED = (*TRAIN, "-nogpu", "-seed", "1")


@pytest.fixture(autouse=True)
def job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_job()


@pytest.fixture
def launch():
    """Starts a command line, and ends whatever is left of it after the test."""
    started = []

    def start(line):
        paths = Path(pydarknet.__file__).parents[1], Path(__file__).parents[1]
        environment = (
            os.environ | NO_GPU | mpiexec.ONE_MACHINE | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
        )
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        started.append(psutil.Popen(list(map(str, line)), env=environment, text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            for leftover in [*process.children(recursive=True), process]:
                leftover.kill()
        process.communicate()


def finish(process):
    output = process.communicate(timeout=120)[0]
    return process.returncode, output


def rank(process, index):
    return next(x for x in process.children(recursive=True) if x.environ().get("PMI_RANK") == str(index))


def each_its_own(*commands):
    """mpiexec's way to start different commands as one job."""
    lines = [mpiexec.command(1, words) for words in commands]
    return [*lines[0], *(word for line in lines[1:] for word in (":", *line[1:]))]


def losses(output):
    return [float(loss) for loss in re.findall(r"(?m)^\d+: ([\d.]+), ", output)]


@pytest.mark.parametrize("optimizer", ["momentum=0.9", "adam=1"])
def test_two_ranks_give_the_weights_and_rolling_statistics_of_one(optimizer, launch, capsys):
    """They take 1 and 2 subdivisions, and differ in their threads, and so in their gradients' layout."""
    Path(CFG).write_text(Path(CFG).read_text().replace("momentum=0.9", optimizer))
    edit(batch=6, subdivisions=3)
    assert main(SEEDED) == 0
    alone, expected = read_weights(FINAL)[1].copy(), losses(capsys.readouterr().out)
    FINAL.unlink()

    status, output = finish(launch(each_its_own([*SEEDED, "-threads", 1], [*SEEDED, "-threads", 2])))
    assert status == 0, output
    assert output.count("2 processes share each batch") == output.count("Saving weights") == 1
    np.testing.assert_allclose(losses(output), expected, rtol=1e-5)
    np.testing.assert_allclose(read_weights(FINAL)[1], alone, rtol=1e-5, atol=1e-6)


def test_two_ranks_train_a_classifier_as_one_does(launch):
    pets.make_pets()
    edit(pets.CFG, subdivisions=2, learning_rate=0.01)
    words = "classifier", "train", pets.DATA, pets.CFG, "-device", "reference", "-seed", "1", "-topk"
    assert main(words) == 0
    alone = read_weights(Path("backup/pets.weights"))[1].copy()
    shutil.rmtree("backup")
    status, output = finish(launch(mpiexec.command(2, words)))
    assert status == 0, output
    np.testing.assert_allclose(read_weights(Path("backup/pets.weights"))[1], alone, rtol=1e-5, atol=1e-6)


@pytest.mark.skipif(not shutil.which("g++"), reason="running kernels on the host needs g++")
def test_ranks_take_a_card_each_and_give_the_weights_of_one_cpu(launch):
    """The cards are stand-ins on the host. They add through MPI, so this says nothing of NCCL."""
    assert main(SEEDED) == 0
    alone = read_weights(FINAL)[1].copy()
    FINAL.unlink()

    line = mpiexec.command(2, [*TRAIN, "-seed", 1, "-gpus", "1,0"])
    status, output = finish(launch("backends.cuda.on_host" if x == "pydarknet" else x for x in line))
    assert status == 0, output
    assert sorted(re.findall(r"Opened stand-in (\d)", output)) == ["0", "1"]
    np.testing.assert_allclose(read_weights(FINAL)[1], alone, rtol=1e-5, atol=1e-6)


def test_killing_a_rank_ends_the_job_and_resuming_gives_the_same_weights(launch):
    edit(max_batches=400)
    assert finish(launch(mpiexec.command(2, SEEDED)))[0] == 0
    unbroken = FINAL.read_bytes()
    BACKUP.rename("unbroken")

    process = launch(mpiexec.command(2, SEEDED))
    wait_for(process, "101:")
    leader = rank(process, 0)
    rank(process, 1).kill()
    assert finish(process)[0] != 0
    assert not leader.is_running() or leader.status() == psutil.STATUS_ZOMBIE
    assert not FINAL.exists()

    assert finish(launch(mpiexec.command(2, [*TRAIN, BACKUP / "tiny.backup", "-nogpu"])))[0] == 0
    assert FINAL.read_bytes() == unbroken


def impatient(words, before=""):
    """Two ranks that give up after two seconds of silence."""
    code = (
        "import sys; from pydarknet.cli import main; from pydarknet.training import heartbeat\n"
        f"heartbeat.BEAT, heartbeat.SILENCE = 1, 2\n{before}\nsys.exit(main(sys.argv[1:]))"
    )
    return [{"-m": "-c", "pydarknet": code}.get(word, word) for word in mpiexec.command(2, words)]


def test_a_rank_that_falls_silent_ends_the_job_with_a_reason(launch):
    """A stopped process is like one on a machine that has lost its power."""
    edit(max_batches=10**6)
    process = launch(impatient(SEEDED))
    wait_for(process, "101:")
    rank(process, 1).suspend()
    status, output = finish(process)
    assert status != 0
    assert "process 0 of 2 has lost touch with another (no answer for 2 seconds)" in output
    assert read_weights(BACKUP / "tiny.backup")[0].seen % (4 * 100) == 0


def test_an_error_of_mpi_in_the_heartbeat_ends_the_job_too(launch):
    broken = "from mpi4py import MPI; heartbeat._finish = lambda meeting: MPI.COMM_WORLD.Send(b'', 99)"
    edit(max_batches=10**6)
    status, output = finish(launch(impatient(SEEDED, broken)))
    assert status != 0
    assert "has lost touch with another (Invalid rank" in output


def test_a_leader_that_is_only_busy_is_waited_for(launch):
    slow = "import time, pydarknet.training.loop as x; x._Saver.save_if_due = lambda *_: time.sleep(5)"
    edit(max_batches=1)
    status, output = finish(launch(impatient(SEEDED, slow)))
    assert (status, len(losses(output))) == (0, 1), output


@pytest.mark.parametrize("target", ["mpiexec", "one rank"])
def test_a_signal_stops_every_rank_and_saves_the_last_iteration(target, launch):
    edit(max_batches=10**6)
    process = launch(mpiexec.command(2, TRAIN))
    wait_for(process, "3:")
    (process if target == "mpiexec" else rank(process, 1)).send_signal(signal.SIGINT)
    status, output = finish(process)
    (iteration,) = re.findall(r"Stopped by SIGINT after iteration (\d+)", output)
    assert read_header(BACKUP / "tiny.backup")[0].seen == 4 * int(iteration)
    assert status != 0 and "Traceback" not in output


def test_an_error_in_one_rank_is_reported_once(launch):
    status, output = finish(launch(each_its_own(SEEDED, [*SEEDED, "absent.weights"])))
    assert status != 0
    assert re.fullmatch(r"(?s).*error: process 1 of 2: [^\n]*absent.weights.*", output)
    assert output.count("error:") == 1


def test_ranks_with_different_files_are_refused(launch):
    Path("other.cfg").write_text(Path(CFG).read_text().replace("learning_rate=0.001", "learning_rate=0.002"))
    status, output = finish(launch(each_its_own(SEEDED, [word.replace(CFG, "other.cfg") for word in SEEDED])))
    assert status != 0
    assert "processes 0 and 1 do not have the same cfg" in output


def test_more_ranks_than_subdivisions_are_refused(launch):
    edit(subdivisions=1)
    status, output = finish(launch(mpiexec.command(2, SEEDED)))
    assert status != 0
    assert output.count("2 processes cannot share subdivisions=1") == 1


def test_gpus_runs_the_same_command_once_for_each_card(monkeypatch):
    def execve(program, line, environment):
        assert line[1:3] == ["-n", "3"]
        assert line[6:] == [*TRAIN, "-clear", "-seed", "0", "-gpus", "0,2,3"]
        raise SystemExit(77)

    monkeypatch.setattr("pydarknet.cli.arguments.find_spec", lambda name: True)
    monkeypatch.setattr(cuda, "count_gpus", lambda: 4)
    monkeypatch.setattr(os, "execve", execve)
    assert main([*TRAIN, "-gpus", "0,2,3", "-seed", "0", "-clear"]) == 77


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["-gpus", "0,0"], "different GPU numbers"),
        (["-gpus", "0,"], "different GPU numbers"),
        (["-gpus", "0,1", "-nogpu"], "leave out"),
        (["-gpus", "0,7"], "there is no GPU 7"),
        (["-gpus", "7"], "there is no GPU 7"),
    ],
)
def test_gpus_that_cannot_be_had_are_refused(flags, words, monkeypatch, capsys):
    monkeypatch.setattr("pydarknet.cli.arguments.find_spec", lambda name: True)
    monkeypatch.setattr(cuda, "count_gpus", lambda: 2)
    assert main([*TRAIN, *flags]) != 0
    assert words in capsys.readouterr().err


def test_the_leader_alone_validates_and_keeps_the_history(launch):
    status, output = finish(launch(mpiexec.command(2, [*SEEDED, "-map", "-show_imgs"])))
    assert (status, output.count("New best mAP!")) == (0, 1)
    assert len((BACKUP / "history_tiny.csv").read_text().splitlines()) == 1 + 12
