import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from resavings import seeded

from pydarknet.errors import WeightsError
from pydarknet.formats.weights import Header, read_header, read_weights, write_weights
from pydarknet.network.architecture import open_architecture
from pydarknet.network.parameters import Parameters


@pytest.mark.parametrize(
    ("layout", "version", "seen"), [("<3iI", (0, 1, 0), 32_013_312), ("<3iQ", (0, 2, 5), 2**40 + 1)]
)
def test_both_headers_are_read(tmp_path, layout, version, seen):
    path = tmp_path / "net.weights"
    path.write_bytes(struct.pack(layout, *version, seen) + struct.pack("<2f", 1.5, -2))
    header, values = read_weights(path)
    assert (header, values.dtype, values.tolist()) == (Header(version, seen), np.float32, [1.5, -2])
    assert read_header(path) == (header, 2)


def test_arrays_are_written_as_float32_in_c_order(tmp_path):
    write_weights(
        tmp_path / "w", Header((0, 2, 0), 7), [np.array([[1.0, 2], [3, 4]]).T, np.empty(0), np.ones(1)]
    )
    assert (tmp_path / "w").read_bytes() == struct.pack("<3iQ5f", 0, 2, 0, 7, 1, 3, 2, 4, 1)


@seeded
@given(version=st.tuples(*[st.integers(0, 5)] * 3).filter(any), rest=st.binary(min_size=8, max_size=80))
def test_any_weights_survive_load_and_save_byte_for_byte(tmp_path_factory, version, rest):
    path = tmp_path_factory.getbasetemp() / "round.weights"
    content = struct.pack("<3i", *version) + rest[: len(rest) // 4 * 4]
    path.write_bytes(content)
    header, values = read_weights(path)
    write_weights(path, header, np.array_split(values, 3))
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "an empty file"),
        (b"\n<!DOCTYPE html><html>Google Drive - Virus scan warning", "a web page"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 248007048\n", "Git LFS pointer"),
        (b"[net]\nbatch=64\n", "a .cfg file"),
        ("[net]\nbatch=64\n".encode("utf-16"), "a .cfg file"),
        (b"PK\x03\x04" + bytes(40), "PyTorch checkpoint"),
        (b"\xff\xd8\xff\xe0" + bytes(40), "an image"),
        (struct.pack("<3iQ", 0, 2, 0, 0) + bytes(6), "cut short: its 26 bytes"),
        (struct.pack("<3iI", 0, 2, 0, 0), "cut short: its 16 bytes"),
    ],
    ids=range(9),
)
@pytest.mark.parametrize("read", [read_weights, read_header])
def test_what_is_not_weights_is_named(tmp_path, read, content, cause):
    (tmp_path / "w").write_bytes(content)
    with pytest.raises(WeightsError, match=cause):
        read(tmp_path / "w")


def test_a_missing_file_is_a_weights_error(tmp_path):
    with pytest.raises(WeightsError, match="No such file"):
        read_weights(tmp_path / "absent.weights")


@pytest.mark.parametrize("layout", ["<3iI", "<3iQ"])
def test_version_zero_may_have_either_header(tmp_path, layout):
    (tmp_path / "w").write_bytes(struct.pack(layout, 0, 0, 0, 640) + struct.pack("<2f", 1.5, -2))
    header, values = read_weights(tmp_path / "w")
    assert (header.seen, values.tolist()) == (640, [1.5, -2])


def test_weights_for_another_cfg_are_refused_unread(tmp_path, monkeypatch):
    (tmp_path / "w").write_bytes(struct.pack("<3iQ", 0, 2, 0, 0) + bytes(400))
    monkeypatch.delattr(np, "fromfile")
    with pytest.raises(WeightsError, match="has 420 bytes"):
        Parameters(open_architecture("yolov3-tiny.cfg")).load(tmp_path / "w", complete=True)


def test_the_oldest_header_is_read_and_digits_are_not_taken_for_it(tmp_path):
    (tmp_path / "w").write_bytes(struct.pack("<3fIf", 0.01, 0.9, 0.0005, 640, 1.5))
    header, values = read_weights(tmp_path / "w")
    assert (header.seen, values.tolist()) == (640, [1.5])
    (tmp_path / "w").write_text("0 0.5 0.25 0.125 0.5")
    (tmp_path / "digits").write_text("1234" * 5)
    for name in ("w", "digits"):
        with pytest.raises(WeightsError, match="looks like text"):
            read_weights(tmp_path / name)
