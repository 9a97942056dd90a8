import os
from pathlib import Path
from typing import NamedTuple

import pytest
from jobs import CFG, FINAL, TRAIN, make_job

from pydarknet.cli import main
from pydarknet.network.architecture import Architecture
from pydarknet.network.parameters import Parameters
from pydarknet.prepare import timing


class Printed(str):
    """`"a/b" in printed` also finds a path that has Windows' separator."""

    def __contains__(self, part):
        return part.replace(os.sep, "/") in self.replace(os.sep, "/")


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Runs a command in this process."""

    def run(*words):
        capsys.readouterr()
        status = main([str(word) for word in words])
        return Result(status, *map(Printed, capsys.readouterr()))

    return run


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_job()


@pytest.fixture
def trained(job, cli):
    """The bytes of the final weights after an unbroken run with seed 1."""
    assert cli(*TRAIN, "-seed", 1).status == 0
    return FINAL.read_bytes()


@pytest.fixture
def weights(job):
    """Random weights for the job's cfg, which find many things at a low threshold."""
    parameters = Parameters(Architecture(Path(CFG)))
    for layer in 0, 2:
        parameters[layer]["rolling_variance"][:] = 0.1
    parameters.save("random.weights")
    return "random.weights"


@pytest.fixture
def untimed(monkeypatch):
    """`init` takes a start to cost 2 seconds, an iteration 0.01 and a validation 1, and times nothing."""
    monkeypatch.setattr(timing, "measure_costs", lambda *arguments, **options: timing.Costs(2, 0.01, 1))
