"""What Windows does differently: its shell's quotes, its code pages, and its pipes."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from jobs import CFG, DATA, start, words_of

from pydarknet.shell import command_line

pytestmark = pytest.mark.usefixtures("weights")
TEST = "detector", "test", DATA, CFG, "random.weights", "-device", "reference", "-thresh", ".1"


def test_a_printed_command_survives_the_shell():
    words = [
        "pydarknet",
        r"My Drive\it's",
        "a&b",
        "my dir\\",
        "a%PATH%b",
        "$HOME",
        "(x)",
        "a,b=c;d",
        "猫",
        "",
    ]
    assert words_of(command_line(words)) == words


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_redirected_streams_are_utf_8(encoding):
    shutil.copy("job/images/valid_000.jpg", "猫 é.jpg")
    Path("job/shapes.names").write_text("円\n円\n円\n", "utf-8")
    with start(*TEST, stdin=subprocess.PIPE, text=False) as process:
        out = process.communicate("猫 é.jpg\r\n".encode(encoding))[0].decode(errors="replace")
    assert process.returncode == 0, out
    assert "猫 é.jpg: Predicted in" in out
    assert "\n円: " in out


def test_a_reader_that_has_left_ends_the_command_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    with start(*TEST, "job/images/valid_000.jpg", stdout=writer, stderr=subprocess.PIPE) as process:
        os.close(writer)
        err = process.stderr.read()
    assert process.returncode == 1
    assert "error" not in err.lower()
