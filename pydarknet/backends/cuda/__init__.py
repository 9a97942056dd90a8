"""The GPU backend. Start with ops.py. Only device.py and convolutions.py work with CuPy and cuDNN."""

from enum import Enum
from typing import TYPE_CHECKING

from pydarknet.backends.cuda.driver import install_advice
from pydarknet.errors import DeviceError

if TYPE_CHECKING:
    from pydarknet.backends.cuda.arrays import CupyOps
    from pydarknet.backends.cuda.device import Device

OLDEST_CUPY = 14, 2


class Mode(Enum):
    """The ways to use a GPU, the fastest first."""

    GRAPHS = "the fast path"
    NO_GRAPHS = "the fast path without graphs"
    PLAIN = "the plain CuPy path"


class UnsupportedPrecision(DeviceError):
    """The GPU may work well in another precision."""


def count_gpus() -> int:
    """At least one. Otherwise a DeviceError says why there is none."""
    try:
        import cupy
    except ImportError as error:
        raise DeviceError(f"a GPU needs CuPy ({error}); {install_advice()}") from None
    if tuple(map(int, cupy.__version__.split(".")[:2])) < OLDEST_CUPY:
        oldest = ".".join(map(str, OLDEST_CUPY))
        raise DeviceError(f"a GPU needs CuPy {oldest} or later, not {cupy.__version__}; {install_advice()}")
    try:
        return int(cupy.cuda.runtime.getDeviceCount())
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise DeviceError(f"CUDA finds no GPU ({error}); check that `nvidia-smi` shows one") from None


def require_gpu(index: int) -> None:
    if index >= (count := count_gpus()):
        raise DeviceError(f"there is no GPU {index}: CUDA finds {count}, counted from 0")


def open_gpu(index: int, precision: str) -> "Device":
    require_gpu(index)
    try:
        from pydarknet.backends.cuda.device import Device

        return Device(index, precision)
    except (ImportError, RuntimeError, MemoryError) as error:
        reason = str(error).partition("\n")[0]
        raise DeviceError(
            f"GPU {index} cannot be used: {reason}. If a library is missing, {install_advice()}"
        ) from error


def unchecked_backend(device: "Device", mode: Mode) -> "CupyOps":
    """`pydarknet.devices` gives one that has passed the self-check."""
    from pydarknet.backends.cuda.arrays import CupyOps
    from pydarknet.backends.cuda.ops import CudaOps

    return CupyOps(device) if mode is Mode.PLAIN else CudaOps(device, graphs=mode is Mode.GRAPHS)
