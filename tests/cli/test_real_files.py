"""Files as users save them, through the command line: the weights that clean files give, or a clear stop."""

import os
import re
import shutil
import struct
from pathlib import Path

import cv2
import numpy as np
import pytest
from jobs import BACKUP, CFG, DATA, FINAL, TRAIN, edit, words_of
from PIL import Image
from resavings import RESAVINGS

from pydarknet.data.images import read_image

LIST = Path("job/train.txt")
CHECK = ("detector", "check", DATA, CFG)


def images():
    return sorted(Path("job/images").iterdir())


def label_files():
    return sorted(Path("job/labels").iterdir())


def first_image():
    return Path(LIST.read_text().splitlines()[0])


def first_labels():
    return Path("job/labels", f"{first_image().stem}.txt")


def rewrite(paths, pattern, replacement):
    for path in map(Path, paths):
        text, count = re.subn(pattern, replacement, path.read_text("utf-8"), flags=re.MULTILINE)
        assert count, f"{path} has no {pattern}"
        path.write_text(text, "utf-8")


@pytest.fixture
def train(job, cli):
    def train(*words):
        shutil.rmtree(BACKUP, ignore_errors=True)
        result = cli(*(words or TRAIN), "-seed", 1)
        assert result.status == 0, result.err
        return result.out + result.err

    return train


@pytest.fixture
def assert_same(trained, train):
    """Trains again, and compares the weights with those from the clean files."""

    def assert_same(*words):
        said = train(*words)
        assert FINAL.read_bytes() == trained
        return said

    return assert_same


@pytest.fixture
def assert_stops(job, cli):
    """Each command fails with all of `parts` in its message, and saves nothing."""

    def assert_stops(*parts, commands=(TRAIN, CHECK)):
        shutil.rmtree(BACKUP, ignore_errors=True)
        for command in commands:
            result = cli(*command)
            assert result.status == 1
            assert [part for part in parts if part not in result.err] == [], result.err
            assert not list(BACKUP.glob("*.weights"))
        return result.err

    return assert_stops


# The same result as from the clean files


@pytest.mark.parametrize("form", RESAVINGS)
def test_every_text_file_resaved(assert_same, form):
    for path in map(Path, [DATA, CFG, "job/shapes.names", LIST, *label_files()]):
        path.write_bytes(RESAVINGS[form](path.read_text()))
    assert "warning" not in assert_same()


def test_comments_commas_and_capitals_in_cfg_and_data(assert_same):
    for path in map(Path, [CFG, DATA]):
        rewrite([path], r"^[^=\n]+", lambda name: name[0].upper())
        rewrite([path], r"=.*", r"\g<0>, # 训练")
        path.write_bytes(path.read_text("utf-8").encode("gbk"))
    assert "warning" not in assert_same()


def test_quoted_windows_paths_in_any_script_relative_to_their_file(assert_same):
    Path("job/мои 写真").mkdir()
    for name in ("images", "labels"):
        Path("job", name).rename(f"job/мои 写真/{name}")
    rewrite([LIST], r"^job/images/(.*)", r'".\\мои 写真\\images\\\1"')
    edit(DATA, train='"train.txt"', names="shapes.names")
    assert "warning" not in assert_same()


def test_outputs_go_to_the_working_folder(trained, cli):
    edit(DATA, backup="out")
    Path("job/out").mkdir()
    assert cli(*TRAIN, "-seed", 1).status == 0
    assert Path("out", FINAL.name).read_bytes() == trained


@pytest.mark.parametrize("folder", ["JPEGImages", "raw"])
def test_other_image_folders_suffixes_and_dotted_names(assert_same, folder):
    for path in images():
        path.rename(path.with_suffix(".v1.JPEG"))
    for path in label_files():
        path.rename(path.with_suffix(".v1.txt"))
    Path("job/images").rename(f"job/{folder}")
    rewrite([LIST], r"images/(.*)\.jpg", rf"{folder}/\1.v1.JPEG")
    assert_same()


@pytest.mark.parametrize("place", [shutil.move, shutil.copy])
def test_labels_beside_the_images_or_in_both_places(assert_same, place):
    for path in label_files():
        place(path, "job/images")
    assert_same()


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [(" ", "\t"), (" ", ","), (r"\.", ","), (r"0\.(\d+)", r"0.0\1E+01"), (r"^\d", r"\g<0>.0")],
)
def test_label_rows_spelt_otherwise(assert_same, pattern, replacement):
    rewrite(label_files(), pattern, replacement)
    assert_same()


