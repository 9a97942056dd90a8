"""The cores and the memory that this process may use."""

import os

import psutil


def allowed_cores() -> set[int]:
    """The numbers of the cores that the process may run on."""
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def usable_cores() -> int:
    return len(allowed_cores())


def free_memory() -> int:
    """In bytes."""
    return psutil.virtual_memory().available
