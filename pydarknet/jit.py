"""One scalar source for every target.

A `@scalar` function is plain Python. The reference backend calls it as it is, so prints and
breakpoints work. Numba compiles it into whichever CPU kernel calls it, and the CUDA backend
translates it. It may use numbers, named tuples, flat arrays, other `@scalar` functions and the
maths below.
"""

import gzip
import hashlib
import inspect
import logging
import math
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from enum import EnumMeta
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Annotated, Any, TypeVar, get_args, get_type_hints

import numba
import numpy as np
from numba.core import caching, ccallback, cgutils, compiler, serialize
from numba.core.runtime import rtsys
from numba.extending import intrinsic, overload, register_jitable
from numba.misc.appdirs import user_cache_dir

from pydarknet.link_only import LinkOnly

__source__ = Path(__file__).read_bytes()  # for `_Digest`, which cannot see the overloads below

F = TypeVar("F", bound=Callable[..., Any])

Floats = Annotated[Any, "float32"]  # a flat array in Python, a bare pointer once compiled
Ints = Annotated[Any, "int32"]

# Of the fast-math flags, only fused multiply-add: sums keep their order, and NaN stays NaN.
OPTIONS: dict[str, Any] = {"fastmath": {"contract"}, "error_model": "numpy"}
_CALLEE = {**OPTIONS, "_nrt": False, "no_cfunc_wrapper": True, "pipeline_class": LinkOnly}

# A loop whose iterations are independent, except for `+=` on a number. A GPU runs them in parallel.
prange = range
float32: Any = np.float32


def scalar(function: F) -> F:
    """Let compiled code call `function`, and leave it plain for Python."""
    return register_jitable(forceinline=True, **_CALLEE)(function)


def scalar_out_of_line(function: F) -> F:
    """As `scalar`, for a long function that should not be copied into its callers."""
    return register_jitable(**_CALLEE)(function)


def compiled(function: F) -> F:
    """Compile `function` for calls from Python: on first use, cached on disk, free of the GIL."""
    dispatcher = numba.njit(nogil=True, no_cfunc_wrapper=True, **OPTIONS)(function)
    dispatcher._cache = _DiskCache(function)
    return dispatcher


def compile_for_c(function: Callable[..., Any], signature: Any, *dependencies: Any) -> Any:
    """Compile `function` now, as a C function. `dependencies` are other values that affect its code."""
    options = {**OPTIONS, "_nrt": False}
    native = ccallback.CFunc(function, (signature.args, signature.return_type), {}, options)
    native._cache = _DiskCache(function, *dependencies)
    native.compile()
    return native


# The cache of compiled code. Numba's own misses an edit to a callee in another file, and raises
# when a file is damaged or cannot be written.

CACHE_ENTRIES = 300  # the most recently used are kept; training and detection together need about 40
_LIBRARIES = {"numba", "llvmlite", "numpy", *sys.stdlib_module_names}


class _DiskCache(caching.NullCache):
    """One file for each compiled function, named by a digest of everything that it was compiled from.

    A file that is missing, incomplete or damaged (gzip has a checksum) only costs a compilation.
    """

    def __init__(self, function: Callable[..., Any], *dependencies: Any) -> None:
        self._function, self._dependencies = function, dependencies

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)  # compiled code calls Numba's runtime, but needs no more of Numba
        name = self._file_name(signature, context.codegen())
        for folder in cache_folders() if name else ():
            with suppress(Exception):
                parts = pickle.loads(gzip.decompress((folder / name).read_bytes()))
                with suppress(OSError):
                    (folder / name).touch()
                return compiler.CompileResult._rebuild(context, *parts)
        _announce_compilation()
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        name = self._file_name(signature, result.codegen)
        if not name or result.library.has_dynamic_globals:  # such code holds addresses in this process
            return
        content = gzip.compress(serialize.dumps(result._reduce()), compresslevel=1)
        for folder in cache_folders():
            with suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
                for old in sorted(folder.glob("*.jit"), key=lambda path: -path.stat().st_mtime)[
                    CACHE_ENTRIES - 1 :
                ]:
                    old.unlink()
                (folder / name).write_bytes(content)
                return

    def _file_name(self, signature: Any, codegen: Any) -> str:
        """Empty if the function must not be cached."""
        versions = sys.version, numba.__version__, np.__version__, __source__
        digest = _Digest(
            (self._function, self._dependencies, str(signature), codegen.magic_tuple(), versions)
        )
        # Numba names the machine code after this, and two versions in one process must not share a name.
        self._function.__qualname__ = f"{self._function.__name__}_{digest.text}"
        return "" if digest.changed_in_memory else f"{self._function.__qualname__}.jit"


