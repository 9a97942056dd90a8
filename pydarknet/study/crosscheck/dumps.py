"""Every layer's output in an .npz file, for comparing with a port that cannot be called.

format_version  1
dialect         its name
input           (N, C, H, W)
layer_0 ...     each (N, C, H, W), as C's `l.output`
"""

import math
import re
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np

from pydarknet.errors import DataError
from pydarknet.formats.files import reason
from pydarknet.formats.writing import atomic_write
from pydarknet.study.crosscheck.case import Case
from pydarknet.study.crosscheck.feeding import Arrays
from pydarknet.study.crosscheck.forward import compare_fused, compare_layers
from pydarknet.study.crosscheck.report import Check

FORMAT_VERSION = 1
LAYER_KEY = re.compile(r"layer_(\d+)", re.ASCII)


class Dump(NamedTuple):
    """A port need only write the layers that it has."""

    path: Path
    dialect: str | None
    input: np.ndarray | None
    outputs: dict[int, np.ndarray]


def write_dump(path: Path, case: Case, images: np.ndarray, outputs: Arrays) -> None:
    shapes = case.shapes()
    arrays: dict[str, Any] = {f"layer_{i}": output.reshape(-1, *shapes[i]) for i, output in outputs.items()}
    with atomic_write(path) as file:
        dialect = case.architecture.dialect.name
        np.savez(file, format_version=FORMAT_VERSION, dialect=dialect, input=images, **arrays)


def read_dump(path: Path) -> Dump:
    try:
        with path.open("rb") as file:
            arrays = dict(np.lib.npyio.NpzFile(file))
    except OSError as cause:
        raise DataError(f"cannot read {path}: {reason(cause)}") from None
    except (BadZipFile, ValueError):
        raise DataError(f"{path} is not an .npz file of numeric arrays; write it with numpy.savez") from None
    if not np.array_equal(version := arrays.pop("format_version", FORMAT_VERSION), FORMAT_VERSION):
        raise DataError(f"{path} has format version {version}, and this program reads {FORMAT_VERSION}")
    dialect = str(arrays.pop("dialect")) if "dialect" in arrays else None
    for key, array in arrays.items():
        if not (key == "input" or LAYER_KEY.fullmatch(key)) or np.asarray(array).dtype.kind != "f":
            raise DataError(
                f"{path} has {key!r}; it may hold arrays of floats named input, layer_0, layer_1 ..."
            )
    images = arrays.pop("input", None)
    if not arrays:
        raise DataError(f"{path} holds no layer's output; name them layer_0, layer_1 ...")
    outputs = {int(key.removeprefix("layer_")): array.astype(np.float32) for key, array in arrays.items()}
    return Dump(path, dialect, images, outputs)


def dump_input(case: Case, dump: Dump) -> np.ndarray:
    """The file's input, as (N, C, H, W). The case takes its size."""
    assert dump.input is not None
    net, images = case.architecture.settings, dump.input
    if images.ndim in (3, 4) and images.shape[-3] == net.channels and images.size:
        case.change(width=images.shape[-1], height=images.shape[-2])
        return images.reshape(-1, *images.shape[-3:]).astype(np.float32)
    return _shaped(dump, "input", images, (1, net.channels, net.height, net.width)).astype(np.float32)


def compare_dump(case: Case, dump: Dump, images: np.ndarray) -> list[Check]:
    shapes = case.shapes()
    if (last := max(dump.outputs)) >= len(shapes):
        raise DataError(
            f"{dump.path} has layer_{last}, but the layers of {case.architecture.path} are 0 to "
            f"{len(shapes) - 1}; it was made with another cfg"
        )
    theirs = {
        index: _shaped(dump, f"layer_{index}", output, (len(images), *shapes[index]))
        for index, output in sorted(dump.outputs.items())
    }
    return compare_layers(case, images, theirs) + compare_fused(case, images, theirs)


def _shaped(dump: Dump, key: str, array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if shape != (1, *array.shape) and array.shape not in (shape, (math.prod(shape),)):
        raise DataError(
            f"{dump.path}: {key} has the shape {array.shape}; it should be (N, C, H, W) = {shape}, or flat"
        )
    return array.reshape(shape)
