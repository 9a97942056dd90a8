from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from crosschecks import RESIDUAL

from pydarknet.cli import main
from pydarknet.study.crosscheck import builds, run


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs crosscheck on net.cfg, and gives its status and all that it printed."""
    monkeypatch.chdir(tmp_path)
    Path("net.cfg").write_text(RESIDUAL)

    def call(*words):
        status = main(["crosscheck", "net.cfg", "-device", "reference", *map(str, words)])
        return status, "".join(capsys.readouterr())

    return call


@pytest.fixture
def with_c(command, darknet, monkeypatch):
    """The same with the tests' shared child process, which saves two seconds a call."""
    monkeypatch.setattr(run, "Darknet", lambda *_: Shared(darknet))
    return command


class Shared(nullcontext):
    def __getattr__(self, name):
        return getattr(self.enter_result, name)


@pytest.fixture
def dumped(command, monkeypatch):
    """Our own outputs at another size than the cfg's."""
    monkeypatch.setattr(builds, "FOLDERS", ())
    command("-dump", "ours.npz", "-width", 16, "-height", 12)
    return dict(np.load("ours.npz"))
