import sys
from pathlib import Path

import pytest

from pydarknet import shell


@pytest.mark.parametrize(
    ("word", "quoted"),
    [
        (r"backup\x_last.weights", r"backup\x_last.weights"),
        (r"My Drive\it's", '"My Drive\\it\'s"'),
        ("a&b", '"a&b"'),
        ("my dir\\", '"my dir\\\\"'),
        ("a%PATH%b", '"a"%"PATH"%"b"'),
        ("", '""'),
    ],
)
def test_words_are_quoted_for_cmd_on_windows(monkeypatch, word, quoted):
    monkeypatch.setattr(shell, "WINDOWS", True)
    assert shell.command_line(["x", word]) == f"x {quoted}"


def test_a_program_that_is_not_on_the_path_is_named_as_it_was_started(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr("sys.argv", ["env/bin/pydarknet"])
    assert shell.pydarknet_command("ops") == "env/bin/pydarknet ops"


def test_an_extra_is_installed_into_this_python_from_any_folder(monkeypatch):
    pip = [sys.executable, "-m", "pip", "install"]
    monkeypatch.setattr("importlib.metadata.distributions", lambda name: [name])
    assert shell.install_command("onnx") == shell.command_line([*pip, "pydarknet[onnx]"])
    monkeypatch.setattr("importlib.metadata.distributions", lambda name: [])
    checkout = Path(__file__).resolve().parents[1]
    assert shell.install_command("onnx") == shell.command_line([*pip, f"{checkout}[onnx]"])
