"""The types of translated code, and C++ expressions that know theirs."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

BOOL, INT, FLOAT, DOUBLE = NUMBERS = ("bool", "long long", "float", "double")  # each can hold those before it
FLOATS, INTS, BYTES, VOID = "float*", "int*", "unsigned char*", "void"
ITEMS = {FLOATS: FLOAT, INTS: INT, BYTES: INT}
ARRAYS = {np.dtype(np.float32): FLOATS, np.dtype(np.int32): INTS, np.dtype(np.uint8): BYTES}


class Record(NamedTuple):
    """A tuple or a NamedTuple. It becomes a struct with the members f0, f1..."""

    kind: Any
    fields: tuple["Type", ...]


Type = str | Record


class Value(NamedTuple):
    code: str
    type: Type


def common_type(a: Type, b: Type) -> Type | None:
    """The type of a variable that holds now an `a` and now a `b`."""
    if a in NUMBERS and b in NUMBERS:
        return NUMBERS[max(NUMBERS.index(a), NUMBERS.index(b))]
    if (
        isinstance(a, Record)
        and isinstance(b, Record)
        and a.kind is b.kind
        and len(a.fields) == len(b.fields)
    ):
        fields = tuple(filter(None, map(common_type, a.fields, b.fields)))
        return Record(a.kind, fields) if len(fields) == len(a.fields) else None
    return a if a == b else None


def type_of(value: Any) -> Type:
    """Of a constant or an argument. None is a null array."""
    if isinstance(value, tuple):
        return Record(type(value), tuple(map(type_of, value)))
    if isinstance(value, bool | np.bool_):
        return BOOL
    if isinstance(value, int | np.integer):
        return INT
    if isinstance(value, float | np.floating):
        return FLOAT
    if value is None:
        return FLOATS
    if getattr(value, "ndim", 0) == 1 and value.dtype in ARRAYS:
        return ARRAYS[value.dtype]
    raise TypeError(f"a GPU takes numbers, tuples and flat float32, int32 or uint8 arrays, not {value!r:.60}")


def leaves(value: Any) -> Iterator[Any]:
    """The numbers and arrays in nested tuples."""
    if isinstance(value, tuple):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def literal(number: Any) -> Value:
    kind = type_of(number)
    if kind == BOOL:
        return Value("true" if number else "false", BOOL)
    if kind == INT:
        return Value(f"({int(number)}LL)", INT)
    if math.isfinite(number):
        return Value(f"({float(number)!r}f)", FLOAT)
    return Value(f"__int_as_float({np.float32(number).view(np.int32)})", FLOAT)
