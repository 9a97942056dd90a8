"""Translate `@scalar` Python into CUDA C++, so that the GPU runs the very loss that readers read.

Types are inferred from the arguments, as Numba infers them, but every float is a float32.
docs/gpu.md lists the Python that is understood. Anything else raises `TranslationError`.
"""

from pydarknet.backends.cuda.translate.expressions import TranslationError
from pydarknet.backends.cuda.translate.unit import Unit

# For the compiler. A loss picks cells by rounded products, which a fused multiply-add would not round.
OPTIONS = ("--std=c++17", "--fmad=false")

__all__ = ["OPTIONS", "TranslationError", "Unit"]
