"""Image files: what their headers tell, and their pixels. OpenCV decodes, and Pillow where it cannot."""

import io
import os
from typing import BinaryIO, NamedTuple

import cv2
import imagesize
import numpy as np

from pydarknet.formats.files import HEIC_START, MIB

MAX_PIXELS = 1 << 28
MAX_BYTES = 2000 * MIB

DECODE_AS = {1: cv2.IMREAD_GRAYSCALE, 3: cv2.IMREAD_COLOR}  # both give 8 bits and apply EXIF rotation
JPEG_START, JPEG_END = b"\xff\xd8", b"\xff\xd9"
ORIENTATION = 0x0112  # the EXIF tag; 1 means upright
PILLOW_ERRORS = (OSError, ValueError, SyntaxError, EOFError)


class ImageHeader(NamedTuple):
    width: int  # as stored. 0 if there is no header that tells
    height: int
    rotated: bool  # or mirrored, by EXIF
    is_jpeg: bool


def read_header(file: BinaryIO) -> ImageHeader:
    """Raises ValueError for a picture that is past a limit, before anything is allocated."""
    _check_size(file)
    return _header(file.read(12), os.fsencode(file.name))  # quicker than an open file, and never a URL


def read_whole(file: BinaryIO) -> bytes:
    """With the checks of `read_header`, and few system calls."""
    _check_size(file)
    data = file.read()
    _header(data[:12], io.BytesIO(data))
    return data


def _check_size(file: BinaryIO) -> None:
    if os.fstat(file.fileno()).st_size > MAX_BYTES:
        raise ValueError(f"it is over the limit of {MAX_BYTES // MIB} MiB")


def _header(start: bytes, source: bytes | BinaryIO) -> ImageHeader:
    if HEIC_START.match(start):
        raise ValueError("it is in the HEIC format; convert it to JPEG or PNG")
    try:
        info = imagesize.get_info(source, dpi=False, colors=False, channels=False, exif_rotation=False)
    except Exception:  # of any kind, on a damaged header
        info = imagesize.ImageInfo()
    width, height = int(max(info.width, 0)), int(max(info.height, 0))
    if width * height > MAX_PIXELS:
        raise ValueError(
            f"{width}x{height} is over the limit of {MAX_PIXELS:,} pixels; scale it down or cut it into tiles"
        )
    return ImageHeader(width, height, info.rotation > 1, start.startswith(JPEG_START))


def is_rotated_png_or_webp(file: BinaryIO) -> bool:
    """`imagesize` does not read the EXIF data of these two."""
    from PIL import Image, PngImagePlugin, WebPImagePlugin

    file.seek(0)
    reader = {b"\x89PNG": PngImagePlugin.PngImageFile, b"RIFF": WebPImagePlugin.WebPImageFile}.get(
        file.read(4)
    )
    if reader is None:
        return False
    file.seek(0)
    try:
        exif = Image.Exif()
        exif.load(reader(file).info.get("exif", b""))
        return exif.get(ORIENTATION, 1) in range(2, 9)
    except Exception:  # as above
        return False


def decode_image(data: bytes, channels: int) -> np.ndarray | None:
    """(H, W) grey or (H, W, 3) BGR, turned upright. None if the data is no whole image."""
    flags = DECODE_AS[channels]
    is_avif = data[4:12] == b"ftypavif"  # OpenCV would not turn it
    image = None if is_avif else _with_opencv(data, flags)
    if data.startswith(JPEG_START):
        return _without_end_marker(data, flags) if image is None else image
    if image is None:
        return _with_pillow(data, channels)
    if image.max() < 16:
        _refuse_unscaled(data)
    return image


def _with_opencv(data: bytes, flags: int) -> np.ndarray | None:
    try:
        return cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error:
        return None


def _with_pillow(data: bytes, channels: int) -> np.ndarray | None:
    from PIL import Image, ImageOps

    try:
        picture = ImageOps.exif_transpose(Image.open(io.BytesIO(data), formats=["AVIF", "GIF", "TGA"]))
        rgb = np.asarray(picture.convert("RGB"))
    except (*PILLOW_ERRORS, Image.DecompressionBombError):
        return None
    return cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY if channels == 1 else cv2.COLOR_RGB2BGR)


def _without_end_marker(jpeg: bytes, flags: int) -> np.ndarray | None:
    """With the marker added, any cut JPEG decodes. It is whole if bytes before the marker change nothing."""
    from PIL.JpegImagePlugin import JpegImageFile

    jpeg = jpeg.removesuffix(JPEG_END[:1])
    try:
        plain, padded = (
            JpegImageFile(io.BytesIO(jpeg + pad + JPEG_END)).tobytes() for pad in (b"", b"Z" * 64)
        )
    except PILLOW_ERRORS:
        return None
    return _with_opencv(jpeg + JPEG_END, flags) if plain == padded else None


def _refuse_unscaled(data: bytes) -> None:
    """Many cameras store 10 or 12 bits in a 16-bit file. The file does not say how many."""
    deep = _with_opencv(data, cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    if deep is not None and deep.dtype == np.uint16 and deep.any():
        raise ValueError(
            f"it has 16 bits, but its values reach only {deep.max():,} of 65,535, so it would be black. "
            "Scale them to the full range (by 16 for a 12-bit camera), or save it with 8 bits"
        )
