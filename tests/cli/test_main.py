import subprocess
import sys
from pathlib import Path

import pytest
from jobs import CFG, DATA, FINAL, TRAIN

import pydarknet
from pydarknet.cli import COMMANDS


def test_help_imports_nothing_heavy():
    script = f"""
import sys
from pydarknet.cli import main
for name in ["", *{list(COMMANDS)}]:
    assert main([*name.split(), "--help"]) == 0
assert not {{"numpy", "numba", "cv2", "rich", "PIL"}} & set(sys.modules)
"""
    root = Path(pydarknet.__file__).parents[1]
    out = subprocess.run([sys.executable, "-c", script], cwd=root, check=True, capture_output=True, text=True)
    assert all(f"usage: pydarknet {name} " in out.stdout for name in COMMANDS)


def test_no_command_lists_the_commands_and_fails(cli):
    result = cli()
    assert result.status == 2
    assert all(name in result.out for name in COMMANDS)


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("classifier valid10 a.data a.cfg", "classifier valid10"),
        ("-i 0 nightmare a.cfg", "nightmare"),
        ("yolo demo a.cfg", "yolo demo"),
        ("detector valid2 a.data a.cfg", "detector valid2"),
    ],
)
def test_a_command_of_c_that_we_lack_is_named(cli, line, name):
    result = cli(*line.split())
    assert result.status == 2
    assert f"`{name}` is a command of C darknet" in result.err


def test_a_mistyped_command_is_named(cli):
    assert "no command `detector trian`" in cli("detector", "trian", "a.data").err


def test_flags_go_anywhere_on_the_line(trained, cli):
    assert cli("-seed", 1, "detector", "-nogpu", "train", DATA, "-i", -1, CFG, "-dont_show").status == 0
    assert FINAL.read_bytes() == trained


@pytest.mark.parametrize("flag", ["-see", "-clea", "-iou", "--see"])
def test_flags_are_not_abbreviated(cli, flag):
    result = cli(*TRAIN, flag, 1)
    assert result.status == 2
    assert f"unrecognized arguments: {flag}" in result.err


def test_a_threshold_in_percent_is_refused(cli):
    assert "from 0 to 1" in cli("detect", "a.cfg", "a.weights", "-thresh", 25).err


@pytest.mark.parametrize(
    ("words", "verdict"),
    [
        (("detector", "train", CFG, DATA), f"{DATA}, given as CFG, looks like a .data file"),
        (("detector", "train", DATA, FINAL, CFG), f"{FINAL}, given as CFG, looks like a .weights file"),
        (("detector", "test", CFG, FINAL, "job/images/valid_000.jpg"), "as WEIGHTS, looks like an image"),
        (("detect", DATA, CFG, FINAL), f"{CFG}, given as WEIGHTS, looks like a .cfg file"),
        (("partial", FINAL, CFG, "out", 1), f"{FINAL}, given as CFG, looks like a .weights file"),
    ],
)
def test_files_in_the_wrong_order_are_each_described(trained, cli, words, verdict):
    result = cli(*words)
    assert result.status == 1
    assert verdict in result.err
    assert "usage: pydarknet" in result.err


@pytest.mark.parametrize("words", [("no.data", CFG), (DATA, "no.cfg"), (DATA, CFG, "no.weights")])
def test_a_missing_file_gives_one_message(job, cli, words):
    result = cli("detector", "train", *words)
    assert result.status == 1
    assert result.err.count("error:") == 1
    assert "no." in result.err.partition("error:")[2]


def test_a_gpu_that_is_not_there_never_becomes_the_cpu(job, cli):
    assert cli(*TRAIN, "-device", "cuda:99").status == 1
    assert not FINAL.exists()
