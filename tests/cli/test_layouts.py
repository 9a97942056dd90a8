"""Folders as labelling tools export them, the split that `init` makes, and the leaks that `check` finds."""

from pathlib import Path

import pytest
from PIL import Image
from resavings import RESAVINGS

from pydarknet.errors import DataError
from pydarknet.prepare.folder import split_folder
from pydarknet.prepare.job import write_new
from pydarknet.prepare.split import hold_out

NAMES = "no\n007\n"  # neither a boolean nor a number
YAML = "nc: 2\nnames: [no, 007]\n"
FLAT = ["images/a", "images/b", "images/c", "images/d"]
NESTED = ["train/images/a", "train/images/b", "valid/images/c", "test/images/d"]
LISTS = {"train.txt": "images/a.png\nimages/b.png\n", "val.txt": "images/c.png\n"}

# In each, a and b train, c validates, and d is for testing.
LAYOUTS = {
    "folders": (
        ["images/train/a", "images/train/b", "images/val/c", "images/test/d"],
        {"classes.txt": NAMES},
    ),
    "roboflow darknet": (
        ["train/a", "train/b", "valid/c", "test/d"],
        {"train/_darknet.labels": NAMES, "old.names": "007\nno\n", "old.data": "train = gone/train.txt\n"},
    ),
    "roboflow yaml": (NESTED, {"data.yaml": f"train: ../train/images\nval: ../valid/images\n{YAML}"}),
    "ultralytics": (
        ["images/x/a", "images/y/b", "images/test/c", "images/val/d"],
        {
            "my.yml": "path: /content/pets\ntrain: [images/x, images/y]\nval: images/test\n"
            "test:\nnames:\n  1: 007\n  0: no\n"
        },
    ),
    "cvat yaml": (FLAT, {"data.yaml": f"path: ./\ntrain: train.txt\nval: val.txt\n{YAML}", **LISTS}),
    "cvat": (
        ["obj_train_data/a", "obj_train_data/b", "obj_valid_data/c"],
        {
            "obj.data": "train = data/train.txt\nvalid = data/valid.txt\nnames = data/obj.names\n",
            "obj.names": NAMES,
            "train.txt": "data/obj_train_data/a.png\ndata/obj_train_data/b.png\n",
            "valid.txt": "data/obj_valid_data/c.png\n",
        },
    ),
    "darknet": (
        FLAT,
        {
            "x.data": "train=train.txt\nvalid=test.txt\n",
            "x.names": NAMES,
            "train.txt": LISTS["train.txt"],
            "test.txt": "C:\\set\\images\\c.png\r\n",
        },
    ),
    "lists": (FLAT, {"x.names": NAMES, **LISTS}),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(images, files, label="1 .5 .5 .2 .2\n"):
    labels = {f"{image.replace('images', 'labels')}.txt": label for image in images}
    for name, text in ({f"{image}.png": "" for image in images} | labels | files).items():
        Path("set", name).parent.mkdir(parents=True, exist_ok=True)
        Path("set", name).write_text(text)
    for shade, image in enumerate(images):
        Image.new("L", (8, 8), shade).save(f"set/{image}.png")


def split(name="job"):
    pending, dataset = split_folder(Path("set"), name, None, 0.2, 0)
    train, valid = (
        [Path(line).stem for line in pending[f"{name}_{key}.txt"].split()] for key in ("train", "valid")
    )
    assert sorted(path.stem for path in dataset.paths) == train
    return train, valid, pending


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_folders_split_and_names_are_kept(layout):
    make(*LAYOUTS[layout])
    train, valid, pending = split()
    assert (train, valid, pending["job.names"]) == (["a", "b"], ["c"], NAMES)


@pytest.mark.parametrize("valid", ["images", "../gone"])
def test_a_set_without_validation_images_of_its_own_is_split(valid):
    make(FLAT, {"data.yaml": f"train: images\nval: {valid}\n{YAML}"})
    train, valid, _ = split()
    assert valid and sorted(train + valid) == list("abcd")


@pytest.mark.parametrize("resaving", ["crlf", "cr", "byte-order mark", "powershell", "blank lines"])
@pytest.mark.parametrize("layout", ["ultralytics", "cvat", "roboflow darknet"])
def test_resaved_files_give_the_same_job(layout, resaving):
    images, files = LAYOUTS[layout]
    make(images, files)
    clean = split()
    for name, text in files.items():
        Path("set", name).write_bytes(RESAVINGS[resaving](text))
    assert split() == clean


def test_an_earlier_job_in_the_folder_does_not_hide_new_images():
    make(FLAT, {})
    write_new(split("set/old")[2], "")
    make(["images/e"], {})
    train, valid, _ = split()
    assert sorted(train + valid) == list("abcde")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: images\nnames:\n\t0: a\n", "data.yaml:3: this is not valid YAML"),
        ("train: images\nnames: {1: a, 2: b}\n", "each id from 0 up"),
        ("train: images\nnc: 3\nnames: [a, b]\n", "nc: 3, but 2 names"),
    ],
)
def test_a_faulty_yaml_is_named(text, message):
    make(FLAT, {"data.yaml": text})
    with pytest.raises(DataError, match=message):
        split()


def test_the_split_is_stable_and_keeps_variants_together():
    images = [Path(f"{n}_jpg.rf.{variant:032x}.jpg") for n in range(500) for variant in range(3)]
    train, valid = hold_out(images, 0.2, 0)
    assert 0.15 < len(valid) / len(images) < 0.25
    assert not {path.name.split("_")[0] for path in train} & {path.name.split("_")[0] for path in valid}
    assert hold_out(images[:300], 0.2, 0)[1] == [image for image in images[:300] if image in valid]


@pytest.mark.parametrize(("count", "share", "held"), [(1, 0.2, 0), (2, 1e-9, 1), (3, 1, 2), (3, 0, 0)])
def test_a_tiny_set_has_both_sides_if_it_can(count, share, held):
    assert len(hold_out([Path(f"{n}.jpg") for n in range(count)], share, 0)[1]) == held


def test_check_reports_variants_on_both_sides_and_double_boxes(cli):
    make(["train/p_jpg.rf.0a", "train/1", "valid/p_jpg.rf.0b", "valid/1"], {})
    Path("set/train/1.txt").write_text("0 .5 .5 .2 .2\n0 .501 .1 .2 .2\n1 .502 .5 .2 .2\n0 .55 .5 .2 .2\n")
    write_new(split()[2], "")
    result = cli("detector", "check", "job.data")
    assert "variants of a photograph in train (1)" in result.err
    assert "nearly identical boxes (1)" in result.err and "class 0 and class 1 at x=0.500" in result.err
