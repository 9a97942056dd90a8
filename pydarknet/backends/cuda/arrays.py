"""The reference backend on a GPU's arrays. Every operation works, if slowly."""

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
        self.description = device.description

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
        return self.device.free_bytes()

    def compile(self, calls: Sequence[Call]) -> Callable[[], None]:
        program = super().compile(calls)

        def run() -> None:
            with self.device.selected():
                program()

        return run

    def each(self, function: Callable[..., None], count: int, *arguments: Any) -> None:
        self.launch.each(function, count, arguments)