def test_a_polygon_trains_as_its_enclosing_box(train):
    first_labels().write_text("1 .5 .625 .5 .75")
    train()
    from_box = FINAL.read_bytes()
    first_labels().write_text("1 .25 .5 .75 .25 .5 1")
    assert "polygons taken as their enclosing boxes: 1" in train()
    assert FINAL.read_bytes() == from_box


def with_alpha(path, rgb):
    Image.fromarray(rgb).convert("RGBA").save(path, "PNG")


def in_16_bits(path, rgb):
    cv2.imencode(".png", rgb[:, :, ::-1].astype(np.uint16) * 257)[1].tofile(path)


def in_cmyk(path, rgb):
    Image.fromarray(rgb).convert("CMYK").save(path, "TIFF")


def turned_with_exif(path, rgb):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(rgb)).save(path, "PNG", exif=exif)


@pytest.mark.parametrize("save", [with_alpha, in_16_bits, in_cmyk, turned_with_exif])
def test_other_kinds_of_image_under_a_wrong_suffix_in_training_and_detection(assert_same, cli, save):
    def drawn():
        assert cli("detect", CFG, FINAL, first_image(), "-thresh", 0.1, "-out", "drawn.png").status == 0
        return Path("drawn.png").read_bytes()

    clean = drawn()
    for path in images():
        save(path, read_image(path))
    assert_same()
    assert drawn() == clean


def test_grey_images_train_as_their_rgb_copies(train):
    results = []
    for mode in ("L", "RGB"):
        for path in images():
            Image.open(path).convert(mode).save(path, "PNG")
        train()
        results.append(FINAL.read_bytes())
    assert results[0] == results[1]


def test_a_16_byte_header_gives_the_same_detections(trained, cli):
    Path("old.weights").write_bytes(struct.pack("<4i", 0, 1, 0, 48) + trained[20:])
    new, old = (cli("detector", "map", DATA, CFG, weights) for weights in (FINAL, "old.weights"))
    assert (old.status, old.out) == (0, new.out)


# Goes on, and says so


def test_empty_and_missing_label_files_are_backgrounds(train):
    first_labels().write_text("")
    assert "8 images, 1 backgrounds" in train()
    from_empty = FINAL.read_bytes()
    first_labels().unlink()
    assert "images without a label file: 1" in train()
    assert FINAL.read_bytes() == from_empty


def test_a_folder_without_labels_stops_until_one_empty_file_marks_it(train, assert_stops):
    Path("job/sky").mkdir()
    for name in "ab":
        shutil.copy(first_image(), f"job/sky/{name}.jpg")
    LIST.write_text(LIST.read_text() + "job/sky/a.jpg\njob/sky/b.jpg\n")
    assert_stops("looked for job/sky/a.txt", "one empty label file")
    Path("job/sky/a.txt").touch()
    assert "10 images, 2 backgrounds" in train()


def test_a_valid_list_that_does_not_exist_is_no_obstacle(assert_same):
    edit(DATA, valid="coco_testdev", names="absent.names")
    assert_same()


def test_a_box_of_zero_size_is_dropped(assert_same):
    first_labels().write_text("0 .5 .5 0 .1\n" + first_labels().read_text())
    assert "boxes of zero size dropped: 1" in assert_same()


def test_a_box_over_the_edge_trains_as_the_clipped_one(train):
    first_labels().write_text("1 .8125 .5 .375 .5")
    train()
    from_clipped = FINAL.read_bytes()
    first_labels().write_text("1 .875 .5 .5 .5")
    assert "boxes clipped to the image: 1" in train()
    assert FINAL.read_bytes() == from_clipped


def test_every_box_is_kept_unless_the_cfg_sets_max(train):
    for path in label_files():
        path.write_text("0 .5 .5 .3 .3\n" * 250)
    assert set(re.findall(r"count: (\d+)", train())) == {str(4 * 250)}
    rewrite([CFG], "^classes", "max=100\nclasses")
    assert set(re.findall(r"count: (\d+)", train())) == {str(4 * 100)}


@pytest.mark.parametrize("kept", [0, 400], ids=["found by the scan", "found by the loader"])
def test_an_unreadable_image_is_named_once(train, kept):
    os.truncate(first_image(), kept)
    assert train().count(str(first_image())) == 1


