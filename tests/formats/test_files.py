import errno
import logging
import os
import subprocess
import sys
from pathlib import Path

import pytest

from pydarknet.errors import DarknetError
from pydarknet.formats.files import BUNDLE, clean_path, find_file
from pydarknet.formats.writing import atomic_write


def test_a_bare_name_is_looked_for_here_then_in_cfg_then_in_the_bundle(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO)
    assert find_file("yolov3.cfg") == find_file("cfg\\yolov3.cfg") == BUNDLE / "yolov3.cfg"
    assert str(BUNDLE / "yolov3.cfg") in caplog.text
    Path("cfg").mkdir()
    for nearer in (Path("cfg/yolov3.cfg"), Path("yolov3.cfg")):
        nearer.touch()
        assert find_file("yolov3.cfg") == nearer


@pytest.mark.parametrize(
    "name", ["elsewhere/yolov3.cfg", "./yolov3.cfg", "absent.cfg", "x" * 300], ids=range(4)
)
def test_a_path_that_leads_nowhere_is_never_replaced_by_a_bundled_file(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(DarknetError, match="cannot find"):
        find_file(name)


@pytest.mark.parametrize(
    ("raised", "seen"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), DarknetError),
        (KeyboardInterrupt(), KeyboardInterrupt),
    ],
)
def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, raised, seen):
    path = tmp_path / "net.weights"
    path.write_bytes(b"old")
    with pytest.raises(seen), atomic_write(path) as file:
        file.write(b"new")
        raise raised
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {"net.weights": b"old"}


@pytest.mark.skipif(os.name == "nt", reason="Windows has no named pipes among its files")
def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    with atomic_write(tmp_path / "pipe") as file:
        file.write(b"new")
    assert os.read(reader, 10) == b"new"
    os.close(reader)


@pytest.mark.skipif(os.name == "nt", reason="Windows has no /dev/stdin, and its names need no locale")
def test_paths_in_any_script_are_found_in_an_ascii_locale_and_from_a_pipe(tmp_path):
    (tmp_path / "猫.jpg").touch()
    code = "from pydarknet.formats.data import read_list; print(read_list('/dev/stdin')[0].exists())"
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    listed = f"{tmp_path}/猫.jpg".encode()
    assert (
        subprocess.check_output([sys.executable, "-c", code], input=listed, env=os.environ | ascii_only)
        == b"True\n"
    )


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (r"/content/My\ Drive/bk", "/content/My Drive/bk"),
        (r"set\ \(1\)/R\&D", "set (1)/R&D"),
        (r"My\ Drive\bk", "My Drive/bk"),
        (r"data\(old)\#1.jpg", "data/(old)/#1.jpg"),
    ],
)
def test_a_backslash_is_a_shells_escape_or_a_separator(typed, meant):
    assert clean_path(typed) == meant
