"""Devices for tests: a real GPU, or a stand-in that runs the same kernel sources on the host.

The stand-in checks indexing, arguments, barriers and the order of launches. It has no cuDNN, no
CuPy and no real graphs, so a pass on it says nothing of those, and is not a pass on a GPU.
"""

import ctypes
import os
import re
import shutil
import subprocess
import threading
from contextlib import contextmanager, nullcontext
from functools import cache
from hashlib import sha256
from pathlib import Path

import numpy as np
import pytest

from pydarknet.activations import Activation
from pydarknet.backends.cuda import UnsupportedPrecision, count_gpus, open_gpu
from pydarknet.backends.cuda.ops import CudaOps
from pydarknet.backends.geometry import Convolution
from pydarknet.backends.reference import Ops
from pydarknet.errors import DeviceError

DEVICES = ["kernels-on-host", "on-gpu"]

FLAGS = (
    "-std=c++17 -O1 -shared -fPIC -U_FORTIFY_SOURCE"
    " -fno-gnu-unique"  # or all builds would use the first one's __shared__ arrays, whatever their sizes
    " -fsanitize=alignment -fsanitize-undefined-trap-on-error"  # a misaligned load traps, as on a GPU
)


def open_device(name, precision="fp32"):
    """The fast backend for one of DEVICES, with no self-check, or a skip that gives the reason."""
    if name == "on-gpu":
        try:
            count_gpus()
        except DeviceError as error:
            pytest.skip(f"no GPU: {str(error).splitlines()[0]:.70}")
        try:
            return CudaOps(open_gpu(0, precision))
        except UnsupportedPrecision as error:
            pytest.skip(str(error))
    if not shutil.which("g++"):
        pytest.skip("running kernels on the host needs g++")
    return CudaOps(HostDevice(precision))


@cache
def build_for_host(source):
    """Libraries are kept in __pycache__, by their source."""
    exports = "".join(f"EXPORT({name})\n" for name in re.findall(r"^KERNEL (\w+)", source, re.MULTILINE))
    text = Path(__file__).with_name("host.h").read_text() + source + exports
    library = Path(__file__).with_name("__pycache__") / f"{sha256((FLAGS + text).encode()).hexdigest()}.so"
    if not library.exists():
        library.parent.mkdir(exist_ok=True)
        partial = library.with_suffix(f".{os.getpid()}")
        command = ["g++", *FLAGS.split(), "-Wl,-Bsymbolic", "-o", partial, "-xc++", "-"]
        built = subprocess.run(command, input=text, text=True, capture_output=True)
        assert built.returncode == 0, built.stderr
        partial.replace(library)
    return ctypes.CDLL(str(library))


class HostDevice:
    xp = np
    name, index, address_on_bus, workspace_limit = "a stand-in on the host", 0, "host", 0
    selected = nullcontext

    def __init__(self, precision="fp32"):
        self.precision = precision
        self.versions, self.setup = {}, (self.name, precision)
        self.memory = 2**32
        self.graphs = []  # for each capture, the names of its launches
        self._recording = None
        self._thread, self._side = threading.local(), []

    def convolutions(self, graphs):
        return self

    def address(self, array):
        return array.ctypes.data

    @contextmanager
    def side_stream(self):
        """Its work is put off for as long as CUDA may put it off: until the streams are joined."""
        self._thread.aside = True
        yield
        self._thread.aside = False

    def join_streams(self):
        work, self._side = self._side, []  # which keeps what was sent alive to the end
        for run in work:
            run()

    def send(self, array):
        pinned, sent = array.copy(), np.zeros_like(array)
        self._submit("upload", lambda: np.copyto(sent, pinned))
        return sent

    def download(self, array):
        return array.copy()

    def upload(self, out, array):
        assert (out.shape, out.dtype, out.flags.c_contiguous) == (array.shape, array.dtype, True)
        out[...] = array

    def wait(self):
        pass

    def has_nccl(self):
        return False

    def free_bytes(self):
        return self.memory

    def used_bytes(self):
        return 0

    def launch(self, source, name, grid, block, arguments):
        assert min(grid) > 0 and max(grid[1:]) < 2**16 and np.prod(block) <= 1024
        values = [np.array(argument) for argument in arguments]
        assert all(value.size == 1 for value in values)

        def run():
            status = getattr(build_for_host(source), f"launch_{name}")(
                (ctypes.c_uint * 6)(*grid, *block),
                (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values)),
                (ctypes.c_int * (len(values) + 1))(*(value.nbytes for value in values), 0),
            )
            assert status != 1, f"the arguments do not fit {name}"
            assert status != 2, f"not every thread of {name} reaches a barrier"

        self._submit(name, run)

    def capture(self, run):
        """As in a CUDA graph, arguments and addresses are fixed now, and only launches are replayed."""
        self._recording = launches = []
        run()
        self._recording = None
        self.graphs.append([name for name, _ in launches])
        return lambda: [launch() for _, launch in launches]

    def run(self, result, window, x, w, y, workspace):
        """The reference's arithmetic, on the terms of `Convolutions.run`."""
        assert all(array.flags.c_contiguous and array.ctypes.data % 16 == 0 for array in (x, w, y))
        assert {x.dtype.name, w.dtype.name, y.dtype.name} == {
            "bfloat16" if self.precision == "bf16" else "float32"
        }
        if x.shape[3] == w.shape[3]:  # one group
            assert all(array.shape[3] * array.itemsize % 16 == 0 for array in (x, w, y))
        conv, ops, spare = (
            Convolution(window, x.shape[3], len(w), x.shape[3] // w.shape[3]),
            Ops(),
            workspace(64),
        )

        def run():
            spare[...] = 255
            wide_x, weights, wide_y = (array.astype(np.float32) for array in (x, w.transpose(0, 3, 1, 2), y))
            filters = ops.new_filters(conv, False)
            if result == "w":
                weights[...] = 0
                ops.conv_gradient(conv, wide_x, wide_y, filters)
                ops.collect_gradient(conv, filters, weights)
                w[...] = weights.transpose(0, 2, 3, 1)
                return
            ops.pack_filters(conv, False, weights, None, filters)
            if result == "y":
                ops.conv_forward(conv, wide_x, filters, None, Activation.LINEAR, None, y)
            else:
                ops.conv_backward(conv, wide_y, filters, None, x)

        self._submit(f"cudnn {result}", run)

    def _submit(self, name, run):
        if getattr(self._thread, "aside", False):
            self._side.append(run)
        elif self._recording is None:
            run()
        else:
            self._recording.append((name, run))


class IdleDevice(HostDevice):
    """Runs nothing, and notes the source of each translated kernel."""

    sources = ()

    def launch(self, source, name, grid, block, arguments):
        if name == "each" and source not in self.sources:
            self.sources += (source,)

    def run(self, *arguments):
        pass
