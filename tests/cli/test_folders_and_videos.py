"""`detector test` on folders, its JSON and labels, and `detector demo`."""

import io
import json
import re
import shutil
from itertools import cycle
from pathlib import Path

import cv2
import numpy as np
import pytest
from jobs import CFG, DATA

from pydarknet.data.images import read_image, write_image
from pydarknet.detection import find
from pydarknet.formats.labels import read_labels

IMAGE = "job/images/valid_000.jpg"


@pytest.fixture
def test(weights, cli):
    return lambda *words: cli("detector", "test", DATA, CFG, weights, "-thresh", 0.3, *words)


@pytest.fixture
def demo(weights, cli):
    writer = cv2.VideoWriter("in.avi", cv2.VideoWriter.fourcc(*"MJPG"), 12, (192, 192))
    for path in sorted(Path("job/images").glob("train*")):
        writer.write(cv2.imread(str(path)))
    writer.release()
    return lambda *words: cli("detector", "demo", DATA, CFG, weights, "-thresh", 0.3, *words)


def objects(out):
    return re.findall(r"(?m)^\w+: \d+%.*$", out)


def test_a_folder_gives_one_picture_for_each_image_and_goes_on_after_a_bad_one(test):
    Path("in/below").mkdir(parents=True)
    for name in "a.jpg", "a.png", "below/a.JPG", "b.bmp":
        write_image(f"in/{name}", read_image(IMAGE))
    Path("in/0.jpg").write_text("no picture")
    result = test("in")
    assert (result.status, "in/0.jpg" in result.err) == (1, True)
    written = {path.as_posix() for path in Path("predictions").rglob("*.*")}
    assert written == {f"predictions/{name}" for name in ("a.jpg", "a.png", "below/a.JPG", "b.bmp.jpg")}
    test("in/a.png", "-out", "alone.png")
    assert Path("alone.png").read_bytes() == Path("predictions/a.png").read_bytes()


def test_pictures_never_land_on_the_images_nor_become_images(test):
    before = Path(IMAGE).read_bytes()
    assert test("job/images", "-out", "job/../job/images").status == 1
    assert Path(IMAGE).read_bytes() == before
    assert test(".").out.count("Predicted") == test(".").out.count("Predicted") == 12


def test_the_json_is_valid_for_any_name_and_agrees_with_ext_output(test, monkeypatch):
    Path("job/shapes.names").write_text('a"b\nc\\d\n猫\n', encoding="utf-8")
    shutil.copy(IMAGE, "say 'é'.jpg")
    monkeypatch.setattr("sys.stdin", io.StringIO(f"say 'é'.jpg\nmissing.jpg\n{IMAGE}\n"))
    out = test("-out", "x.json", "-ext_output").out
    entries = json.loads(Path("x.json").read_text())
    assert [(entry["frame_id"], entry["filename"]) for entry in entries] == [
        (1, "say 'é'.jpg"),
        (2, str(Path(IMAGE))),
    ]
    best = entries[0]["objects"][0]
    x, y, w, h = (192 * value for value in best["relative_coordinates"].values())
    box = f"(left_x: {x - w / 2:4.0f}   top_y: {y - h / 2:4.0f}   width: {w:4.0f}   height: {h:4.0f})"
    assert out.splitlines()[1] == f"{best['name']}: {best['confidence']:.0%}\t{box}"


def test_save_labels_writes_only_where_there_is_no_label_file(test):
    kept = Path("job/labels/valid_001.txt").read_text()
    Path("job/labels/valid_000.txt").unlink()
    Path("job/labels/valid_002.txt").rename("job/images/valid_002.txt")
    assert "keep the label file" in test("job/images", "-save_labels").err
    saved = read_labels("job/labels/valid_000.txt")
    assert saved.boxes
    assert not saved.errors + saved.warnings
    assert Path("job/labels/valid_001.txt").read_text() == kept
    assert not Path("job/labels/valid_002.txt").exists()


def test_demo_finds_in_each_frame_what_test_finds_in_its_picture(demo, test):
    Path("frames").mkdir()
    capture = cv2.VideoCapture("in.avi")
    for number in range(8):
        cv2.imwrite(f"frames/{number}.png", capture.read()[1])
    found = objects(demo("in.avi", "-ext_output").out)
    assert len(found) > 8
    assert found == objects(test("frames", "-ext_output").out)


def test_demo_writes_every_frame_at_the_sources_rate_and_in_its_colours(demo):
    assert demo("in.avi", "-out_filename", "new/out.mp4", "-prefix", "stills/f", "-dont_show").status == 0
    capture = cv2.VideoCapture("new/out.mp4")
    assert (capture.get(cv2.CAP_PROP_FRAME_COUNT), capture.get(cv2.CAP_PROP_FPS)) == (8, 12)
    assert len(list(Path("stills").iterdir())) == 8
    source = cv2.imread("job/images/train_000.jpg").astype(int)
    for frame in capture.read()[1], cv2.imread("stills/f_00000001.jpg"):
        assert np.median(abs(frame - source)) < 8


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["none.mp4"], "cannot find the video none.mp4"),
        (["random.weights"], "it looks like a .weights file"),
        (["in.avi", "-out_filename", "./in.avi"], "would replace in.avi"),
        (["in.avi", "-out_filename", "out.xyz"], "must end in one of .mp4"),
    ],
)
def test_demo_explains_what_it_cannot_do(demo, words, message):
    before = Path("in.avi").read_bytes()
    result = demo(*words)
    assert (result.status, message in result.err, Path("in.avi").read_bytes()) == (1, True, before)


def test_ctrl_c_leaves_a_playable_video_and_valid_json(demo, test, monkeypatch):
    turns = cycle([find.objects_in, find.objects_in, None])

    def objects_in(*arguments):
        if real := next(turns):
            return real(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(find, "objects_in", objects_in)
    assert (
        demo("in.avi", "-out_filename", "out.mp4").status
        == test("job/images", "-out", "x.json").status
        == 130
    )
    assert cv2.VideoCapture("out.mp4").get(cv2.CAP_PROP_FRAME_COUNT) == 2
    assert len(json.loads(Path("x.json").read_text())) == 2
