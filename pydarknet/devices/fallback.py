"""Step down through the ways to use a GPU until one gives right results. A pass is remembered."""

import gc
from collections.abc import Iterator
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pydarknet.backends.cuda import Mode, unchecked_backend
from pydarknet.backends.cuda.arrays import CupyOps
from pydarknet.backends.cuda.cache import recall, remember
from pydarknet.devices.comparison import CheckFailed, Errors
from pydarknet.devices.self_check import check_gpu, check_network
from pydarknet.errors import DeviceError, log
from pydarknet.network.parameters import Parameters

if TYPE_CHECKING:
    from pydarknet.backends.cuda.device import Device

REPORT = "please report this, with the output of `pydarknet doctor`"


def fastest_correct(device: "Device", to_train: Parameters | None) -> CupyOps:
    failures: list[str] = []
    for mode in Mode:
        try:
            if recall("self-checks", _key(device, mode)) != "passed":
                log.info("Checking %s on %s against the CPU; a pass is remembered.", mode.value, device.name)
                check_gpu(device, mode, Errors())
                remember("self-checks", _key(device, mode), "passed")
            if to_train:
                log.info("Checking %s on %s.", to_train.architecture.path, mode.value)
                check_network(device, mode, to_train)
        except CheckFailed as failure:
            failures.append(f"\n  {mode.value}: {failure}")
            continue
        finally:
            gc.collect()  # a network refers to itself, and would keep its GPU memory after the check
        if failures:
            message = "GPU %d fails the self-check at full speed, so it takes %s, which passes; %s%s"
            log.warning(message, device.index, mode.value, REPORT, "".join(failures))
        return unchecked_backend(device, mode)
    raise DeviceError(f"GPU {device.index} ({device.name}) fails the self-check; {REPORT}{''.join(failures)}")


def check_afresh(device: "Device") -> Iterator[tuple[Mode, Errors, str | None]]:
    """Each mode down to the first that passes, with its errors and its failure. Old passes do not count."""
    for mode in Mode:
        errors, failure = Errors(), None
        try:
            check_gpu(device, mode, errors)
        except CheckFailed as error:
            failure = str(error)
        remember("self-checks", _key(device, mode), "failed" if failure else "passed")
        yield mode, errors, failure
        if not failure:
            return


def _key(device: "Device", mode: Mode) -> object:
    return device.setup, mode.name, np.__version__, _source_digest()


@cache
def _source_digest() -> str:
    """Kernels are made from the package's Python too, so any edit to it calls for a new check."""
    package = Path(__file__).parents[1]
    files = sorted(path for path in package.rglob("*") if path.suffix in (".py", ".cu", ".cuh"))
    return sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
