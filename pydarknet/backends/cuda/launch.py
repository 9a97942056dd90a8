"""Put kernel sources together, turn Python's arguments into theirs, and choose their grids."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any

import numpy as np

from pydarknet import activations
from pydarknet.backends.cuda.translate import Unit
from pydarknet.backends.cuda.translate.values import BOOL, DOUBLE, FLOAT, INT, Type, leaves, type_of
from pydarknet.backends.geometry import Window
from pydarknet.backends.noise import is_dropped
from pydarknet.backends.reference import Array
from pydarknet.dialect import BatchNorm
from pydarknet.errors import DeviceError

if TYPE_CHECKING:
    from pydarknet.backends.cuda.device import Device, Size

THREADS = 256  # in a block of the kernels in .cu files
EACH_THREADS = 512  # in a block of `each`, which may have a whole image to itself
AT_ONCE = 4  # pixels that a thread of a sweep loads before it uses any
PIXELS_IN_A_MAP = AT_ONCE  # for each thread of a sweep. More would leave small maps with few threads
PIXELS_IN_A_SUM = 32  # few enough to add in float32, enough to pay for the atomic add
NUMBERS: dict[Type, type] = {BOOL: np.bool_, INT: np.int64, FLOAT: np.float32}


def _read(name: str) -> str:
    text = files("pydarknet.backends.cuda").joinpath("kernels", name).read_text("utf-8")
    return f'#line 1 "{name}"\n{text}'


@cache
def kernels_source(lanes: int, narrow: str, activation: int | None) -> str:
    """The kernels of activations.cu for one activation or, without one, those of all other files."""
    unit, macros = Unit(), {"THREADS": THREADS, "AT_ONCE": AT_ONCE, "LANES": lanes, "NARROW": narrow}
    if activation is None:
        unit.add_function("IS_DROPPED", is_dropped, INT, INT, INT, DOUBLE)
        names = ["elements.cu", "batch_norm.cu", "pooling.cu", "updates.cu"]
    else:
        unit.add_function("ACTIVATE", activations.activate, INT, FLOAT)
        unit.add_function("ACTIVATE_BACKWARD", activations.activate_backward, INT, FLOAT, FLOAT)
        names, macros["ACTIVATION"] = ["activations.cu"], int(activation)
    head = "".join(f"#define {name} {value}\n" for name, value in macros.items())
    return "".join([head, _read("scalar.cuh"), unit.source, *map(_read, ["views.cuh", "sweep.cuh", *names])])


@cache
def each_source(function: Callable[..., None], types: tuple[Type, ...]) -> str:
    """The kernel `each`, for a `@scalar` function and the types of its arguments after the index."""
    unit = Unit()
    unit.add_kernel("each", function, types)
    return f"#define THREADS {EACH_THREADS}\n{_read('scalar.cuh')}{unit.source}"


class Launcher:
    """Among a kernel's arguments an array or None is a `View`, an int an `int` and a float a `float`."""

    def __init__(self, device: "Device") -> None:
        self.device = device
        self.latest: deque[str] = deque(maxlen=16)  # the names of kernels, for the self-check's messages

    def pointer(self, array: Array) -> np.uint64:
        """For a parameter that is a plain pointer."""
        if array is not None and not array.flags.c_contiguous:
            raise ValueError("this array must be contiguous")
        return np.uint64(0 if array is None else self.device.address(array))

    def each(self, function: Callable[..., None], count: int, arguments: tuple[Any, ...]) -> None:
        """A block for each index."""
        values = [NUMBERS.get(type_of(leaf), self.pointer)(leaf) for leaf in leaves(arguments)]
        source = each_source(function, tuple(map(type_of, arguments)))
        if count:
            self._launch(source, "each", (count, 1, 1), (EACH_THREADS, 1, 1), values)

    def map(self, name: str, shape: Sequence[int], *arguments: Any) -> None:
        """A thread for each pack of the shape."""
        lanes, values = self._convert(shape, arguments)
        blocks = math.ceil(math.prod(shape) / (lanes * THREADS))
        if blocks * THREADS >= 2**32:
            raise DeviceError(f"a tensor of shape {shape} is too large for a GPU; use a smaller size")
        if blocks:
            source = kernels_source(lanes, _narrow([x for x in arguments if _axes(x)]), None)
            self._launch(source, name, (blocks, 1, 1), (THREADS, 1, 1), values)

    def sweep(self, name: str, activation: int | None, shape: Sequence[int], *arguments: Any) -> None:
        """The grid of sweep.cuh. The rows of each map must follow one another, as those of layers do."""
        n, h, w, c = shape
        rows = [_as_one_row(x) if _axes(x) == 4 else x for x in arguments]
        lanes, values = self._convert((n, 1, h * w, c), rows)
        across = min(1 << (c // lanes - 1).bit_length(), 32)
        down = THREADS // across
        runs = math.ceil(h * w / (down * (PIXELS_IN_A_SUM if name.startswith("sum_") else PIXELS_IN_A_MAP)))
        grid = n, math.ceil(c / (lanes * across)), min(runs, 65535)  # only x may be longer
        source = kernels_source(lanes, _narrow([x for x in rows if _axes(x) == 4]), activation)
        self._launch(source, name, grid, (across, down, 1), values)

    def _launch(self, source: str, name: str, grid: "Size", block: "Size", values: list[Any]) -> None:
        self.latest.append(name)
        self.device.launch(source, name, grid, block, values)

    def _convert(self, shape: Sequence[int], arguments: Sequence[Any]) -> tuple[int, list[Any]]:
        """The lanes that suit every view, and the values to pass."""
        values: list[Any] = [_struct([*[1] * (4 - len(shape)), *shape], np.uint32)]
        aligned = shape[-1] % 4 == 0
        for argument in arguments:
            match argument:
                case np.generic(dtype=np.uint64 | np.float64):  # a pointer or a double
                    values.append(argument)
                case int():
                    values.append(np.int32(argument))
                case float():
                    values.append(np.float32(argument))
                case BatchNorm(inside=inside, outside=outside, unbiased=unbiased, backward_inside=backward):
                    values.append(_struct([inside, outside, unbiased, backward], np.float32))
                case Window(
                    size=size, stride_y=down, stride_x=across, pad_before=pad_before, dilation=dilation
                ):
                    values.append(_struct([size, down, across, pad_before, dilation], np.int32))
                case None:
                    values.append(_struct([0] * 6, np.int64))
                case _:
                    address, strides = self.device.address(argument), _strides(argument)
                    aligned &= address % 16 == 0 and strides[3] == 1 and not any(s % 4 for s in strides[:3])
                    values.append(_struct([address, *strides, argument.itemsize == 2], np.int64))
        return 4 if aligned else 1, values


def _axes(argument: Any) -> int:
    return getattr(argument, "ndim", 0)


def _narrow(views: Sequence[Array]) -> str:
    """NARROW for a kernel that loads or stores these. With a constant, a thread's loads can overlap."""
    narrow = [view.itemsize == 2 for view in views]
    return "true" if all(narrow) else "is_bfloat16" if any(narrow) else "false"


def _as_one_row(x: Array) -> Array:
    n, h, w, c = x.shape
    if h > 1 and w > 1 and x.strides[1] != w * x.strides[2]:
        raise ValueError(f"a sweep cannot take a map of shape {x.shape} with the strides {x.strides}")
    return x.reshape(n, 1, h * w, c)


def _strides(array: Array) -> list[int]:
    if array.dtype.name not in ("float32", "bfloat16") or array.ndim > 4:
        raise TypeError(f"a view is float32 or bfloat16, with up to 4 axes, not {array.dtype} {array.shape}")
    strides = [
        step // array.itemsize * (size > 1) for size, step in zip(array.shape, array.strides, strict=True)
    ]
    return [0] * (4 - array.ndim) + strides


def _struct(members: Sequence[float], dtype: type) -> np.ndarray:
    """CuPy passes a NumPy array of one item by value, whatever the item's size."""
    array: np.ndarray = np.array(members, dtype)
    return array.view(f"V{array.nbytes}")
