"""Run a GPU's operations one at a time, each beside the reference on a copy of the same inputs.

Differences cannot build up from one operation to the next. So limits can be tight in a network of
any depth, and the first operation to pass its limit is the one at fault.
"""

import inspect
import math
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from pydarknet.backends.cuda.arrays import CupyOps
from pydarknet.backends.cuda.ops import CudaOps
from pydarknet.backends.geometry import Convolution
from pydarknet.backends.reference import Array, Call, Ops
from pydarknet.errors import DarknetError, DeviceError

# Errors are relative to an array's largest value. tf32 may be off by 10 of its last bits, and bf16 by 5.
# fp32 leaves room for sums over a million pixels.
LIMITS = {"fp32": 1e-3, "tf32": 1e-2, "bf16": 4e-2}
CONVOLUTIONS = ("conv_forward", "conv_backward", "conv_gradient")
SUMS_OF_DELTAS = ("bias_gradient", "batch_norm_backward")  # these may cancel, and leave only rounding


class CheckFailed(Exception):
    """The message names the operation."""


class Error(NamedTuple):
    found: float
    limit: float


class Errors(dict[str, Error]):
    """By operation, the error that came nearest to its limit."""

    def add(self, operation: str, found: float, limit: float, details: str = "") -> None:
        worst = self.get(operation)
        if worst is None or not found / limit <= worst.found / worst.limit:
            self[operation] = Error(found, limit)
        if not found <= limit:
            raise CheckFailed(f"{operation}{details} differs by {found:.2g}, and the limit is {limit:g}")


@contextmanager
def blaming(operation: str) -> Iterator[None]:
    """CuPy, cuDNN and their loaders raise errors of many types. Those about the user's files pass through."""
    try:
        yield
    except Exception as error:
        is_users = isinstance(error, DarknetError) and not isinstance(error, DeviceError)
        if is_users or isinstance(error, CheckFailed | MemoryError):
            raise
        reason = str(error).partition("\n")[0]
        raise CheckFailed(f"{operation} raised {type(error).__name__}: {reason}") from error


class _Float64(Ops):
    def __init__(self, xp: ModuleType) -> None:
        super().__init__(xp, np.float64)

    def _affine(self, x: Array, terms: Array) -> Array:
        """Rounded once, as by the kernels' fmaf, so that it lies on the same side of an activation's kink."""
        return super()._affine(x, terms).astype(np.float32).astype(np.float64)


class Comparison:
    def __init__(self, ops: CupyOps, errors: Errors, *, on_host: bool, scalar_functions: bool = True) -> None:
        """The reference works on the host, or else on the GPU's arrays, which is the plain CuPy path.

        `@scalar` functions are compared with their Python, on the host. That is slow for large maps.
        """
        self._ops, self._errors = ops, errors
        self._on_host, self._scalar_functions = on_host, scalar_functions
        self._precision = ops.device.precision if isinstance(ops, CudaOps) else "fp32"

    def run(self, call: Call) -> None:
        name, arguments = call
        is_scalar = name == "each"
        title = arguments[0].__name__ if is_scalar else name
        self._ops.launch.latest.clear()
        with blaming(title), np.errstate(all="ignore"):
            if is_scalar and not self._scalar_functions:
                self._ops.each(*arguments)
                self._ops.wait()
            elif is_scalar:
                self._compare(title, call, Ops())
            else:
                self._compare(title, call, _Float64(np if self._on_host else self._ops.xp))

    def _compare(self, title: str, call: Call, reference: Ops) -> None:
        name, arguments = call
        given = inspect.signature(getattr(reference, name)).bind(*arguments).arguments
        copies: dict[object, tuple[str, Array, Array]] = {}  # an array that is given twice is copied once

        def read(parameter: str, array: Array) -> Array:
            is_packed = parameter in ("filters", "gradient") or (name, parameter) == ("pack_filters", "out")
            return self._copy(array, reference, given.get("conv") if is_packed else None)

        def copied(parameter: str, value: Any) -> Any:
            if isinstance(value, tuple):
                items = [copied(parameter, item) for item in value]
                return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
            if not isinstance(value, self._ops.xp.ndarray):
                return value
            key = self._ops.device.address(value), value.shape, value.strides
            if key not in copies:
                copies[key] = parameter, value, read(parameter, value)
            return copies[key][2]

        parameters = [*given, *["arguments"] * len(arguments)]  # `each` takes any number
        theirs = [copied(*pair) for pair in zip(parameters, arguments, strict=False)]
        before = [copy.copy() for _, _, copy in copies.values()]
        least = float(abs(theirs[parameters.index("delta")]).max()) if name in SUMS_OF_DELTAS else 0.0
        getattr(reference, name)(*theirs)
        getattr(self._ops, name)(*arguments)

        kernels = dict.fromkeys(["cuDNN"] * (name in CONVOLUTIONS and isinstance(self._ops, CudaOps)))
        kernels |= dict.fromkeys(self._ops.launch.latest)
        details = f" (kernels: {', '.join(kernels)})" if kernels else ""
        for (parameter, array, expected), old in zip(copies.values(), before, strict=True):
            limit = LIMITS[self._precision if name in CONVOLUTIONS or array.itemsize == 2 else "fp32"]
            error = _error(reference.xp, read(parameter, array), expected, old, least)
            self._errors.add(title, error, limit, f"{details}: its `{parameter}` of shape {array.shape}")

    def _copy(self, array: Array, reference: Ops, conv: Convolution | None) -> Array:
        """In the reference's type, and with `conv` in its layout of filters. No kernel of ours takes part."""
        if array.itemsize == 2:  # a bfloat16 is the upper half of a float32
            array = (array.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
        array = array.astype(reference.dtype if array.dtype.kind == "f" else array.dtype, order="C")
        if reference.xp is np:
            array = self._ops.device.download(array)
        if conv is None or not isinstance(self._ops, CudaOps):
            return array
        filters = reference.new_filters(conv, False)
        reference.pack_filters(conv, False, self._ops.unpack_filters(conv, array), None, filters)
        return filters


def _error(xp: ModuleType, found: Array, expected: Array, before: Array, least: float) -> float:
    """The largest difference, over the largest value that was written or `least`.

    What an operation leaves alone may be any bits at all. Where the reference overflows, anything goes.
    """
    written = ((found != before) | (expected != before)) & xp.isfinite(expected.astype(np.float32))
    if not written.any():
        return 0.0
    difference = float(xp.where(written, abs(found - expected), 0).max())
    scale = max(float(xp.where(written, abs(expected), 0).max()), least, 1e-30)  # a GPU flushes tiny values
    return math.inf if math.isnan(difference) else difference / scale
