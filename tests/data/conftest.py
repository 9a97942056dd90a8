import ctypes
from pathlib import Path

import numpy as np
import pytest

from pydarknet.data.images import write_image


class Image(ctypes.Structure):
    _fields_ = (
        ("w", ctypes.c_int),
        ("h", ctypes.c_int),
        ("c", ctypes.c_int),
        ("data", ctypes.POINTER(ctypes.c_float)),
    )


@pytest.fixture(scope="session")
def c_image_function(libdarknet):
    """Calls one of C's image functions on (C, H, W) float32 arrays, ints and floats."""
    libm, mode = ctypes.CDLL("libm.so.6"), ctypes.create_string_buffer(256)
    libm.fegetenv(mode)
    library = ctypes.CDLL(str(libdarknet))
    libm.fesetenv(mode)  # loading a library that was built with -Ofast turns denormals off

    def to_c(value):
        if isinstance(value, np.ndarray):
            return Image(*value.shape[::-1], value.ctypes.data_as(ctypes.POINTER(ctypes.c_float)))
        return ctypes.c_float(value) if isinstance(value, float) else value

    def call(name, *arguments, returns=False):
        function = library[name]
        function.restype = Image if returns else None
        image = function(*map(to_c, arguments))
        return np.ctypeslib.as_array(image.data, (image.c, image.h, image.w)) if returns else None

    return call


@pytest.fixture
def make_set(tmp_path, monkeypatch):
    """Writes, in a fresh working folder, noise images and any other files, and returns the images' list."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)

    def make(images, files, name="train.txt"):
        for path in map(Path, [*images, *files]):
            path.parent.mkdir(parents=True, exist_ok=True)
        for path in images:
            write_image(path, rng.integers(256, size=(24, 32, 3), dtype=np.uint8))
        for path, text in files.items():
            Path(path).write_text(text)
        Path(name).write_text("".join(f"{path}\n" for path in images))
        return Path(name)

    return make
