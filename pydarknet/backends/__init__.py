"""Backends carry out operations on arrays. Each is imported only when it is chosen."""

from pydarknet.backends.reference import Ops
from pydarknet.errors import DeviceError


def open_backend(device: str, threads: int | None = None) -> Ops:
    if device == "reference":
        return Ops()
    if device in ("auto", "cpu"):
        from pydarknet.backends.cpu import CpuOps

        return CpuOps(threads)
    if device.partition(":")[0] == "cuda":
        raise DeviceError("this version has no GPU backend; use -device cpu")
    raise DeviceError(f"there is no device {device!r}; choose from auto, cpu, cuda, cuda:N, reference")