def cache_folders() -> list[Path]:
    """All are read, and the first that can be written is."""
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, "pydarknet")]
    return [Path(__file__).with_name("__pycache__"), Path(user_cache_dir("pydarknet", appauthor=False))]


@cache
def _announce_compilation() -> None:
    logging.getLogger("pydarknet").info("Compiling for this processor; later runs reuse the result.")


_first_digests: dict[FunctionType, str] = {}


class _Digest:
    """Hashes a function's bytecode with the functions, constants and types that it names, in any module.

    It reads the objects in memory, as Numba does, since their files may have been edited since they
    were imported. A module's `__source__`, if it has one, is hashed with each of its functions.
    """

    def __init__(self, root: Any) -> None:
        self._functions: list[FunctionType] = []
        self.changed_in_memory = False  # then Numba may still hold a callee's earlier code
        digests = [self._of(root)]
        for function in self._functions:  # the list grows as callees are found
            closure = [cell.cell_contents for cell in function.__closure__ or ()]
            named = _named_values(function.__globals__, ["__source__", *_names(function.__code__)])
            digests.append(self._of((function.__code__, function.__defaults__, closure, named)))
            self.changed_in_memory |= _first_digests.setdefault(function, digests[-1]) != digests[-1]
        self.text = self._of(digests)

    def _of(self, value: Any) -> str:
        value = inspect.unwrap(value) if callable(value) and not isinstance(value, type) else value
        return hashlib.sha256(repr(self._parts(value)).encode()).hexdigest()[:20]

    def _parts(self, value: Any) -> Any:
        """What stands for a value: something whose `repr` is complete, and the same in every process."""
        match value:
            case CodeType():
                return value.co_code, value.co_names, value.co_varnames, self._of(value.co_consts)
            case FunctionType():
                if not _is_library(value.__module__) and value not in self._functions:
                    self._functions.append(value)
                return value.__module__, value.__name__
            case EnumMeta():
                return list(value)
            case type() if hasattr(value, "_fields"):
                hints = get_type_hints(value, include_extras=True)
                return value.__name__, value._fields, self._of((hints, vars(value).get("_field_defaults")))
            case dict():
                return self._of(list(value.items()))
            case tuple() | list():
                return getattr(value, "_fields", ()), [self._of(item) for item in value]
            case set() | frozenset():
                return sorted(self._of(item) for item in value)
            case np.ndarray():
                return value.dtype, value.shape, value.tobytes()
        return self._of(get_args(value)) if get_args(value) else value


def _is_library(module: str | None) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


def _names(code: CodeType) -> list[str]:
    """The globals and attributes that some code names."""
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [*code.co_names, *(name for each in inner for name in _names(each))]


def _named_values(
    scope: dict[str, Any], names: list[str], outer: tuple[ModuleType, ...] = ()
) -> dict[str, Any]:
    """What the names mean in a module, and in the modules that it reaches by these names."""
    values = {name: scope[name] for name in names if name in scope}
    for name, value in values.items():
        if isinstance(value, ModuleType):
            is_end = _is_library(value.__name__) or value in outer
            values[name] = value.__name__ if is_end else _named_values(vars(value), names, (*outer, value))
    return values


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
