from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from resavings import RESAVINGS, seeded

from pydarknet.errors import DataError
from pydarknet.formats.labels import (
    MAX_BOXES,
    LabelError,
    LabelWarning,
    label_folders,
    label_name,
    new_label_path,
    read_labels,
)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("labels") / "a.txt"

    def read(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_labels(path)

    return read


@pytest.mark.parametrize(
    "row",
    [
        "2 0.5 0.25 0.125 0.5",
        "2\t.5\t.25\t.125\t.5\t",
        "2,0.5,0.25,0.125,0.5",
        "2, 0.5, 0.25, 0.125, 0.5,",
        "2 0,5 0,25 0,125 0,5",
        "2\t0,5\t0,25\t0,125\t0,5",
        "2;0,5;0,25;0,125;0,5",
        '"2","0.5","0.25","0.125","0.5"',
        "2.0 5e-1 2.5E-01 +1.25e-1 0.5",
        "2 0.5 0.25 0.125 0.5  # dog",
    ],
)
def test_every_spelling_gives_the_same_box(read, row):
    assert read(row) == ([(2, 0.5, 0.25, 0.125, 0.5)], [1], [], [], [])


@pytest.mark.parametrize(
    ("row", "boxes", "warning"),
    [
        ("1 .25 .5 .75 .25 .5 1", [(1, 0.5, 0.625, 0.5, 0.75)], LabelWarning.POLYGON),
        ("1 .875 .125 .5 .5", [(1, 0.8125, 0.1875, 0.375, 0.375)], LabelWarning.CLIPPED),
        ("1 .5 .5 0 .1", [], LabelWarning.EMPTY),
        ("0 0 0 0 0", [], LabelWarning.EMPTY),
    ],
)
def test_odd_rows_are_adjusted_and_counted(read, row, boxes, warning):
    labels = read(row)
    assert (labels.boxes, labels.warnings, labels.errors) == (boxes, [(warning, 1)], [])


@pytest.mark.parametrize(
    ("row", "error"),
    [
        ("0 320 240 50 60", LabelError.PIXELS),
        ("0 10 10 90 10 50 80", LabelError.PIXELS),
        ("0 .5 .5 -.1 .1", LabelError.NEGATIVE),
        ("0 1.2 .5 .1 .1", LabelError.OUTSIDE),
        ("0 0 0 .3 .3", LabelError.OUTSIDE),
        ("-1 .5 .5 .1 .1", LabelError.CLASS),
        (".5 .5 .1 .1 0", LabelError.CLASS),
        ("dog .5 .5 .1 .1", LabelError.UNREADABLE),
        ("0 .5 .5 .1", LabelError.UNREADABLE),
        ("0 .5 .5 .1 .1 .98", LabelError.TRACKED),
        ("0,0,5,0,5,0,1,0,1", LabelError.UNREADABLE),
        ("0 nan .5 .1 .1", LabelError.UNREADABLE),
        ("0 1e999 .5 .1 .1", LabelError.UNREADABLE),
    ],
)
def test_a_bad_row_is_a_fault_with_its_line(read, row, error):
    labels = read(f"0 .5 .5 .1 .1\n\n{row}\n")
    assert (len(labels.boxes), labels.errors) == (1, [(error, 3, row)])


def test_too_many_boxes_are_refused(read):
    with pytest.raises(DataError, match="limit of 100,000 boxes"):
        read("0 .5 .5 .1 .1\n" * (MAX_BOXES + 1))


@pytest.mark.parametrize(
    ("folder", "other"),
    [
        ("/coco/images/train2014", ["/coco/labels/train2014"]),
        ("/images/VOC2007/JPEGImages", ["/images/VOC2007/labels"]),
        ("raw", ["labels"]),
        ("/drawings/my_images", []),
    ],
)
def test_labels_replaces_only_the_last_folder_of_an_exact_name(folder, other):
    assert label_folders(str(Path(folder))) == [str(Path(each)) for each in (folder, *other)]


def test_only_the_last_suffix_is_replaced():
    assert label_name("a.jpg.rf.01.JPEG") == "a.jpg.rf.01.txt"


BOXES = st.tuples(st.integers(0, 999), *[st.floats(0.25, 0.75)] * 2, *[st.floats(1e-9, 0.5)] * 2)


@seeded
@given(
    boxes=st.lists(BOXES, max_size=5),
    style=st.sampled_from([(" ", "."), ("\t", "."), (",", "."), (", ", "."), (" ", ","), ("\t", ",")]),
    form=st.sampled_from(list(RESAVINGS)),
)
def test_what_is_written_is_read_back(read, boxes, style, form):
    separator, point = style
    rows = [separator.join(repr(value).replace(".", point) for value in box) for box in boxes]
    assert read(RESAVINGS[form]("\n".join(rows))).boxes == boxes


@seeded
@example(row=[0.5, 1.0, 1e-20, 0.5])  # clipping rounds its width to 0
@given(row=st.lists(st.floats(-0.5, 1.5) | st.floats(), min_size=4, max_size=6))
def test_any_numbers_give_a_box_inside_the_image_or_are_accounted_for(read, row):
    labels = read(" ".join(map(repr, [0, *row])))
    assert len(labels.boxes) + len(labels.errors) + labels.warnings.count((LabelWarning.EMPTY, 1)) == 1
    for _, x, y, w, h in labels.boxes:
        assert min(w, h) > 0
        assert max(abs(x - 0.5) + w / 2, abs(y - 0.5) + h / 2) <= 0.5 + 1.1e-4


@pytest.mark.parametrize(
    ("image", "folders", "expected"),
    [
        ("photos/a.jpg", [], "photos/a.txt"),
        ("photos/a.jpg", ["../../labels"], "photos/a.txt"),
        ("images/a.jpg", [], "images/a.txt"),
        ("images/a.jpg", ["labels"], "labels/a.txt"),
        ("images/new/a.jpg", ["labels/train"], "labels/new/a.txt"),
        ("../set/images/val/a.jpg", ["../set/labels/val"], "../set/labels/val/a.txt"),
        ("VOC2007/JPEGImages/a.jpg", [], "VOC2007/labels/a.txt"),
    ],
)
def test_a_new_label_file_stays_in_its_set(tmp_path, monkeypatch, image, folders, expected):
    (tmp_path / "raw/project").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "raw/project")
    for folder in folders:
        Path(folder).mkdir(parents=True)
    assert Path(new_label_path(Path(image))) == Path(expected)