def test_a_duplicate_or_unknown_key_is_warned_of_and_changes_nothing(assert_same):
    rewrite([CFG], "^subdivisions", "batch=64\nexposur=2\nsubdivisions")
    said = assert_same()
    assert said.count("tiny.cfg:2 [net]: batch=4 is used, and batch=64 on line 3 is not") == 1
    assert said.count("tiny.cfg:4 [net]: unknown key exposur is ignored (did you mean exposure?)") == 1


def test_check_warns_of_images_in_both_lists(job, cli):
    Path("job/valid.txt").write_text(f"./{first_image()}")
    result = cli(*CHECK)
    assert result.status == 0
    assert f"both train and valid (1), which flatter the mAP:\n  {first_image()}" in result.err


# Stops


def test_a_key_that_only_c_acts_on_stops(assert_stops):
    rewrite([CFG], "^filters=4", "xnor=1\nfilters=4")
    assert_stops("tiny.cfg:", "xnor=1", "not supported")


def test_two_label_files_that_differ_stop(assert_stops):
    beside = first_image().with_suffix(".txt")
    beside.write_text("0 .5 .5 .1 .1")
    assert_stops(f"{beside} and {first_labels()}", "differ")


def test_class_ids_from_1_stop_with_a_hint(assert_stops):
    rewrite(label_files(), r"^\d", lambda digit: str(int(digit[0]) + 1))
    assert_stops("ids seen are 1, 2, 3", "count from 1")


@pytest.mark.parametrize(
    ("row", "cause"),
    [("0 32 24 5 6", "pixels"), ("0 .5 .5 -.1 .1", "negative size"), ("dog .5 .5 .1 .1", "cannot be read")],
)
def test_bad_rows_stop_with_the_first_few_and_their_number(assert_stops, row, cause):
    first_labels().write_text(f"{row}\n" * 12)
    assert assert_stops(cause, "(12)", f"{first_labels()}:1: '{row}'").count(row) == 5


def stock_cfg(**options):
    """yolov3-tiny, which has two heads and a route, in the place of the job's cfg."""
    shutil.copy(Path(__file__).parents[2] / "cfg/yolov3-tiny.cfg", CFG)
    edit(CFG, **options)
    return Path(CFG).read_text().splitlines()


def test_wrong_filters_stop_with_every_line_and_the_value(assert_stops):
    places = [f"tiny.cfg:{n} " for n, line in enumerate(stock_cfg(classes=3), 1) if line == "filters=255"]
    assert assert_stops(*places).count("filters=24") == len(places) == 2


def test_a_size_that_breaks_a_route_stops_with_the_nearest_that_work(assert_stops):
    stock_cfg(classes=3, width=400)
    rewrite([CFG], "filters=255", "filters=24")
    assert_stops("width=384 or 416")


@pytest.mark.parametrize(
    ("spoil", "parts"),
    [
        (lambda good: good[:800], ["800 bytes", "inside layer 2", "cut short"]),
        (lambda good: good[:801], ["801 bytes", "inside layer 2", "cut short"]),
        (lambda good: good + bytes(4), ["past the last layer", "another cfg"]),
        (lambda good: good[:-4] + struct.pack("<f", np.nan), ["layer 3", "nan"]),
        (lambda good: b"<!DOCTYPE html><html></html>", ["web page", "28 bytes"]),
        (lambda good: b"version https://git-lfs.github.com/spec/v1\n", ["Git LFS pointer"]),
    ],
    ids=["cut", "cut inside a float", "too long", "not finite", "web page", "pointer"],
)
def test_spoilt_weights_stop_with_the_likely_cause(trained, assert_stops, spoil, parts):
    Path("bad.weights").write_bytes(spoil(trained))
    commands = [(*TRAIN, "bad.weights", "-clear"), ("detect", CFG, "bad.weights", first_image())]
    assert_stops("bad.weights", *parts, commands=commands)


def test_weights_for_other_classes_give_a_command_that_makes_a_backbone(trained, assert_stops, train, cli):
    Path("three.weights").write_bytes(trained)
    edit(CFG, classes=4)
    rewrite([CFG], "filters=16", "filters=18")
    edit(DATA, classes=4, names="absent.names")
    message = assert_stops("made for 3 classes", commands=[(*TRAIN, "three.weights")])

    command = words_of(re.search("pydarknet (partial .*)", message)[1])
    assert cli(*command).status == 0
    backbone = command[3]
    assert_stops("is a backbone", commands=[("detect", CFG, backbone, first_image())])
    train(*TRAIN, backbone)
    assert FINAL.exists()
