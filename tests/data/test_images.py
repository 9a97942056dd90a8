import struct

import cv2
import numpy as np
import pytest
from PIL import Image

from pydarknet.data.images import fit_image, letterbox_size, read_image, write_image
from pydarknet.errors import DataError

ORANGE = (200, 100, 50)


def noise(w, h, channels=3):
    return np.random.default_rng(0).integers(256, size=(h, w, channels), dtype=np.uint8)


def fitted(image, w, h, letterbox):
    out = np.full((image.shape[2], h, w), np.nan, np.float32)
    fit_image(image, out, letterbox)
    return out


@pytest.mark.parametrize("letterbox", [True, False])
@pytest.mark.parametrize(
    ("source", "net"),
    [
        ((768, 576, 3), (416, 416)),
        ((333, 500, 3), (320, 192)),
        ((17, 9, 3), (64, 96)),
        ((64, 64, 3), (64, 64)),
        ((101, 77, 1), (32, 48)),
        ((1, 1, 3), (8, 8)),
    ],
)
def test_fitting_equals_c(c_image_function, source, net, letterbox):
    image = noise(*source)
    planar = np.ascontiguousarray(image.transpose(2, 0, 1) / 255, np.float32)
    expected = c_image_function(
        "letterbox_image" if letterbox else "resize_image", planar, *net, returns=True
    )
    np.testing.assert_allclose(fitted(image, *net, letterbox), expected, rtol=0, atol=1e-6)
    np.testing.assert_allclose(
        fitted(planar.transpose(1, 2, 0), *net, letterbox), expected, rtol=0, atol=1e-6
    )


def test_every_height_is_resized_as_in_c_dark_last_row_included(c_image_function):
    for height in range(400, 500):
        image = np.random.default_rng(height).random((1, height, 2), np.float32)
        ours = np.empty((1, 416, 2), np.float32)
        fit_image(image.transpose(1, 2, 0).copy(), ours, letterbox=False)
        np.testing.assert_allclose(
            ours, c_image_function("resize_image", image, 2, 416, returns=True), atol=1e-6
        )


def test_a_letterbox_is_corner_aligned_and_centred_on_grey():
    image = np.array([[0, 255], [255, 255]], np.uint8)[:, :, None]
    expected = [[0.5, 0, 0.5, 1, 0.5, 0.5], [0.5, 0.5, 0.75, 1, 0.5, 0.5], [0.5, 1, 1, 1, 0.5, 0.5]]
    np.testing.assert_allclose(fitted(image, 6, 3, letterbox=True)[0], expected, atol=1e-6)


def test_a_sliver_keeps_one_row():
    assert letterbox_size(5000, 2, 416, 416) == (416, 1)
    assert np.isfinite(fitted(noise(5000, 2), 416, 416, letterbox=True)).all()


def test_other_channel_counts_are_refused_before_the_kernel():
    with pytest.raises(ValueError, match="cannot be placed"):
        fit_image(noise(8, 8, 1), np.empty((3, 8, 8), np.float32), letterbox=True)


@pytest.mark.parametrize(
    ("mode", "kind", "colour"),
    [
        ("RGB", "PNG", ORANGE),
        ("RGB", "BMP", ORANGE),
        ("RGB", "TIFF", ORANGE),
        ("RGB", "PPM", ORANGE),
        ("RGBA", "PNG", ORANGE),
        ("CMYK", "JPEG", ORANGE),
        ("L", "PNG", (124, 124, 124)),
        ("LA", "PNG", (124, 124, 124)),
    ],
)
def test_any_colour_mode_under_any_name_gives_rgb(tmp_path, mode, kind, colour):
    path = tmp_path / "写真 1.v2.JPG"
    Image.new("RGB", (8, 6), ORANGE).convert(mode).save(path, kind, quality=100)
    image = read_image(path)
    assert (image.shape, image.dtype) == ((6, 8, 3), np.uint8)
    assert np.abs(image.astype(int) - colour).max() <= (2 if kind == "JPEG" else 0)
    assert read_image(path, channels=1).shape == (6, 8, 1)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_sixteen_bits_are_scaled_to_eight(tmp_path, suffix):
    image = noise(8, 6)
    cv2.imwrite(str(tmp_path / f"a{suffix}"), image[:, :, ::-1].astype(np.uint16) * 257)
    np.testing.assert_array_equal(read_image(tmp_path / f"a{suffix}"), image)


def test_exif_rotation_is_applied(tmp_path):
    stored = np.zeros((16, 32, 3), np.uint8)
    stored[:, :16] = 255
    exif = Image.Exif()
    exif[0x0112] = 6  # turn clockwise to view, so the left half is on top
    Image.fromarray(stored).save(tmp_path / "a.jpg", exif=exif)
    assert np.abs(read_image(tmp_path / "a.jpg").astype(int) - np.rot90(stored, -1)).max() <= 2


JPEG = cv2.imencode(".jpg", noise(64, 64))[1].tobytes()
HUGE_PNG = b"\x89PNG\r\n\x1a\n" + struct.pack(">I4sII5BI", 13, b"IHDR", 20_000, 20_000, 8, 2, 0, 0, 0, 0)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "an empty file"),
        (b"<html>404</html>", "a web page"),
        (JPEG[:200], "damaged or cut short"),
        (HUGE_PNG, "20000x20000 is over the limit"),
    ],
    ids=range(4),
)
def test_an_unreadable_image_is_named_with_the_cause(tmp_path, content, cause):
    (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(DataError, match=rf"a\.jpg: .*{cause}"):
        read_image(tmp_path / "a.jpg")


def test_what_is_written_is_read_back(tmp_path):
    write_image(tmp_path / "図.png", noise(5, 4))
    np.testing.assert_array_equal(np.asarray(Image.open(tmp_path / "図.png")), noise(5, 4))
    with pytest.raises(DataError, match=r"use \.jpg or \.png"):
        write_image(tmp_path / "a.doc", noise(5, 4))
