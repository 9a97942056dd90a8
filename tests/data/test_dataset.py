import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from pydarknet.data.check import check_lists
from pydarknet.data.dataset import scan
from pydarknet.errors import DataError
from pydarknet.formats.data import read_data

ROW = "1 0.5 0.25 0.125 0.5\n"


@pytest.mark.parametrize(
    ("image", "files"),
    [
        ("obj/a.jpg", {"obj/a.txt": ROW}),
        ("images/a.v1.JPEG", {"labels/a.v1.txt": ROW}),
        ("images/drawings/raw/2024/a.png", {"images/drawings/labels/2024/a.txt": ROW}),
        ("images/a.bmp", {"images/a.txt": ROW, "labels/a.txt": "1,.5,.25,.125,.5\r\n"}),
    ],
)
def test_labels_are_found_beside_the_image_or_under_labels(make_set, image, files):
    truths = scan(make_set([image], files), 2).truths(0)
    assert (truths.dtype, truths.tolist()) == (np.float32, [[1, 0.5, 0.25, 0.125, 0.5]])


def test_labels_are_found_from_inside_the_image_folder(make_set, monkeypatch):
    make_set(["images/a.jpg"], {"labels/a.txt": ROW, "images/list": "a.jpg"})
    monkeypatch.chdir("images")
    assert len(scan("list", 2).truths(0)) == 1


def test_a_difficult_list_needs_no_images(make_set, caplog):
    make_set(["JPEGImages/a.jpg"], {"labels/difficult_a.txt": ROW, "hard.txt": "JPEGImages/difficult_a.jpg"})
    assert len(scan("hard.txt", 2, labels_only=True).truths(0)) == 1
    assert not caplog.messages


def test_the_summary_counts_what_was_kept_changed_and_dropped(make_set, caplog):
    labels = {"a.txt": ROW + "0 .5 .5 0 0\n1 .95 .5 .2 .2\n0 .1 .1 .2 .1 .2 .2", "b.txt": "", "d.txt": ROW}
    list_path = make_set(["a.jpg", "b.jpg", "c.jpg", "d.jpg"], labels)
    Path("d.jpg").unlink()
    dataset = scan(list_path, 3)
    assert dataset.summary(["cat", "dog", "bird"]).splitlines() == [
        "train.txt: 4 images, 2 backgrounds, 4 boxes",
        "  boxes per class: cat: 1, dog: 3, bird: 0",
        "  boxes of zero size dropped: 1 (a.txt:2)",
        "  boxes clipped to the image: 1 (a.txt:3)",
        "  polygons taken as their enclosing boxes: 1 (a.txt:4)",
        "  images without a label file: 1 (c.jpg)",
        "  unreadable images: 1",
    ]
    assert [len(dataset.truths(n)) for n in range(4)] == [3, 0, 0, 1]
    assert dataset.image(3) is None
    assert caplog.text.count("d.jpg") == 1


@pytest.mark.parametrize(
    "strays",
    [
        {},
        {"labels/b/1.jpg.txt": ROW, "labels/b/2.jpg.txt": ""},
        {"images/b/run.py": "pass", "images/b/run.txt": "log"},
    ],
)
def test_a_folder_without_labels_stops_and_shows_where_it_looked(make_set, strays):
    list_path = make_set(["images/a/1.jpg", "images/b/1.jpg"], {"labels/a/1.txt": ROW, **strays})
    with pytest.raises(DataError, match=r"one empty label file:\n.*images.b.1.txt and labels.b.1.txt"):
        scan(list_path, 2)


@pytest.mark.parametrize("mark", [{"sky/1.txt": ""}, {"sky/empty.txt": ""}, {"sky/unlisted.txt": ROW}])
def test_one_label_file_marks_a_folder_as_backgrounds(make_set, mark):
    make_set(["sky/unlisted.jpg"], {})
    dataset = scan(make_set(["obj/1.jpg", "sky/1.jpg", "sky/2.jpg"], {"obj/1.txt": ROW, **mark}), 2)
    assert "3 images, 2 backgrounds" in dataset.summary()


