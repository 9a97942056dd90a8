"""Turn a darknet.h into declarations that cffi can lay out. No C compiler is needed."""

import io
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import cffi
import pcpp

from pydarknet.errors import DarknetError

# What darknet.h takes from the headers that it includes. Only the sizes matter.
FOREIGN_TYPES = """
typedef unsigned long pthread_t;
typedef long clock_t;
typedef void *cudnnTensorDescriptor_t, *cudnnFilterDescriptor_t, *cudnnConvolutionDescriptor_t,
    *cudnnPoolingDescriptor_t;
typedef int cudnnConvolutionFwdAlgo_t, cudnnConvolutionBwdDataAlgo_t, cudnnConvolutionBwdFilterAlgo_t;
"""

# cffi cannot lay out a struct with a pointer to a function that takes the struct itself by value.
FUNCTION_POINTER = re.compile(r"\(\s*\*\s*(\w+)\s*\)\s*\([^()]*\)")


class _WithoutIncludes(pcpp.Preprocessor):
    def on_include_not_found(self, *_: Any) -> None:
        raise pcpp.OutputDirective(pcpp.Action.IgnoreAndRemove)


def read_header(path: Path, defines: Iterable[str]) -> cffi.FFI:
    """The header's types and functions, as a build with these macros defined sees them."""
    preprocessor, text, ffi = _WithoutIncludes(), io.StringIO(), cffi.FFI()
    preprocessor.line_directive = None
    for name in defines:
        preprocessor.define(name)
    preprocessor.parse(path.read_text("utf-8-sig", errors="replace"))
    preprocessor.write(text)
    try:
        ffi.cdef(FOREIGN_TYPES + FUNCTION_POINTER.sub(r"*\1", text.getvalue()), override=True)
        ffi.sizeof("layer"), ffi.sizeof("network")
    except (cffi.CDefError, cffi.FFIError, cffi.VerificationMissing, NotImplementedError) as cause:
        raise DarknetError(
            f"cannot take Darknet's structs from {path} ({' '.join(str(cause).split())[:120]}); "
            "give -include the darknet.h that the library was built with"
        ) from None
    return ffi
