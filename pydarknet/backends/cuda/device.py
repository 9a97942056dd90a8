"""One GPU, through CuPy: its memory, its kernels, its graphs and its links to other cards.

All work goes to CuPy's current stream. That is the main (default) one, except while a graph is
captured and inside `side_stream`.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any

import cupy
import numpy as np

from pydarknet.backends.cuda.convolutions import Convolutions
from pydarknet.backends.cuda.translate import OPTIONS
from pydarknet.backends.reference import Array
from pydarknet.errors import DeviceError, log

Size = tuple[int, int, int]

WORKSPACES = 16  # a cuDNN engine may borrow one such part of the card's memory


class Device:
    xp = cupy

    def __init__(self, index: int, precision: str) -> None:
        self._device = cupy.cuda.Device(index)
        self._modules: dict[str, Any] = {}
        name = cupy.cuda.runtime.getDeviceProperties(index)["name"].decode()
        self.description = f"cuda:{index} ({name}, {precision})"
        if precision == "bf16" and int(self._device.compute_capability) < 80:
            raise DeviceError(f"{name} is older than Ampere, and has no bf16; use -precision fp32")
        self.precision = precision
        self.address_on_bus = self._device.pci_bus_id
        with self.selected():
            self._capturing = cupy.cuda.Stream(non_blocking=True)
            self._side = cupy.cuda.Stream(non_blocking=True)
            self.convolutions = Convolutions(precision, self._device.mem_info[1] // WORKSPACES, self.capture)

    @contextmanager
    def selected(self) -> Iterator[None]:
        """Make this the thread's current card, and then go back to the one that it was using, if any.

        A thread that has used none seems to be on GPU 0. Going "back" there would open that card too,
        which takes hundreds of MB of it, or fails if another program holds it.
        """
        if not cupy.cuda.driver.ctxGetCurrent():
            self._device.use()
        with self._device:
            yield

    def address(self, array: Array) -> int:
        return int(array.data.ptr)

    @contextmanager
    def side_stream(self) -> Iterator[None]:
        """What this thread asks for meanwhile runs beside the main stream's work, until `join_streams`."""
        with self.selected(), self._side:
            yield

    def join_streams(self) -> None:
        """Each stream waits for what the other has been given so far. The host waits for neither."""
        with self.selected():
            main = cupy.cuda.get_current_stream()
            main.wait_event(self._side.record())
            self._side.wait_event(main.record())

    def send(self, array: np.ndarray) -> Array:
        """A new array on the card. CuPy copies to pinned memory now, and the stream reads that in turn.

        Each stream has a pool of its own, so the result may be dropped as soon as its reader is launched.
        """
        return cupy.asarray(array)

    def download(self, array: Array) -> np.ndarray:
        return array.get()

    def upload(self, out: Array, array: np.ndarray) -> None:
        """`out` is contiguous, and has the array's shape and type."""
        out.set(array)

    def wait(self) -> None:
        with self.selected():
            self._device.synchronize()

    def free_bytes(self) -> int:
        with self.selected():
            cupy.get_default_memory_pool().free_all_blocks()
            return int(self._device.mem_info[0])

    def launch(self, source: str, name: str, grid: Size, block: Size, arguments: Sequence[Any]) -> None:
        """The source is compiled on first use, and CuPy keeps the result on disk."""
        if source not in self._modules:
            self._modules[source] = cupy.RawModule(code=source, options=OPTIONS)
        try:
            kernel = self._modules[source].get_function(name)
        except cupy.cuda.compiler.CompileException as error:
            raise DeviceError(
                f"CUDA cannot build the kernel {name} for {self.description}: {error}"
            ) from error
        kernel(grid, block, tuple(arguments))

    def capture(self, run: Callable[[], Any]) -> Callable[[], None]:
        """Record what `run` launches as a CUDA graph, and return the function that replays it.

        Nothing runs meanwhile. `run` must not allocate, copy to the host or wait.
        """
        try:
            with self._capturing as stream:
                stream.begin_capture()
                try:
                    run()
                finally:
                    graph = stream.end_capture()
        except RuntimeError as error:  # what CuPy and cuDNN both raise when a launch fails
            log.warning("CUDA could not record a graph, so kernels are launched one by one: %s", error)
            return run
        return graph.launch

    def has_nccl(self) -> bool:
        return bool(_nccl().available)

    def adder(
        self, rank: int, count: int, gather: Callable[[Any], list[Any]]
    ) -> Callable[[Sequence[Array]], None]:
        """A function that sums contiguous float32 arrays over `count` processes, each with its own card."""
        nccl = _nccl()
        meeting = gather(nccl.get_unique_id() if rank == 0 else None)[0]
        with self.selected():
            peers = nccl.NcclCommunicator(count, meeting, rank)

        def add_up(arrays: Sequence[Array]) -> None:
            with self.selected():
                stream = cupy.cuda.get_current_stream().ptr
                nccl.groupStart()
                for x in arrays:
                    peers.allReduce(x.data.ptr, x.data.ptr, x.size, nccl.NCCL_FLOAT32, nccl.NCCL_SUM, stream)
                nccl.groupEnd()

        return add_up


def _nccl() -> ModuleType:
    """Importing it loads a large library."""
    return import_module("cupy.cuda.nccl")
