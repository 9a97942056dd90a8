"""cuDNN's three convolutions, through nvidia-cudnn-frontend.

Tensors are all float32 or all bfloat16, contiguous and aligned to 16 bytes: x and y are
(N, H, W, C), and w is (filters, size, size, channels per group). cuDNN finds the number of groups
from these shapes. ops.py has padded the channels already.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice
from types import ModuleType
from typing import Any, NamedTuple

import cupy
from cuda.pathfinder import load_nvidia_dynamic_lib

from pydarknet.backends.geometry import Window
from pydarknet.backends.reference import Array
from pydarknet.errors import DeviceError

X, W, Y = 1, 2, 3  # cuDNN's identifiers for the tensors
CANDIDATES = 8  # engines that are timed for each shape, in the order of cuDNN's heuristics

# Engines to leave out, by their numerical notes. With float32 data, tensor cores mean TF32.
BARRED = {
    "bf16": ("DOWN_CONVERT_INPUTS",),
    "tf32": ("DOWN_CONVERT_INPUTS",),
    "fp32": ("DOWN_CONVERT_INPUTS", "TENSOR_CORE", "FFT", "WINOGRAD_TILE_13x13"),
}


@cache
def load_cudnn() -> ModuleType:
    """The frontend opens these libraries by bare name, which finds pip's copies only once they are loaded."""
    for name in "cudart", "nvrtc", "cublasLt", "cudnn":
        with suppress(RuntimeError):  # the frontend has a search of its own, and says what it lacks
            load_nvidia_dynamic_lib(name)
    import cudnn

    return cudnn


class Engine(NamedTuple):
    graph: Any
    plan: int
    workspace: int  # bytes


class Convolutions:
    def __init__(self, precision: str, workspace_limit: int) -> None:
        self.cudnn = load_cudnn()
        self._handle = self.cudnn.create_handle()
        self._precision, self._workspace_limit = precision, workspace_limit
        self._engines: dict[tuple[Any, ...], Engine] = {}

    def run(
        self, result: str, window: Window, x: Array, w: Array, y: Array, workspace: Callable[[int], Array]
    ) -> None:
        """Overwrite `result` ("x", "w" or "y") from the other two: y = x ⋆ w, or either of its gradients.

        The first call for a shape times several engines. workspace(bytes) lends memory.
        """
        addresses = {X: x.data.ptr, W: w.data.ptr, Y: y.data.ptr}
        key = result, window, x.shape, w.shape, y.shape
        if key not in self._engines:
            graph = describe(self.cudnn, self._precision, *key, handle=self._handle)
            timed = list(islice(self._timed_engines(graph, addresses), CANDIDATES))
            if not timed:
                raise DeviceError(
                    f"cuDNN {self.cudnn.backend_version_string()} has no {self._precision} engine for "
                    f"filters {w.shape} on maps {x.shape}; use -device cpu"
                )
            self._engines[key] = min(timed, key=lambda pair: pair[0])[1]
        engine = self._engines[key]
        self._execute(engine, addresses, workspace(engine.workspace))

    def _timed_engines(self, graph: Any, addresses: dict[int, int]) -> Iterator[tuple[float, Engine]]:
        cudnn = self.cudnn
        graph.build_operation_graph()
        graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
        graph.deselect_numeric_notes(
            [getattr(cudnn.numerical_note, note) for note in BARRED[self._precision]]
        )
        graph.deselect_behavior_notes([cudnn.behavior_note.RUNTIME_COMPILATION])  # a second or more each
        graph.deselect_workspace_greater_than(self._workspace_limit)
        for plan in range(graph.get_execution_plan_count()):
            try:
                graph.build_plan_at_index(plan)
                engine = Engine(graph, plan, graph.get_workspace_size_plan_at_index(plan))
                milliseconds = self._time(engine, addresses)
            except (cudnn.cudnnGraphNotSupportedError, RuntimeError, MemoryError):
                continue  # deselected, or not able to run after all
            yield milliseconds, engine

    def _time(self, engine: Engine, addresses: dict[int, int]) -> float:
        workspace = cupy.empty(engine.workspace + 1, cupy.uint8)
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        for event in start, end:  # the first round loads the engine's kernels, and is not timed
            for _ in range(2):
                self._execute(engine, addresses, workspace)
            event.record()
        end.synchronize()
        return float(cupy.cuda.get_elapsed_time(start, end))

    def _execute(self, engine: Engine, addresses: dict[int, int], workspace: Array) -> None:
        self.cudnn.set_stream(handle=self._handle, stream=cupy.cuda.get_current_stream().ptr)
        engine.graph.execute_plan_at_index(addresses, workspace.data.ptr, engine.plan, handle=self._handle)


def describe(
    cudnn: ModuleType,
    precision: str,
    result: str,
    window: Window,
    x: Sequence[int],
    w: Sequence[int],
    y: Sequence[int],
    handle: int,
) -> Any:
    """The frontend's graph of one convolution, for these shapes."""
    real = cudnn.data_type.FLOAT
    stored = cudnn.data_type.BFLOAT16 if precision == "bf16" else real
    graph = cudnn.pygraph(
        io_data_type=stored, intermediate_data_type=real, compute_data_type=real, handle=handle
    )
    layouts = {"x": _layout(x, X), "w": _layout(w, W), "y": _layout(y, Y)}
    given = {
        name: graph.tensor(data_type=stored, name=name, **layouts[name]) for name in "xwy" if name != result
    }
    geometry = {
        "pre_padding": [window.lead] * 2,
        "post_padding": [window.padding - window.lead] * 2,
        "stride": [window.stride_y, window.stride_x],
        "dilation": [window.dilation] * 2,
    }
    if result == "y":
        out = graph.conv_fprop(image=given["x"], weight=given["w"], **geometry)
    elif result == "x":
        out = graph.conv_dgrad(loss=given["y"], filter=given["w"], **geometry)
    else:
        out = graph.conv_wgrad(image=given["x"], loss=given["y"], **geometry)
    layout = layouts[result]
    out.set_output(True).set_dim(layout["dim"]).set_stride(layout["stride"]).set_uid(layout["uid"])
    graph.validate()
    return graph


def _layout(shape: Sequence[int], uid: int) -> dict[str, Any]:
    """cuDNN lists axes as (N, C, H, W), whatever their order in memory."""
    n, h, w, c = shape
    return {"dim": [n, c, h, w], "stride": [math.prod(shape[1:]), 1, w * c, c], "uid": uid}
