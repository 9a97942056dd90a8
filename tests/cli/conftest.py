from typing import NamedTuple

import pytest
from jobs import FINAL, TRAIN, make_job

from pydarknet.cli import main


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
        return Result(status, *capsys.readouterr())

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
