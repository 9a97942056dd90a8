"""The lines of the alexeyab dialect, against those recorded from the fork, and the files that it saves."""

import io
import json
import re
from pathlib import Path

import numpy as np
import pytest
from fork_job import FILES, to_the_fork, without_chance
from jobs import BACKUP, CFG, DATA, edit

import pydarknet
from pydarknet.formats.weights import read_weights
from pydarknet.training.state import find_state, read_state

RECORDED = Path(__file__).parent / "recorded"
NUMBER = re.compile(r"-?\d+(?:\.\d+)?|-?nan")
TRAIN = ("detector", "train", *FILES, "-seed", 1)


@pytest.fixture(autouse=True)
def _the_fork(job, monkeypatch):
    to_the_fork()
    monkeypatch.setattr("sys.stdin", io.StringIO("a.png\nb.png\n"))


def shape(text):
    return NUMBER.sub("#", text)


def test_a_piped_list_prints_the_fork_s_text_and_json(cli):
    result = cli(
        "detector", "test", *FILES, "-dont_show", "-ext_output", "-thresh", 0.3, "-out", "result.txt"
    )
    ours, theirs = (
        re.sub(r"in [\d.]+ milli", "in milli", text)
        for text in (result.out, (RECORDED / "fork_test.txt").read_text())
    )
    assert ours == theirs

    texts = Path("result.txt").read_text(), (RECORDED / "fork_test.json").read_text()
    ours, theirs = (re.sub(r'"name":"\w+"', "", shape(text)).strip() for text in texts)
    assert ours == theirs
    ours, theirs = (
        [
            [
                frame["frame_id"],
                found["class_id"],
                found["confidence"],
                *found["relative_coordinates"].values(),
            ]
            for frame in json.loads(text)
            for found in sorted(frame["objects"], key=lambda found: found["confidence"])
        ]
        for text in texts
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_the_original_s_lines_follow_the_prompt_too(cli):
    parts = cli("detector", "test", *FILES, "-dialect", "pjreddie").out.split("Enter Image Path: ")
    assert [shape(part.partition("\n")[0]) for part in parts] == [
        "",
        "a.png: Predicted in # seconds.",
        "b.png: Predicted in # seconds.",
        "",
    ]


def test_demo_prints_objects_and_then_the_rate(cli):
    out = cli("detector", "demo", *FILES, "in.avi", "-ext_output", "-thresh", 0.33).out
    line = r"\w+: \d+% (, \w+: \d+% )*\t\(left_x: +\d+   top_y: +\d+   width: +\d+   height: +\d+\)\n"
    assert re.fullmatch(rf"(Objects:\n\n({line})+\nFPS:[\d.]+ \t AVG_FPS:[\d.]+\n){{4}}", out)
    assert "% , triangle" in out


def test_a_training_log_has_the_fork_s_lines_in_its_order(cli):
    edit(max_batches=102, random=1)
    out = cli(*TRAIN, "-map", "-iou_thresh", 0.05).out
    second, hundredth = out.index("Loaded", out.index(" 1: ")), out.rindex("Loaded", 0, out.index(" 100: "))
    ours, theirs = (
        re.sub(r"Resizing, random_coef = # \n\n # x # \n|New best mAP!\n", "", shape(text))
        for text in (out[:second] + out[hundredth:], (RECORDED / "fork_train.txt").read_text())
    )  # those two come by chance
    assert ours == theirs
    assert "Resizing, random_coef = 1.40 \n\n 64 x 64 \nLoaded" in out
    assert "New best mAP!\n" in out
    assert re.findall(r"calculation at (\d+)", out) == ["100"] * 100 + ["102"] * 2


@pytest.mark.parametrize(("row", "head"), [(0, "yolo"), (1, "Gaussian_yolo")])
@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_a_head_s_line_has_the_fork_s_numbers(cli, row, head, device):
    without_chance(head)
    ours = next(
        line for line in cli(*TRAIN, "-verbose", "-device", device).err.splitlines() if "total_" in line
    )
    theirs = (RECORDED / "fork_heads.txt").read_text().splitlines()[row]
    assert shape(ours) == shape(theirs)
    np.testing.assert_allclose(*(np.array(NUMBER.findall(line), float) for line in (ours, theirs)), rtol=1e-3)


def saved(result):
    return re.findall(r"Saving weights to \S+tiny_(\w+)\.weights", result.err)


def test_the_data_file_and_a_flag_set_when_weights_are_saved(cli):
    edit(DATA, classes="3\nsaveweights=5\nsavelast=4")
    result = cli(*TRAIN)
    assert saved(result) == ["last", "5", "last", "10", "final", "last"]
    assert "warning" not in result.err
    assert saved(cli(*TRAIN, "--save-weights", 7)) == ["last", "7", "last", "final", "last"]


def test_the_moving_average_is_saved_beside_the_backup(cli):
    edit(max_batches="2400\nema_alpha=.9", batch=2, subdivisions=1)
    edit(DATA, classes="3\nsavelast=5")
    header = bytearray(Path(FILES[2]).read_bytes())
    header[12:20] = (2 * 1190).to_bytes(8, "little")
    Path(FILES[2]).write_bytes(header)

    def stop(report):
        if report.step.iteration == 1206:
            raise StopIteration

    pydarknet.train(DATA, CFG, FILES[2], callback=stop)
    state = read_state(find_state(BACKUP / "tiny_last.weights"))
    average, last = (read_weights(BACKUP / f"tiny_{name}.weights")[1] for name in ("ema", "last"))
    np.testing.assert_array_equal(average[-128:], state.optimizer["3.weights.ema"].ravel())
    assert not np.array_equal(average[-128:], last[-128:])
