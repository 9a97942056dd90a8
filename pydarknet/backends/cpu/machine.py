"""The processor that Numba compiles for: the host, or what NUMBA_CPU_FEATURES describes."""

import platform

from numba import config
from numba.core.codegen import get_host_cpu_features

_FEATURES = (get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")

X86 = platform.machine().lower() in ("x86_64", "amd64")

# LANES floats make a vector. Of the vector registers, a tile takes MR × NV for its sums and leaves
# NV + 1 for its operands. L2 is the size of that cache, in floats, on typical cores of the kind.
if "+avx512f" in _FEATURES:
    NAME, LANES, NV, L2 = "AVX-512", 16, 4, 2**18
elif "+avx" in _FEATURES:
    NAME, LANES, NV, L2 = "AVX2" if "+avx2" in _FEATURES else "AVX", 8, 2, 2**17
elif X86:
    NAME, LANES, NV, L2 = "SSE", 4, 2, 2**16
else:
    NAME, LANES, NV, L2 = "NEON", 4, 4, 2**18

MR = 6  # rows of a register tile
NR = NV * LANES  # its columns, and so the width of a panel of filters
LINE = 16  # floats in a cache line
PREFETCHING_TILES = LANES == 16  # with narrower vectors, the inner loop may have no instructions to spare
STRIDED_WINOGRAD = LANES < 16  # wider vectors multiply so fast that its transforms eat the saving
