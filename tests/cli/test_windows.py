"""Preview windows, on a display of the tests' own."""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pytest
from fork_job import FILES, to_the_fork
from jobs import DATA, FINAL, TRAIN
from PIL import ImageGrab

from pydarknet import opencv
from pydarknet.cli import window

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the tests drive an X display")
TEST = ("detector", "test", *FILES, "a.png")
DEMO = ("detector", "demo", *FILES, "in.avi")
ANCHORS = ("detector", "calc_anchors", DATA, "-width", 64, "-height", 64, "-show")


@pytest.fixture(scope="module")
def display():
    if not (shutil.which("Xvfb") and shutil.which("xdotool")):
        pytest.skip("needs Xvfb and xdotool")
    if "QT" not in cv2.getBuildInformation().partition("GUI:")[2].partition("\n")[0]:
        pytest.skip("OpenCV is its headless build")
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-noreset", "-screen", "0", "1200x900x24"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        yield f":{server.stdout.readline().strip()}"
        server.terminate()


@pytest.fixture
def terminal(job, monkeypatch):
    """Standard input and output claim to be one."""
    to_the_fork()
    monkeypatch.setenv("PYTHONPATH", str(Path(opencv.__file__).parents[1]), prepend=os.pathsep)
    monkeypatch.setattr(sys, "stdin", type("Terminal", (), {"isatty": lambda _: True})())
    monkeypatch.setattr("pydarknet.cli.console._Stdout.isatty", lambda _: True, raising=False)


@pytest.fixture
def viewer(display, terminal, monkeypatch):
    """Gives a function that waits until a window is `painted`, says if it was, and presses a key in it."""
    monkeypatch.setenv("DISPLAY", display)

    def xdotool(*words):
        return subprocess.run(
            ["xdotool", *words], check=True, capture_output=True, text=True, timeout=60
        ).stdout

    def look(title, painted, key):
        handle = xdotool("search", "--sync", "--onlyvisible", "--name", f"^{title}$").split()[0]
        deadline = time.monotonic() + 60
        while (
            not (seen := painted(np.asarray(ImageGrab.grab(xdisplay=display))))
            and time.monotonic() < deadline
        ):
            time.sleep(0.1)
        xdotool("windowfocus", handle, "key", key)
        return seen

    with ThreadPoolExecutor(1) as pool:
        yield lambda *args: pool.submit(look, *args)


def shows_a_plot(screen):
    return (screen == 255).all(axis=2).sum() > 300_000


def test_a_picture_stays_until_a_key(viewer, cli):
    blocks = cv2.imread("a.png")[20::40, 20::40, ::-1].reshape(-1, 3)

    def shows_the_picture(screen):
        return (
            np.isin(blocks @ (65536, 256, 1), screen @ (65536, 256, 1)).sum() > 40
        )  # of 48; labels hide some

    seen = viewer("predictions", shows_the_picture, "space")
    result = cli(*TEST)
    assert (result.status, "warning" in result.err, seen.result()) == (0, False, True)


def test_the_anchors_stay_until_a_key(viewer, cli):
    seen = viewer("clusters", shows_a_plot, "q")
    assert (cli(*ANCHORS).status, seen.result()) == (0, True)


def test_every_window_is_painted(viewer):
    """With the wheel's own libX11-xcb, one in ten stays black on a busy machine."""
    for _ in range(10):
        seen = viewer("white", shows_a_plot, "q")
        assert window.show_until_key("white", np.full((600, 800, 3), 255, np.uint8))
        assert seen.result()


def test_training_outlives_its_chart(viewer, cli, monkeypatch):
    seen, real = viewer("chart_tiny.png", shows_a_plot, "Escape"), window.Window.show

    def show_and_wait(chart, rgb):
        real(chart, rgb)
        chart.wait()

    monkeypatch.setattr(window.Window, "show", show_and_wait)
    result = cli(*TRAIN)
    assert (result.status, "warning" in result.err, FINAL.exists()) == (0, False, True)
    assert seen.result()


def test_escape_ends_the_demo(viewer, cli, monkeypatch):
    from pydarknet.detection.video import Video

    def endless(video, settings, letterbox, real=Video.pictures):
        frames = list(real(video, settings, letterbox))
        for _ in range(3000):
            time.sleep(0.02)
            yield frames[0]

    monkeypatch.setattr(Video, "pictures", endless)
    seen = viewer("Demo", lambda screen: len(np.unique(screen[::4, ::4] @ (65536, 256, 1))) > 40, "Escape")
    result = cli(*DEMO, "-out_filename", "out.avi")
    assert seen.result()
    assert result.status == 0
    assert result.out.count("Objects:") == cv2.VideoCapture("out.avi").get(cv2.CAP_PROP_FRAME_COUNT) < 3000


@pytest.mark.parametrize("words", [TEST, ANCHORS])
def test_a_display_that_does_not_answer_costs_a_warning(terminal, cli, monkeypatch, words):
    monkeypatch.setenv("DISPLAY", "no display")
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    result = cli(*words)
    assert result.status == 0
    assert result.err.count("no window can be opened") == 1


@pytest.mark.parametrize("words", [TEST, DEMO, ANCHORS, TRAIN])
@pytest.mark.parametrize("lacking", ["display", "keyboard", "screen", "the wish"])
def test_no_window_is_opened_for_a_script(terminal, cli, monkeypatch, words, lacking):
    monkeypatch.delattr(window.Window, "__init__")
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    monkeypatch.setenv("DISPLAY", "" if lacking == "display" else "no display")
    monkeypatch.setattr(type(sys.stdin), "isatty", lambda _: lacking != "keyboard")
    monkeypatch.setattr("pydarknet.cli.console._Stdout.isatty", lambda _: lacking != "screen")
    monkeypatch.setattr("pydarknet.detection.plots.png", lambda figure: b"")  # for speed
    assert cli(*words, *["-dont_show"] * (lacking == "the wish")).status == 0


def test_a_missing_libgl_gives_one_message_with_both_remedies(tmp_path):
    text = "libGL.so.1: cannot open shared object file: No such file or directory"
    (tmp_path / "cv2.py").write_text(f"raise ImportError({text!r})")
    paths = os.pathsep.join([str(tmp_path), str(Path(opencv.__file__).parents[1])])
    command = [sys.executable, "-m", "pydarknet", "detect", "a.cfg", "a.weights"]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": paths}, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("error: OpenCV cannot be imported, since this system lacks libGL.so.1.")
    assert "apt-get install libgl1" in done.stderr
    assert "pip install opencv-python-headless" in done.stderr

    command = [sys.executable, "-c", "from pydarknet import load_network"]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": paths}, capture_output=True, text=True)
    assert "MissingLibraryError: OpenCV cannot be imported" in done.stderr