@pytest.mark.parametrize(
    ("gone", "cause"), [(["b"], "Image folders that do not exist"), (["a", "b"], "No image can be read")]
)
def test_a_missing_image_folder_stops(make_set, gone, cause):
    list_path = make_set(["a/1.jpg", "b/1.jpg"], {"a/1.txt": ROW, "b/1.txt": ROW})
    for folder in gone:
        shutil.rmtree(folder)
    with pytest.raises(DataError, match=cause):
        scan(list_path, 2)


@pytest.mark.parametrize(
    ("ids", "hint"),
    [((1, 2), "are 1, 2. They seem to count from 1"), ((0, 15), "are 0, 15. .* set classes=16")],
)
def test_class_ids_out_of_range_are_listed_with_a_hint(make_set, ids, hint):
    list_path = make_set(["a.jpg"], {"a.txt": "".join(f"{n} .5 .5 .1 .1\n" for n in ids)})
    with pytest.raises(DataError, match=f"{hint}.*\n  a.txt:2: class {ids[1]}"):
        scan(list_path, 2)


def test_every_kind_of_problem_comes_at_once_with_a_count_and_a_few_rows(make_set):
    files = {
        "labels/a.txt": "0 320 240 50 60\n" * 8,
        "labels/b.txt": "0 .5 .5 -.1 .1\ndog",
        "labels/c.txt": ROW,
        "images/c.txt": "",
        "labels/d.txt": "\0" * 20,
    }
    with pytest.raises(DataError) as raised:
        scan(make_set([f"images/{name}.jpg" for name in "abcd"], files), 2)
    for part in (
        "in pixels or per cent (8)",
        "labels/a.txt:5: '0 320 240 50 60'\n  and 3 more",
        "negative size (1)",
        "labels/b.txt:2: 'dog'",
        "images/c.txt and labels/c.txt",
        "labels/d.txt should be a label file",
    ):
        assert part.replace("/", os.sep) in str(raised.value)


def test_check_reports_both_lists_decodes_every_image_and_finds_shared_ones(make_set, caplog):
    make_set(["a.png", "b.png", "cut.png"], {"a.txt": "dog", "b.txt": ROW})
    make_set(["b.png", "copy.png", "own.png"], {"own.txt": "0 9 9 9 9"}, "valid.txt")
    shutil.copy("a.png", "copy.png")
    Path("cut.png").write_bytes(Path("cut.png").read_bytes()[:100])
    Path("a.data").write_text("train=train.txt\nvalid=valid.txt")

    report = check_lists(read_data("a.data"), 2)
    assert [problem.split(" (")[0] for problem in report.problems] == [
        "train.txt: Label rows that cannot be read",
        "valid.txt: Label rows in pixels or per cent",
    ]
    assert list(report.datasets["train"].unreadable) == [Path("cut.png")]
    assert caplog.messages[-1].endswith("(2), which flatter the mAP:\n  b.png\n  copy.png, a copy of a.png")


def test_check_needs_a_train_list_but_only_warns_of_a_missing_valid(make_set, caplog):
    Path("a.data").write_text("train=absent.txt\nvalid=coco_testdev")
    (problem,) = check_lists(read_data("a.data"), None).problems
    assert problem.startswith("a.data:1: the train list absent.txt does not exist")
    assert "a.data:2: the valid list coco_testdev does not exist" in caplog.text


def test_an_image_that_is_away_raises_and_is_read_once_it_is_back(make_set):
    dataset = scan(make_set(["a.png"], {"a.txt": ROW}), 2)
    Path("a.png").rename("away")
    with pytest.raises(DataError) as raised:
        dataset.image(0)
    assert isinstance(raised.value.__cause__, OSError)
    Path("away").rename("a.png")
    assert dataset.image(0).shape == (24, 32, 3)


def test_an_absent_image_is_counted_once(make_set):
    list_path = make_set(["a.png", "b.png"], {"a.txt": ROW})
    Path("b.png").unlink()
    first, _, *notes = scan(list_path, 2).summary().splitlines()
    assert (first, notes) == ("train.txt: 2 images, 0 backgrounds, 1 boxes", ["  unreadable images: 1"])


def test_images_with_more_boxes_than_max_are_named(make_set):
    dataset = scan(make_set(["a.png", "b.png"], {"a.txt": ROW * 2, "b.txt": ROW * 5}), 2)
    dataset.note_max(2)
    assert dataset.summary().endswith("max=2 boxes, of which each sample keeps 2 at random: 1 (b.png)")
