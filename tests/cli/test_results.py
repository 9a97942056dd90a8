"""`detector valid`, `detector recall`, and what `detector map` adds to the fork's lines."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import cv2
import numpy as np
import pytest
from jobs import CFG, DATA, edit

from pydarknet.data.images import read_image, write_image
from pydarknet.detection.results import category_ids, coco_ids, voc_ids
from pydarknet.formats.data import read_list


@pytest.fixture
def c(libdarknet, weights):
    """Runs the original on the job, whose images become PNG, which every build decodes alike."""
    if not shutil.which("darknet"):
        pytest.skip("the program beside libdarknet is not on the path")
    names = [f"job/images/valid_{number:03}.png" for number in range(4)]
    for jpeg, name in zip(read_list("job/valid.txt"), names, strict=True):
        write_image(name, read_image(jpeg)[:150])
    Path("job/valid.txt").write_text("\n".join(names))
    Path("results").mkdir()

    def run(command, *more):
        words = ["darknet", "detector", command, DATA, CFG, weights, *more]
        no_display = os.environ | {"QT_QPA_PLATFORM": "offscreen"}
        return subprocess.run(words, check=True, capture_output=True, text=True, env=no_display, timeout=30)

    return run


def voc_rows():
    files = sorted(Path("results").glob("comp4_det_test_*.txt"))
    rows = [(k, *row.split()) for k, path in enumerate(files) for row in path.read_text().splitlines()]
    return [[k, int(name[-3:]), *map(float, numbers)] for k, name, *numbers in rows]


def coco_rows():
    entries = json.loads(Path("results/coco_results.json").read_text())
    return [[entry["category_id"], entry["image_id"], entry["score"], *entry["bbox"]] for entry in entries]


@pytest.mark.parametrize(("kind", "rows"), [("voc", voc_rows), ("coco", coco_rows)])
def test_valid_writes_the_rows_of_c(c, cli, weights, kind, rows):
    Path(DATA).write_text(Path(DATA).read_text() + f"eval = {kind}\n")
    c("valid")
    theirs = np.array(sorted(rows()))
    shutil.rmtree("results")
    assert cli("detector", "valid", DATA, CFG, weights, "-dialect", "pjreddie-cpu").status == 0
    ours = np.array(sorted(rows()))
    assert len(ours) > 20
    np.testing.assert_allclose(ours[:, :3], theirs[:, :3], atol=1e-5)
    np.testing.assert_allclose(ours[:, 3:], theirs[:, 3:], atol=1e-2)  # pixels


def test_recall_prints_the_lines_of_c(c, cli, weights):
    """C reads one fixed list, finds labels only for .jpg names, and tells formats by content."""
    for path in read_list("job/valid.txt"):
        path.replace(path.with_suffix(".jpg"))
    Path("data").mkdir()
    for path in Path("data/coco_val_5k.list"), Path("job/valid.txt"):
        path.write_text("".join(f"job/images/valid_{number:03}.jpg\n" for number in range(4)))
    theirs = [line for line in c("recall").stderr.splitlines() if "RPs/Img" in line]
    assert len(theirs) == 4
    assert (
        cli("detector", "recall", DATA, CFG, weights, "-dialect", "pjreddie-cpu").out.splitlines() == theirs
    )


def test_valid_needs_no_labels_and_tells_the_ids_that_it_gave(weights, cli):
    shutil.rmtree("job/labels")
    Path("job/images/valid_000.jpg").rename("job/images/cat.jpg")
    Path("job/valid.txt").write_text(
        "job/images/cat.jpg\njob/images/valid_001.jpg\njob/images/train_001.jpg\n"
    )
    Path(DATA).write_text(Path(DATA).read_text() + "eval = coco\n")
    assert cli("detector", "valid", DATA, CFG, weights).status == 0
    assert {row[1] for row in coco_rows()} == {1, 2, 3}
    assert (
        json.loads(Path("results/coco_results_image_ids.json").read_text())[str(Path("job/images/cat.jpg"))]
        == 2
    )


def test_ids_are_those_of_c_unless_they_would_collide():
    names = [
        "my_set/COCO_val2014_000042.jpg",
        "my_set/000139.jpg",
        "a.rf.1.jpg",
        "a.rf.2.jpg",
        "b/000139.png",
    ]
    paths = list(map(Path, names))
    assert coco_ids(paths) == [42, 139, 140, 141, 142]
    assert voc_ids(paths) == ["COCO_val2014_000042", names[1], "a.rf.1", "a.rf.2", names[4]]
    assert [category_ids(80)[k] for k in (0, 10, 11, 24, 79)] == [1, 11, 13, 27, 90]


def test_class_names_cannot_lead_out_of_the_results_folder(weights, cli):
    Path("job/shapes.names").write_text("tv/monitor\nCrane\ncrane\n")
    cli("detector", "valid", DATA, CFG, weights, "-out", "x_")
    assert {path.name for path in Path("results").iterdir()} == {
        "x_tv_monitor.txt",
        "x_Crane_1.txt",
        "x_crane_2.txt",
    }


def test_a_results_folder_that_cannot_be_made_stops_the_command(weights, cli):
    Path("results").write_text("a file")
    result = cli("detector", "valid", DATA, CFG, weights)
    assert (result.status, "cannot write in the folder results" in result.err) == (1, True)


def test_a_networks_own_detections_score_full_marks_by_cocos_rules(weights, cli):
    pytest.importorskip("faster_coco_eval")
    edit(anchors="2,2, 3,3")
    shutil.rmtree("job/labels")
    Path("job/shapes.names").write_text("$x^$\n_кот\ntriangle\n", "utf-8")
    cli(
        "detector",
        "test",
        DATA,
        CFG,
        weights,
        "job/images",
        "-thresh",
        0.3,
        "-save_labels",
        "-out",
        "all.json",
    )
    for entry in json.loads(Path("all.json").read_text()):  # a box may be of several classes
        rows = ([item["class_id"], *item["relative_coordinates"].values()] for item in entry["objects"])
        text = "".join(" ".join(map(str, row)) + "\n" for row in rows)
        Path(entry["filename"]).with_suffix(".txt").write_text(text)
    out = cli("detector", "map", DATA, CFG, weights, "-coco").out
    assert re.search(r"AP50:95 += 100.00 %", out)
    assert read_image("results/random_pr.png").std() > 0


def test_detector_test_prints_the_lines_of_c_for_a_640_by_480_picture(c, cli, weights):
    """Fitted to 320 x 240, its last row is C's dark one. With -out, C opens no window."""
    edit(width=320, height=320)
    write_image("photo.png", cv2.resize(read_image("job/images/valid_000.jpg"), (640, 480)))
    words = ["photo.png", "-thresh", "0.3"]
    theirs = c("test", *words, "-out", "drawn").stdout.splitlines()[1:]
    ours = cli("detector", "test", DATA, CFG, weights, *words, "-dialect", "pjreddie-cpu").out.splitlines()[
        1:
    ]
    assert len(ours) > 20
    assert sorted(ours) == sorted(theirs)
