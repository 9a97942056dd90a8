"""The GPU backend. Start with ops.py. Only device.py and convolutions.py import CuPy and cuDNN."""

from pydarknet.backends.reference import Ops
from pydarknet.errors import DeviceError

INSTALL = 'install the extra that fits your driver (`nvidia-smi` shows which): ".[cuda12]" or ".[cuda13]"'


def count_gpus() -> int:
    """At least one. Otherwise a DeviceError says why there is none."""
    try:
        import cupy
    except ImportError as error:
        raise DeviceError(f"a GPU needs CuPy ({error}); {INSTALL}") from None
    try:
        return int(cupy.cuda.runtime.getDeviceCount())
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise DeviceError(f"CUDA finds no GPU ({error}); check that `nvidia-smi` shows one") from None


def require_gpu(index: int) -> None:
    if index >= (count := count_gpus()):
        raise DeviceError(f"there is no GPU {index}: CUDA finds {count}, counted from 0")


def open_gpu(index: int, precision: str) -> Ops:
    require_gpu(index)
    try:
        from pydarknet.backends.cuda.device import Device
        from pydarknet.backends.cuda.ops import CudaOps

        ops = CudaOps(Device(index, precision))
        ops.compile([("clear", (ops.zeros(4),))])()  # so that a broken compiler shows now
    except (ImportError, RuntimeError, MemoryError) as error:
        reason = str(error).partition("\n")[0]
        raise DeviceError(
            f"GPU {index} cannot be used: {reason}. If a library is missing, {INSTALL}"
        ) from error
    return ops
