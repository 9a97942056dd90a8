"""One GPU, through CuPy: its memory, its kernels, its graphs and its links to other GPUs.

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

from pydarknet.backends.cuda import UnsupportedPrecision
from pydarknet.backends.cuda.convolutions import Convolutions, load_cudnn
from pydarknet.backends.cuda.driver import describe_driver
from pydarknet.backends.cuda.translate import OPTIONS
from pydarknet.backends.reference import Array
from pydarknet.errors import DeviceError

Size = tuple[int, int, int]

WORKSPACES = 16  # a cuDNN engine may borrow one such part of the GPU's memory


class Device:
    xp = cupy

    def __init__(self, index: int, precision: str) -> None:
        self._device = cupy.cuda.Device(index)
        self._modules: dict[str, Any] = {}
        properties = cupy.cuda.runtime.getDeviceProperties(index)
        self.index, self.name, self.precision = index, properties["name"].decode(), precision
        if precision == "bf16" and properties["major"] < 8:  # `compute_capability` would select GPU 0
            raise UnsupportedPrecision(
                f"{self.name} is older than Ampere, and has no bf16; use -precision fp32"
            )
        self.address_on_bus = self._device.pci_bus_id
        self.workspace_limit = properties["totalGlobalMem"] // WORKSPACES
        self.versions = _versions()
        self.setup = self.name, self.address_on_bus, precision, self.versions  # what a self-check holds for
        self._convolutions: dict[bool, Convolutions] = {}
        with self.selected():
            self._capturing = cupy.cuda.Stream(non_blocking=True)
            self._side = cupy.cuda.Stream(non_blocking=True)

    def convolutions(self, graphs: bool) -> Convolutions:
        """cuDNN is opened on first use, since the plain path works without it. The GPU must be selected."""
        if graphs not in self._convolutions:
            capture = self.capture if graphs else None
            self._convolutions[graphs] = Convolutions(
                self.precision, self.workspace_limit, capture, self.setup
            )
        return self._convolutions[graphs]

    @contextmanager
    def selected(self) -> Iterator[None]:
        """Make this the thread's current GPU, and then go back to the one that it was using, if any.

        A thread that has used none seems to be on GPU 0. Going "back" there would open that GPU too,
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
        """A new array on the GPU. CuPy copies to pinned memory now, and the stream reads that in turn.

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

    def used_bytes(self) -> int:
        """By this process's arrays."""
        with self.selected():
            return int(cupy.get_default_memory_pool().used_bytes())

    def launch(self, source: str, name: str, grid: Size, block: Size, arguments: Sequence[Any]) -> None:
        """The source is compiled on first use, and CuPy keeps the result on disk."""
        if source not in self._modules:
            self._modules[source] = cupy.RawModule(code=source, options=OPTIONS)
        try:
            kernel = self._modules[source].get_function(name)
        except cupy.cuda.compiler.CompileException as error:
            raise DeviceError(f"CUDA cannot build the kernel {name} for {self.name}: {error}") from error
        kernel(grid, block, tuple(arguments))

    def capture(self, run: Callable[[], Any]) -> Callable[[], None]:
        """Record what `run` launches as a CUDA graph, and return the function that replays it.

        Nothing runs meanwhile. `run` must not allocate, copy to the host or wait. A failure is a
        RuntimeError, from CuPy and cuDNN alike.
        """
        with self._capturing as stream:
            stream.begin_capture()
            try:
                run()
            finally:
                graph = stream.end_capture()
        return graph.launch

    def has_nccl(self) -> bool:
        return bool(_nccl().available)

    def nccl_id(self) -> Any:
        return _nccl().get_unique_id()

    def nccl_adder(self, rank: int, count: int, nccl_id: Any) -> Callable[[Sequence[Array]], None]:
        """A function that sums contiguous float32 arrays over `count` processes, each with its own GPU.

        This returns only when all of them have called it, with one process's `nccl_id`.
        """
        nccl = _nccl()
        with self.selected():
            peers = nccl.NcclCommunicator(count, nccl_id, rank)

        def add_up(arrays: Sequence[Array]) -> None:
            with self.selected():
                stream = cupy.cuda.get_current_stream().ptr
                nccl.groupStart()
                for x in arrays:
                    peers.allReduce(x.data.ptr, x.data.ptr, x.size, nccl.NCCL_FLOAT32, nccl.NCCL_SUM, stream)
                nccl.groupEnd()

        return add_up


def _versions() -> dict[str, str]:
    """Of the libraries that are really loaded, which need not be those that pip installed."""
    sources = {
        "driver": describe_driver,
        "CuPy": lambda: cupy.__version__,
        "CUDA runtime": cupy.cuda.runtime.runtimeGetVersion,
        "NVRTC": lambda: ".".join(map(str, cupy.cuda.nvrtc.getVersion())),
        "cuDNN": lambda: load_cudnn().backend_version_string(),
        "cuDNN frontend": lambda: load_cudnn().__version__,
    }
    found = {}
    for name, version in sources.items():
        try:
            found[name] = str(version())
        except (ImportError, OSError, RuntimeError) as error:
            found[name] = f"not loaded ({error})".splitlines()[0]
    return found


def _nccl() -> ModuleType:
    """Importing it loads a large library."""
    return import_module("cupy.cuda.nccl")
