"""What NVIDIA's driver says of itself. This needs no CuPy, and opens no GPU."""

import ctypes
import sys

from pydarknet.shell import install_command

WINDOWS = sys.platform == "win32"


def describe_driver() -> str:
    cuda = driver_cuda()
    return f"{_release() or 'an unknown release'}, for CUDA {cuda[0]}.{cuda[1]}" if cuda else "none"


def _release() -> str | None:
    """Such as 580.65.06, from the driver's management library."""
    try:
        nvml = ctypes.CDLL("nvml.dll" if WINDOWS else "libnvidia-ml.so.1")
    except OSError:
        return None
    release = ctypes.create_string_buffer(80)
    if nvml.nvmlInit_v2() == 0:
        nvml.nvmlSystemGetDriverVersion(release, len(release))
        nvml.nvmlShutdown()
    return release.value.decode() or None


def driver_cuda() -> tuple[int, int] | None:
    """The newest CUDA that NVIDIA's driver runs, or None without a driver."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if WINDOWS else "libcuda.so.1")
    except OSError:
        return None
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    return (version.value // 1000, version.value % 1000 // 10) if version.value else None


def install_advice() -> str:
    """Names the extra that fits the driver."""
    cuda = driver_cuda()
    if cuda is None:
        return (
            f"install NVIDIA's driver, and then run: {install_command('cuda13')} (cuda12 for an older driver)"
        )
    if cuda < (12, 0):
        return f"update NVIDIA's driver, which runs CUDA {cuda[0]}.{cuda[1]}, to one for CUDA 12 or later"
    return f"run: {install_command(f'cuda{min(cuda[0], 13)}')}"
