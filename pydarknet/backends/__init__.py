"""Backends carry out operations on arrays. Each is imported only when it is chosen."""

import re
from importlib.util import find_spec

from pydarknet.backends.reference import Ops
from pydarknet.errors import DeviceError, log

PRECISIONS = ("fp32", "tf32", "bf16")


def open_backend(device: str, threads: int | None = None, precision: str = "fp32") -> Ops:
    """`auto` is GPU 0 if that works, and otherwise the CPU. A GPU that is named never becomes the CPU.

    On a GPU, tf32 rounds the factors of convolutions to 10 bits, and bf16 keeps feature maps and
    filters in 7. Parameters stay float32. The CPU always works in fp32.
    """
    if precision not in PRECISIONS:
        raise DeviceError(f"there is no precision {precision!r}; choose from {', '.join(PRECISIONS)}")
    if device == "reference":
        return Ops()
    if named := re.fullmatch(r"cuda(?::([0-9]{1,9}))?", device):
        return _open_gpu(int(named[1] or 0), precision)
    if device not in ("auto", "cpu"):
        raise DeviceError(f"there is no device {device!r}; choose from auto, cpu, cuda, cuda:N, reference")
    if device == "auto" and find_spec("cupy"):
        try:
            return _open_gpu(0, precision)
        except DeviceError as error:
            log.warning("using the CPU, as -nogpu would: %s", error)

    from pydarknet.backends.cpu import CpuOps

    return CpuOps(threads)


def _open_gpu(index: int, precision: str) -> Ops:
    from pydarknet.backends.cuda import open_gpu

    return open_gpu(index, precision)
