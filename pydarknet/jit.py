"""One scalar source for every target.

A `@scalar` function is plain Python. The reference backend calls it as it is, so prints and
breakpoints work. Numba compiles it into whichever CPU kernel calls it, and the CUDA backend
translates it. It may use numbers, named tuples, flat arrays, other `@scalar` functions and the
maths below.
"""

import hashlib
import logging
import math
import re
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, TypeVar

import numba
import numpy as np
from numba.core import cgutils, event
from numba.extending import intrinsic, overload, register_jitable

F = TypeVar("F", bound=Callable[..., Any])

Floats = Annotated[Any, "float32"]  # a flat array in Python, a bare pointer once compiled
Ints = Annotated[Any, "int32"]

# Fused multiply-add is the only liberty taken: sums keep their order, and NaN stays NaN.
OPTIONS: dict[str, Any] = {"fastmath": {"contract"}, "error_model": "numpy"}

# A loop whose turns are independent, but for `+=` on a number. A GPU shares them among its threads.
prange = range
float32: Any = np.float32


def scalar(function: F) -> F:
    """Let compiled code call `function`, and leave it plain for Python."""
    return register_jitable(forceinline=True, _nrt=False, **OPTIONS)(function)


def scalar_out_of_line(function: F) -> F:
    """As `scalar`, for a long function that should not be copied into its callers."""
    return register_jitable(_nrt=False, **OPTIONS)(function)


def compiled(function: F) -> F:
    """Compile `function` for calls from Python: on first use, cached on disk, free of the GIL."""
    function.__qualname__ += f"_{fingerprint(function)}"
    return numba.njit(cache=True, nogil=True, **OPTIONS)(function)


def fingerprint(function: Callable[..., Any]) -> str:
    """A digest of the function's file, and of every file of ours that it draws on.

    Numba's cache does not notice an edit to a callee in another file. With this digest in the
    caller's name, such an edit gives the caller a new cache entry.
    """
    modules, pending = set(), [function.__module__]
    while pending:
        if (name := pending.pop()) not in modules:
            modules.add(name)
            pending += _imports(name)
    return hashlib.sha256(b"".join(_source(name) for name in sorted(modules))).hexdigest()[:12]


@cache
def _source(module: str) -> bytes:
    return Path(str(sys.modules[module].__file__)).read_bytes()


@cache
def _imports(module: str) -> list[str]:
    """Our modules that this one imports, or takes names from. A package stands for no code."""
    named = re.findall(r"(?m)^from (pydarknet\.[\w.]+) import", _source(module).decode())
    whole = [value for value in vars(sys.modules[module]).values() if isinstance(value, ModuleType)]
    found = [*whole, *(sys.modules[name] for name in named)]
    return [
        each.__name__
        for each in found
        if each.__name__.startswith("pydarknet.") and not hasattr(each, "__path__")
    ]


class _Announcer(event.Listener):
    """Explains the wait, once, when Numba finds no cached code for a function of ours."""

    announced = False

    def on_start(self, started: Any) -> None:
        if not self.announced and started.data["dispatcher"].py_func.__module__.startswith("pydarknet."):
            self.announced = True
            logging.getLogger("pydarknet").info("Compiling for this processor; later runs reuse the result.")

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _Announcer())


# Maths for scalar functions. In Python these take numbers and NumPy or CuPy arrays alike.
# backends/cpu/vector.py extends them to SIMD vectors.


def exp(x: Any) -> Any:
    return np.exp(x)


def log(x: Any) -> Any:
    return np.log(x)


def sqrt(x: Any) -> Any:
    return np.sqrt(x)


def floor(x: Any) -> Any:
    return np.floor(x)


def atan(x: Any) -> Any:
    return np.arctan(x)


def where(condition: Any, a: Any, b: Any) -> Any:
    """`a if condition else b`, lane by lane."""
    return np.where(condition, a, b)


def is_given(array: Any) -> bool:
    """False for an array that was passed as None."""
    return array is not None


@intrinsic
def _is_not_null(typing: Any, pointer: Any) -> Any:
    return numba.boolean(pointer), lambda context, builder, _, values: cgutils.is_not_null(builder, values[0])


overload(is_given, jit_options={**OPTIONS, "forceinline": True}, strict=False)(
    lambda array: lambda array: _is_not_null(array)
)


def _compile_as(function: Callable[[Any], Any], native: Callable[[Any], Any]) -> None:
    @overload(function, jit_options=OPTIONS, strict=False)
    def on_numbers(x: Any) -> Any:
        return (lambda x: native(x)) if isinstance(x, numba.types.Number) else None


_compile_as(log, math.log)
_compile_as(sqrt, math.sqrt)
_compile_as(floor, np.floor)
_compile_as(atan, math.atan)


@overload(where, jit_options=OPTIONS, strict=False)
def _where_on_numbers(condition: Any, a: Any, b: Any) -> Any:
    return (lambda condition, a, b: a if condition else b) if condition == numba.boolean else None


_LEAST, _MOST, _LOG2_E = map(float32, (-87, 88, math.log2(math.e)))
_LN2_HIGH, _LN2_LOW = map(float32, (0.693359375, math.log(2) - 0.693359375))  # n × the first is exact
_ROUNDER = float32(1.5 * 2**23 + 127)  # adding it rounds to an integer n, and leaves n + 127 in the low bits
_T0, _T1, _T2, _T3, _T4, _T5, _T6 = (float32(1 / math.factorial(k)) for k in range(7))


@overload(exp, jit_options={**OPTIONS, "forceinline": True}, strict=False)
def _compiled_exp(x: Any) -> Any:
    """A call to C's expf would keep a loop from becoming vector code, so float32 has a formula."""

    def in_float32(x: Any) -> Any:
        """eˣ = 2ⁿ·eʳ, with |r| ≤ ½ ln 2 and Taylor's series for eʳ. It saturates at e⁻⁸⁷ and e⁸⁸."""
        x = where(x < _LEAST, _LEAST, where(x > _MOST, _MOST, x))
        rounded = x * _LOG2_E + _ROUNDER
        n = rounded - _ROUNDER
        r = x - n * _LN2_HIGH - n * _LN2_LOW
        series = _T0 + r * (_T1 + r * (_T2 + r * (_T3 + r * (_T4 + r * (_T5 + r * _T6)))))
        return series * low_bits_as_exponent(rounded)

    is_wider = isinstance(x, numba.types.Number) and x != numba.float32
    return (lambda x: math.exp(x)) if is_wider else in_float32


def low_bits_as_exponent(x: Any) -> Any:
    return np.int32(float32(x).view(np.int32) << 23).view(np.float32)


@overload(low_bits_as_exponent, jit_options=OPTIONS, strict=False)
def _low_bits_of_a_number(x: Any) -> Any:
    return low_bits_as_exponent if x == numba.float32 else None
