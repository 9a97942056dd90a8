"""Backends carry out operations on arrays. Each is imported only when it is chosen."""

import re
from importlib.util import find_spec

from pydarknet.backends.reference import Ops
from pydarknet.errors import DeviceError

PRECISIONS = ("fp32", "tf32", "bf16")


def require_precision(name: str) -> str:
    if name not in PRECISIONS:
        raise DeviceError(f"there is no precision {name!r}; choose from {', '.join(PRECISIONS)}")
    return name


def requested_gpu(device: str, default: int = 0) -> int | None:
    """The GPU that a device's name stands for, if any. `auto` and `cuda` stand for `default`."""
    if named := re.fullmatch(r"cuda(?::([0-9]{1,9}))?", device):
        return int(named[1] or default)
    if device not in ("auto", "cpu", "reference"):
        raise DeviceError(f"there is no device {device!r}; choose from auto, cpu, cuda, cuda:N, reference")
    return default if device == "auto" and find_spec("cupy") else None


def open_backend(device: str, threads: int | None = None) -> Ops:
    """`cpu` or `reference`. A GPU has to pass a self-check, so only `pydarknet.devices` opens one."""
    if device == "reference":
        return Ops()
    if requested_gpu(device) is not None:
        raise DeviceError(f"open the device {device!r} with pydarknet.devices.open_device")

    from pydarknet.backends.cpu import CpuOps

    return CpuOps(threads)
