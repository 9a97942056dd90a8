"""From an annotated Python function to a kernel that threads can call without Python.

A kernel does one task of a launch. Its first parameter is a `Task`, or just the task's number.
The others are the same for all tasks, and travel as a row of 64-bit words. They may be `int`,
`float`, `Floats`, `Ints`, or named tuples of those. So a kernel has one signature, and is compiled
once for all networks and sizes.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from types import FunctionType
from typing import Annotated, Any, NamedTuple, get_type_hints

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from pydarknet.backends.cpu import vector
from pydarknet.compile_errors import explaining
from pydarknet.jit import Floats, Ints, compile_for_c, scalar

FLOATS = types.CPointer(types.float32)
ENTRY = types.void(types.CPointer(types.int64), types.int64, types.int64, FLOATS)


class Task(NamedTuple):
    number: int
    previous: int  # this thread's previous task in this launch, or -1. Scratch is as that task left it
    scratch: Floats


class Map(NamedTuple):
    """An (N, H, W, C) array whose channels are adjacent. The last three are strides, in floats."""

    data: Floats
    n: int
    h: int
    w: int
    c: int
    image: int
    row: int
    pixel: int

    @classmethod
    def of(cls, array: np.ndarray | None) -> "Map":
        if array is None:
            return cls(None, 0, 0, 0, 0, 0, 0, 0)
        assert array.shape[3] == 1 or array.strides[3] == 4
        return cls(array, *array.shape, *(stride // 4 for stride in array.strides[:3]))


AsMap = Annotated[Any, Map]  # a field that is an array in Python, and a Map in the kernel


@scalar
def pixel_at(x: Map, n: int, y: int, column: int) -> Floats:
    return x.data + (n * x.image + y * x.row + column * x.pixel)


def as_row(array: Any) -> Any:
    """(1, 1, N·H·W, C): a view of a tensor, or of some of its channels, as one row of pixels."""
    if array is None:
        return None
    row = array.reshape(1, 1, -1, array.shape[-1])
    assert np.may_share_memory(row, array)
    return row


def offsets(values: Any) -> np.ndarray:
    """A table for an `Ints` parameter."""
    return np.ascontiguousarray(values, np.int32).reshape(-1)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


class Launch(NamedTuple):
    kernel: "Kernel"
    tasks: int
    arguments: tuple[Any, ...]
    scratch: int = 0  # floats for each thread


class Kernel:
    def __init__(self, function: Callable[..., None]) -> None:
        self.function = function
        hints = _hints(function)
        self._first, *self._kinds = (kind for name, kind in hints.items() if name != "return")
        self._native: Any = None

    def __call__(self, tasks: int, *arguments: Any, scratch: int = 0) -> Launch:
        return Launch(self, tasks, arguments, scratch)

    def words(self, arguments: Sequence[Any]) -> list[int]:
        return [word for pair in zip(self._kinds, arguments, strict=True) for word in _flatten(*pair)]

    @property
    def native(self) -> Any:
        """The compiled entry point, of type ENTRY."""
        if self._native is None:
            template = _enter_with_task if self._first is Task else _enter_with_number
            names = {"body": scalar(self.function), "unpack": _unpacker(self._kinds), "Task": Task}
            entry = FunctionType(template.__code__, {**names, "__name__": __name__}, self.function.__name__)
            with explaining(self.function):
                self._native = compile_for_c(entry, ENTRY, self._kinds, vector.__source__)
        return self._native


kernel = cache(Kernel)

body: Any = None  # each kernel gets a copy of a template below, with its own `body` and `unpack`
unpack: Any = None


def _enter_with_task(words: Any, number: int, previous: int, scratch: Floats) -> None:
    body(Task(number, previous, scratch), *unpack(words))


def _enter_with_number(words: Any, number: int, previous: int, scratch: Floats) -> None:
    body(number, *unpack(words))


@cache
def _hints(annotated: Any) -> dict[str, Any]:
    hints = get_type_hints(annotated, include_extras=True)
    return {name: {AsMap: Map, bool: int}.get(kind, kind) for name, kind in hints.items()}


def _flatten(kind: Any, value: Any) -> Iterator[int]:
    if kind is int:
        yield int(value)
    elif kind is float:
        yield struct.unpack("q", struct.pack("d", value))[0]
    elif kind in (Floats, Ints):
        assert value is None or value.dtype == (np.float32 if kind == Floats else np.int32)
        yield 0 if value is None else value.ctypes.data
    else:
        fields = Map.of(value) if kind is Map else value
        for pair in zip(_hints(kind).values(), fields, strict=True):
            yield from _flatten(*pair)


def _numba_type(kind: Any) -> Any:
    plain = {int: types.int64, float: types.float64, Floats: FLOATS, Ints: types.CPointer(types.int32)}
    if kind in plain:
        return plain[kind]
    return types.BaseTuple.from_types([_numba_type(field) for field in _hints(kind).values()], kind)


def _unpacker(kinds: Sequence[Any]) -> Any:
    """Every field is 8 bytes wide, so the words already are the tuple of arguments."""
    arguments = types.Tuple([_numba_type(kind) for kind in kinds])

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(builder.bitcast(values[0], ir.PointerType(context.get_value_type(arguments))))

    return intrinsic(lambda typing, words: (arguments(words), emit))
