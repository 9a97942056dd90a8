"""The CPU engine: Numba kernels over SIMD vectors, run as one program on a team of threads.

machine, vector, tile         what the processor offers, and the innermost loop
kernel, program               how a Python function becomes tasks, and how threads run them
direct, winograd, depthwise   convolution; `filters` packs the weights, `epilogue` adds bias and activation
norm, pool, pointwise         everything else that is hot
ops                           which kernels each operation launches
"""

from pydarknet.backends.cpu.ops import CpuOps

__all__ = ["CpuOps"]
