"""`convert coco` and `convert voc`."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pydarknet.detection.evaluate import scan_validation
from pydarknet.formats.data import read_data, read_list, read_names

CATEGORIES = [{"id": 90, "name": "toothbrush"}, {"id": 1, "name": "person"}, {"id": 13, "name": "stop sign"}]
TRAIN, VALID = (f"coco/annotations/instances_{part}2017.json" for part in ("train", "val"))


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, text, encoding="utf-8"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, encoding)


def image(path, size=(200, 100), turned=False):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    exif = Image.Exif()
    exif[0x112] = 6 if turned else 1
    Image.new("RGB", size).save(path, exif=exif)


def labels(path):
    return [[float(value) for value in row.split()] for row in Path(path).read_text().splitlines()]


def coco(path, folder, boxes, categories=CATEGORIES, encoding="utf-8"):
    """Images 7 and 8. A box of image 7 is its category, its bbox, and whether it is a crowd."""
    images = [{"id": n, "file_name": f"{n:03}.jpg", "width": 200, "height": 100} for n in (7, 8)]
    for entry in images:
        image(f"{folder}/{entry['file_name']}")
    annotations = [
        {"id": n, "image_id": 7, "category_id": category, "bbox": bbox, "iscrowd": crowd, "segmentation": []}
        for n, (category, bbox, crowd) in enumerate(boxes)
    ]
    write(
        path, json.dumps({"images": images, "annotations": annotations, "categories": categories}), encoding
    )


def voc(path, objects, size=(200, 100), filename="stale.jpg"):
    corners = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
    part = f"<part><name>hand</name>{corners.format(1, 1, 5, 5)}</part>"
    body = "".join(
        f"<object>{part}<name> {name} </name><difficult>{hard}</difficult>{corners.format(*box)}</object>"
        for name, box, hard in objects
    )
    sides = "<size><width>{}</width><height>{}</height></size>".format(*size)
    write(path, f"<annotation><filename>{filename}</filename>{sides}{body}</annotation>")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_cocos_download_becomes_a_job(cli, encoding):
    boxes = [
        (90, [20, 10, 100, 50], 0),
        (13, [150, 50, 100, 50], 0),
        (1, [0, 0, 50, 50], 1),
        (1, [5, 5, 0, 9], 0),
    ]
    coco(TRAIN, "coco/train2017", boxes, encoding=encoding)
    coco(VALID, "coco/images/val2017", boxes)
    assert cli("convert", "coco", TRAIN, VALID).status == 0

    data = read_data("coco.data")
    assert (data.classes, data.section.text("eval")) == (3, "coco")
    assert read_names(data.names_file) == ["person", "stop sign", "toothbrush"]
    assert read_list(data.train) == [Path("coco/train2017/007.jpg"), Path("coco/train2017/008.jpg")]
    expected = [[2, 70 / 200, 35 / 100, 0.5, 0.5], [1, 175 / 200, 0.75, 50 / 200, 0.5]]
    assert labels("coco/train2017/007.txt") == labels("coco/labels/val2017/007.txt") == expected
    assert labels("coco/train2017/008.txt") == []
    _, crowds = scan_validation(data, 3)
    assert (crowds.truths(0).tolist(), len(crowds.truths(1))) == ([[0, 0.125, 0.25, 0.25, 0.5]], 0)


def test_a_class_is_known_by_its_name_in_the_second_file_and_a_parent_is_none(cli):
    coco("a/x.json", "a", [(13, [0, 0, 9, 9], 0)])
    others = [{"id": 0, "name": "things"}, {"id": 1, "name": "toothbrush", "supercategory": "things"}]
    coco("b/x.json", "b", [(1, [0, 0, 9, 9], 0)], others)
    cli("convert", "coco", "a/x.json", "b/x.json")
    assert (len(read_names("coco.names")), labels("b/007.txt")[0][0]) == (3, 2)


def test_converting_again_is_harmless_and_an_edited_label_is_never_replaced(cli):
    coco(TRAIN, "coco/train2017", [(1, [0, 0, 9, 9], 0)])
    assert cli("convert", "coco", TRAIN).status == cli("convert", "coco", TRAIN).status == 0
    write("coco/train2017/007.txt", "edited")
    result = cli("convert", "coco", TRAIN, "-out", "other")
    assert (result.status, "coco/train2017/007.txt" in result.err) == (1, True)
    assert Path("coco/train2017/007.txt").read_text() == "edited"
    assert not Path("other.data").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"bbox"', '"caption"', "'bbox' is missing"),
        ('"image_id": 7', '"image_id": 9', "has image_id 9"),
        ('"category_id": 1', '"category_id": 2', "has category_id 2"),
        ("]}", "", "is not JSON"),
        (".jpg", ".png", "name their folder with -images"),
    ],
)
def test_a_faulty_coco_file_is_explained(cli, old, new, message):
    coco(TRAIN, "coco/train2017", [(1, [0, 0, 9, 9], 0)])
    write(TRAIN, Path(TRAIN).read_text().replace(old, new))
    result = cli("convert", "coco", TRAIN)
    assert (result.status, message in result.err, TRAIN in result.err) == (1, True, True)


def test_voc_follows_its_image_sets_and_sets_difficult_boxes_apart(cli):
    for stem in "ab":
        image(f"V/JPEGImages/{stem}.jpg")
        image(f"V/SegmentationClass/{stem}.png")
        voc(f"V/Annotations/{stem}.xml", [("dog", (21, 11, 121, 61), 0), ("cat", (1, 1, 51, 51), 1)])
    write("V/ImageSets/Main/trainval.txt", "a\r\n")
    write("V/ImageSets/Main/test.txt", "b\r\n")
    assert cli("convert", "voc", "V").status == 0
    data = read_data("voc.data")
    assert read_names(data.names_file) == ["cat", "dog"]
    assert read_list(data.train) + read_list(data.valid) == [
        Path(f"V/JPEGImages/{stem}.jpg") for stem in "ab"
    ]
    assert labels("V/labels/a.txt") == [[1, 0.35, 0.35, 0.5, 0.5]]
    np.testing.assert_allclose(scan_validation(data, 2)[1].truths(0), [[0, 0.125, 0.25, 0.25, 0.5]])


def test_voc_sizes_that_are_missing_scaled_or_turned(cli):
    sizes = {"missing": (0, 0), "scaled": (400, 200), "upright": (100, 200), "turned": (200, 100)}
    for stem, size in sizes.items():
        image(f"V/{stem}.JPG", turned=stem in ("upright", "turned"))
        voc(f"V/{stem}.xml", [("dog", (1, 1, "51,0", 51), 0)], size)
    result = cli("convert", "voc", "V")
    assert [labels(f"V/{stem}.txt")[0][3] for stem in list(sizes)[:3]] == [50 / 200, 50 / 400, 50 / 100]
    assert "turned.JPG is 100 x 200" in result.err
    assert len(read_list("voc_train.txt")) == 3


def test_voc_takes_the_order_of_a_names_file_and_misses_no_class(cli):
    image("V/a.jpg")
    voc("V/a.xml", [("cat", (1, 1, 9, 9), 0)])
    write("my.names", "dog\n")
    assert "cat" in cli("convert", "voc", "V", "-names", "my.names").err
    write("my.names", "dog\ncat\n")
    cli("convert", "voc", "V", "-names", "my.names")
    assert labels("V/a.txt")[0][0] == 1


def test_broken_xml_is_named(cli):
    write("V/a.xml", "<annotation><object>")
    result = cli("convert", "voc", "V")
    assert (result.status, "V/a.xml" in result.err, "line 1" in result.err) == (1, True, True)


@pytest.mark.parametrize("bad", [float("nan"), float("inf")])
def test_a_coordinate_that_is_not_finite_stops_and_writes_nothing(cli, bad):
    coco(TRAIN, "coco/train2017", [(1, [10, 10, bad, 20], 0)])
    image("V/a.jpg")
    voc("V/a.xml", [("cat", (1, 1, bad, 20), 0)])
    for kind, given, named in ("coco", TRAIN, TRAIN), ("voc", "V", "V/a.xml"):
        result = cli("convert", kind, given)
        assert (result.status, named in result.err, f"{bad} is not a number" in result.err) == (1, True, True)
    assert not list(Path().rglob("*.txt"))


def test_a_category_without_a_name_keeps_its_place(cli):
    categories = [{"id": 1, "name": None}, {"id": 2, "name": "cat"}]
    coco(TRAIN, "coco/train2017", [(2, [10, 10, 20, 20], 0)], categories)
    assert cli("convert", "coco", TRAIN).status == 0
    assert read_names(Path("coco.names")) == ["category 1", "cat"]
    assert labels("coco/train2017/007.txt")[0][0] == 1
