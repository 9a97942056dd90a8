import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from resavings import RESAVINGS, seeded

from pydarknet.errors import DataError
from pydarknet.formats.data import read_data, read_list, read_names
from pydarknet.formats.files import find_file


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(name, content=""):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize("form", RESAVINGS)
def test_resaved_files_read_as_the_clean_ones(form):
    resave = RESAVINGS[form]
    data = read_data(saved("a.data", resave("Classes = 2\ntrain = 訓練 1.txt\nbackup=out/\n")))
    assert (data.classes, data.train, data.valid, data.backup) == (2, Path("訓練 1.txt"), None, Path("out"))
    assert read_names(saved("a.names", resave("traffic light\nкот\n"))) == ["traffic light", "кот"]
    assert read_list(saved("a.txt", resave("é 1.jpg\nb.png\n"))) == [Path("é 1.jpg"), Path("b.png")]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("a.txt # b/c.txt", "a.txt"),
        ("a.txt#the list", "a.txt"),
        ("a.txt;", "a.txt"),
        ("a.txt,", "a.txt"),
        ('"my set #2/a.txt", # quoted', "my set #2/a.txt"),
        ("'my set/a.txt'", "my set/a.txt"),
        ("C#/a.txt", "C#/a.txt"),
        ("2024#1/a.txt", "2024#1/a.txt"),
        ("set#b.txt", "set#b.txt"),
        ("run#2", "run#2"),
        ("lr=0.1/a.txt", "lr=0.1/a.txt"),
        ("Ann's set\\new\\train.txt", "Ann's set/new/train.txt"),
        ("~/a.txt", str(Path.home() / "a.txt")),
    ],
)
def test_a_path_is_taken_as_it_was_meant(typed, meant):
    data = read_data(saved("a.data", f"classes=3#80\ntrain = {typed}\nbackup={typed}\nvalid=#b/c.txt"))
    assert (data.classes, data.train, data.backup, data.valid) == (3, Path(meant), Path(meant), None)


def test_inputs_are_found_here_or_else_beside_their_file_and_outputs_stay_here():
    for name in (
        "train.txt",
        "set/train.txt",
        "set/valid.txt",
        "set/backup/old",
        "a.jpg",
        "set/a.jpg",
        "set/b.jpg",
    ):
        saved(name)
    data = read_data(saved("set/a.data", "train=train.txt\nvalid=valid.txt\nnames=absent\nbackup=backup"))
    assert (data.train, data.valid) == (Path("train.txt"), Path("set/valid.txt"))
    assert (data.names_file, data.backup) == (Path("absent"), Path("backup"))
    assert read_list(saved("set/list", 'a.jpg\n".\\b.jpg"')) == [Path("a.jpg"), Path("set/b.jpg")]


@pytest.mark.parametrize(("name", "last"), [("coco.data", "toothbrush"), ("voc.data", "tvmonitor")])
def test_bundled_data_files_find_their_names_from_any_folder(name, last):
    data = read_data(find_file(name))
    names = read_names(data.names_file)
    assert (len(names), names[-1]) == (data.classes, last)


def test_a_misspelt_key_is_reported(caplog):
    assert read_data(saved("a.data", "classes=1\nvaild=a.txt")).valid is None
    assert caplog.messages == ["a.data:2: unknown key vaild is ignored (did you mean valid?)"]


@pytest.mark.skipif(os.name == "nt", reason="names on Windows are text, not bytes")
def test_a_list_in_an_old_encoding_names_the_same_bytes_as_in_c():
    assert os.fsencode(read_list(saved("a.txt", b"caf\xe9.jpg"))[0]) == b"caf\xe9.jpg"


@pytest.mark.parametrize(
    ("read", "content", "cause"),
    [
        (read_data, "[net]\nbatch=1", "should be a .data file, but it looks like a .cfg file"),
        (read_data, "classes=two", "file:1: classes=two"),
        (read_data, "classes=1\ntrain a.txt", "file:2: cannot read"),
        (read_names, "dog\ncafé".encode("cp1252"), r"file:2: the name 'caf\?' .* save it as UTF-8"),
        (read_names, "a.jpg\nb.jpg", "looks like a list of images"),
        (read_list, "\n", "an empty file"),
        (read_list, "a.jpg".encode("utf-16-le"), "UTF-16 without a byte-order mark"),
    ],
)
def test_a_bad_file_stops_with_the_cause(read, content, cause):
    with pytest.raises(DataError, match=cause):
        read(saved("file", content))


WORDS = st.lists(
    st.text(st.characters(categories=["L", "N", "So"]), min_size=1, max_size=6), min_size=1, max_size=3
)


@seeded
@given(lines=st.lists(WORDS.map(" ".join), min_size=1, max_size=4), form=st.sampled_from(list(RESAVINGS)))
def test_text_in_any_script_is_never_mangled(lines, form):
    path = saved("text", RESAVINGS[form]("\n".join(lines)))
    assert read_names(path) == lines
    assert [image.name for image in read_list(path)] == lines
    assert read_data(saved("a.data", RESAVINGS[form](f"train={lines[0]}"))).train.name == lines[0]
