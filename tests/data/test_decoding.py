"""Image files as cameras and other tools leave them."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from pydarknet.data.dataset import scan
from pydarknet.data.images import image_size, read_image
from pydarknet.errors import DataError
from pydarknet.formats.files import images_in

NOISE = np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8)
HEIC = b"\0\0\0\x18ftypheic" + bytes(100)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_may_lack_its_end_marker_but_no_pixels(progressive, capfd):
    Image.fromarray(NOISE).save("a.jpg", progressive=progressive)
    whole, content = read_image("a.jpg"), Path("a.jpg").read_bytes()
    for cut in (1, 2):
        Path("a.jpg").write_bytes(content[:-cut])
        np.testing.assert_array_equal(read_image("a.jpg"), whole)
    assert not capfd.readouterr().err
    Path("a.jpg").write_bytes(content[:-300])
    with pytest.raises(DataError, match="cut short"):
        read_image("a.jpg")


@pytest.mark.parametrize("rle", [False, True])
def test_tga_is_read(rle):
    Image.fromarray(NOISE).save("a.tga", rle=rle)
    np.testing.assert_array_equal(read_image("a.tga"), NOISE)
    assert read_image("a.tga", channels=1).shape == (48, 64, 1)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "avif"])
def test_pixels_size_and_scan_agree_on_exif_rotation(suffix):
    exif, path, upright = Image.Exif(), Path(f"a.{suffix}"), Path(f"b.{suffix}")
    exif[0x0112] = 6
    Image.fromarray(NOISE).save(path, exif=exif)
    Image.fromarray(NOISE).save(upright)
    Path("a.txt").touch()
    assert (read_image(path).shape, image_size(path), image_size(upright)) == (
        (64, 48, 3),
        (48, 64),
        (64, 48),
    )
    assert f"EXIF data: 1 ({path})" in scan("list", 1, paths=[path, upright]).summary()


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
def test_twelve_bits_in_sixteen_are_named_as_the_cause(suffix):
    cv2.imwrite(f"a.{suffix}", NOISE[:, :, 0].astype(np.uint16) * 16)
    with pytest.raises(DataError, match="reach only 4,080 of 65,535"):
        read_image(f"a.{suffix}")
    cv2.imwrite(f"dark.{suffix}", NOISE[:, :, 0] // 32)
    assert read_image(f"dark.{suffix}").max() == 7


def test_pictures_that_a_folder_does_not_give_are_named(caplog):
    for name in ("a.jpg", "b.HEIC", "c.gif", "notes.md"):
        Path(name).write_bytes(HEIC)
    assert images_in(Path()) == [Path("a.jpg")]
    assert caplog.messages[0].endswith("(2); convert them to JPEG or PNG:\n  b.HEIC\n  c.gif")
    with pytest.raises(DataError, match="HEIC format"):
        read_image("a.jpg")
