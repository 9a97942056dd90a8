from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from resavings import RESAVINGS, seeded

from pydarknet.errors import CfgError
from pydarknet.formats.cfg import MAX_BYTES, MAX_LAYERS, read_cfg

CLEAN = "[net]\nbatch=64\nsteps=400,450\n\n[convolutional]\nfilters=32\nactivation=leaky\n"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("cfg") / "net.cfg"

    def read(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_cfg(path)

    return read


def assert_is_clean(sections):
    net, conv = sections
    assert (net.kind, net.integer("batch"), net.integers("steps")) == ("net", 64, (400, 450))
    assert (conv.kind, conv.integer("filters")) == ("convolutional", 32)
    assert conv.choice("activation", ["linear", "leaky"]) == "leaky"


@pytest.mark.parametrize("form", RESAVINGS)
def test_a_resaved_cfg_reads_as_the_clean_one(read, form):
    assert_is_clean(read(RESAVINGS[form](CLEAN)))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("leaky", "leaky # or mish"),
        ("leaky", "leaky;mish"),
        ("leaky", '"Leaky"'),
        ("=64", " =\t64#32"),
        ("=64", "=64.0"),
        ("=64", "=6.4e1"),
        ("=64", "=64,"),
        ("400,450", "400 ,  450 ,"),
        ("[net]", "; batch=1\n[ NET ]  # batch=2"),
        ("filters", "Filters"),
    ],
)
def test_a_retyped_cfg_reads_as_the_clean_one(read, old, new):
    assert_is_clean(read(CLEAN.replace(old, new)))


@pytest.mark.parametrize("encoding", ["gbk", "shift_jis", "cp1251", "euc_kr"])
def test_comments_may_be_in_any_encoding(read, encoding):
    assert_is_clean(read(("# Тест…\n" + CLEAN.replace("leaky", "leaky # Тест…")).encode(encoding)))


def test_places_name_the_line_of_the_key_or_else_of_the_header(read):
    conv = read(CLEAN.replace("\n", "\r\n"))[1]
    assert conv.where("activation").endswith("net.cfg:7 [convolutional]")
    assert conv.where("absent").endswith("net.cfg:5 [convolutional]")


def test_the_first_duplicate_wins_and_both_lines_are_named(read, caplog):
    assert read("[net]\nbatch=1\n\nbatch=64")[0].integer("batch") == 1
    assert "net.cfg:2 [net]: batch=1 is used, and batch=64 on line 4 is not" in caplog.text


def test_an_unread_key_is_reported_with_the_nearest_known_one(read, caplog):
    (net,) = read("[net]\nmomentun=.8\nangle=0")
    assert net.number("momentum", 0.9) == 0.9
    net.ignore("angle")
    net.warn_unread()
    (message,) = caplog.messages
    assert message.endswith("net.cfg:2 [net]: unknown key momentun is ignored (did you mean momentum?)")


def test_a_missing_key_points_at_its_misspelling(read):
    with pytest.raises(CfgError, match=r"width is missing \(line 2 has widht\)"):
        read("[net]\nwidht=416")[0].integer("width")


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("45 61", "ambiguous: Darknet would read '45 61' as 4561"),
        ("0,9", "decimals take a point"),
        ("1.5", "whole number"),
        ("", "lacks a number"),
        ("1,,2", "lacks a number"),
        ("nan", "not a number"),
        ("1_000", "not a number"),
        ("64px", "not a number"),
        ("0", "the least is 1"),
        ("1e10", "too large"),
        ("1e999", "too large"),
    ],
)
def test_a_bad_value_stops_with_its_line_and_cause(read, value, cause):
    with pytest.raises(CfgError, match=f"net.cfg:2 .*{cause}"):
        read(f"[net]\nbatch={value}")[0].integer("batch", low=1)


def test_a_key_that_we_cannot_act_on_is_refused_unless_harmless(read):
    (net,) = read("[net]\nxnor=0\ntree=9k.tree")
    net.refuse(xnor=0, absent=None)
    with pytest.raises(CfgError, match=r":2 .*set xnor=1"):
        net.refuse(xnor=1)
    with pytest.raises(CfgError, match=r":3 .*remove the line"):
        net.refuse(tree=None)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("[net]\nbatch 64", ":2: cannot read 'batch 64'"),
        ("[net]\n[yolo", ":2: cannot read"),
        ("batch=1\n[net]", r":1: a cfg must begin with \[net\]"),
        ("", "an empty file"),
        ("classes=2\ntrain=a.txt", "looks like a .data file"),
        ("<!DOCTYPE html>\n<html>", "looks like a web page"),
        (b"\0\0\0\0\2\0\0\0" + bytes(12), "looks like a .weights file"),
        ("[net]\n" + "[avgpool]\n" * (MAX_LAYERS + 1), "limit of 5000 layers"),
        ("[net]\n" + "#" * MAX_BYTES, "limit of 1 MiB"),
    ],
    ids=range(9),
)
def test_a_file_that_is_no_cfg_stops_with_the_cause(read, content, cause):
    with pytest.raises(CfgError, match=cause):
        read(content)


NAMES = st.from_regex(r"[a-z][a-z0-9_]{0,8}", fullmatch=True)
VALUES = st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=1, max_size=4)


@seeded
@given(
    layers=st.lists(st.tuples(NAMES, st.dictionaries(NAMES, VALUES, max_size=3)), max_size=3),
    form=st.sampled_from(list(RESAVINGS)),
)
def test_what_is_written_is_read_back(read, layers, form):
    lines = ["[net]"]
    for kind, options in layers:
        lines += [
            f"[{kind}]",
            *(f"{key} = {', '.join(map(repr, values))}" for key, values in options.items()),
        ]
    sections = read(RESAVINGS[form]("\n".join(lines)))[1:]
    assert [(s.kind, {key: list(s.numbers(key)) for key in s.options}) for s in sections] == layers


@seeded
@given(tail=st.binary(max_size=40) | st.text("[]=#;,.-e 1a\n", max_size=40).map(str.encode))
def test_any_ending_gives_finite_numbers_or_our_error(read, tail):
    with suppress(CfgError):
        assert all(abs(value) < 1e39 for value in read(b"[net]\na=" + tail)[0].numbers("a"))
