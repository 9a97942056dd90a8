"""The reference backend on a GPU's arrays. Every operation works, if slowly."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pydarknet.backends.cuda.launch import Launcher
from pydarknet.backends.reference import Array, Call, Ops

if TYPE_CHECKING:
    from pydarknet.backends.cuda.device import Device


class CupyOps(Ops):
    on_host = False

    def __init__(self, device: "Device") -> None:
        super().__init__(device.xp)
        self.device, self.launch = device, Launcher(device)
        self.description = f"cuda:{device.index} ({device.name}, plain CuPy, fp32)"
        self.run_call: Callable[[Call], None] | None = None  # the self-check runs each operation itself
        self._budget = math.inf  # bytes

    def zeros(self, shape: int | tuple[int, ...], dtype: type | None = None) -> Array:
        with self.device.selected():
            return super().zeros(shape, dtype)

    def from_host(self, array: np.ndarray) -> Array:
        out = self.zeros(array.shape, self.dtype if array.dtype.kind == "f" else np.int32)
        self.write(out, array)
        return out

    def to_host(self, array: Array) -> np.ndarray:
        with self.device.selected():
            return self.device.download(array)

    def write(self, out: Array, array: Array) -> None:
        with self.device.selected():
            if isinstance(array, np.ndarray) and out.flags.c_contiguous:
                self.device.upload(out, np.broadcast_to(np.asarray(array, out.dtype), out.shape))
            else:
                super().write(out, array)

    def wait(self) -> None:
        self.device.wait()

    def free_bytes(self) -> int:
        return int(min(self.device.free_bytes(), self._budget - self.device.used_bytes()))

    def share_memory(self, processes: int) -> None:
        """Take one part of what is free now. None of the processes may allocate meanwhile."""
        self._budget = self.device.used_bytes() + self.device.free_bytes() // processes

    def compile(self, calls: Sequence[Call]) -> Callable[[], None]:
        program = super().compile(calls)

        def run() -> None:
            with self.device.selected():
                program()

        return run

    def _call_each(self, calls: Sequence[Call]) -> None:
        if self.run_call is None:
            super()._call_each(calls)
        else:
            for call in calls:
                self.run_call(call)

    def each(self, function: Callable[..., None], count: int, *arguments: Any) -> None:
        self.launch.each(function, count, arguments)
