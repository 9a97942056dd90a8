"""cuDNN's three convolutions, through nvidia-cudnn-frontend.

Tensors are all float32 or all bfloat16, contiguous and aligned to 16 bytes: x and y are
(N, H, W, C), and w is (filters, size, size, channels per group). cuDNN finds the number of groups
from these shapes. ops.py has padded the channels already.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from types import ModuleType
from typing import Any

import cupy
from cuda.pathfinder import load_nvidia_dynamic_lib

from pydarknet.backends.cuda.tuning import Engine, Tuner
from pydarknet.backends.geometry import Window
from pydarknet.backends.reference import Array
from pydarknet.errors import DeviceError

Work = Callable[[], object]

X, W, Y = 1, 2, 3  # cuDNN's identifiers for the tensors

# Engines to leave out, by their numerical notes. With float32 data, tensor cores mean TF32.
# FFT and Winograd engines lose several bits too.
BARRED = {
    "bf16": ("DOWN_CONVERT_INPUTS", "REDUCED_PRECISION_REDUCTION"),
    "tf32": ("DOWN_CONVERT_INPUTS",),
    "fp32": ("DOWN_CONVERT_INPUTS", "TENSOR_CORE", "FFT", "WINOGRAD"),
}


@cache
def load_cudnn() -> ModuleType:
    """The frontend opens these libraries by bare name, which finds pip's copies only once they are loaded."""
    for name in "cudart", "nvrtc", "cublasLt", "cudnn":
        with suppress(RuntimeError):  # the frontend has a search of its own, and says what it lacks
            load_nvidia_dynamic_lib(name)
    import cudnn

    return cudnn


class Convolutions:
    def __init__(
        self, precision: str, workspace_limit: int, capture: Callable[[Work], Work] | None, setup: object
    ) -> None:
        """With `capture`, only engines that can be part of a CUDA graph are chosen."""
        self.cudnn = load_cudnn()
        self._handle = self.cudnn.create_handle()
        self._precision, self._workspace_limit, self._capture = precision, workspace_limit, capture
        self._tuner = Tuner((setup, workspace_limit, capture is not None))
        self._engines: dict[tuple[Any, ...], Engine] = {}

    def run(
        self, result: str, window: Window, x: Array, w: Array, y: Array, workspace: Callable[[int], Array]
    ) -> None:
        """Overwrite `result` ("x", "w" or "y") from the other two: y = x ⋆ w, or either of its gradients.

        The first call for a shape chooses an engine. workspace(bytes) lends memory.
        """
        addresses = {X: x.data.ptr, W: w.data.ptr, Y: y.data.ptr}
        key = result, window, x.shape, w.shape, y.shape
        if key not in self._engines:
            try:
                graph = describe(self._precision, *key, handle=self._handle)
                candidates = engines(graph, self._precision, self._workspace_limit)
                self._engines[key] = self._tuner.choose(key, candidates, partial(self._time, addresses))
            except (self.cudnn.cudnnGraphNotSupportedError, RuntimeError, MemoryError) as error:
                raise DeviceError(
                    f"cuDNN {self.cudnn.backend_version_string()} cannot run filters {w.shape} on maps "
                    f"{x.shape} in {self._precision}: {error}. Try another -precision, or -nogpu"
                ) from error
            cupy.get_default_memory_pool().free_all_blocks()  # the engines' workspaces can add up to many GB
        engine = self._engines[key]
        self._execute(engine, addresses, workspace(engine.workspace))

    def _time(self, addresses: dict[int, int], engine: Engine) -> float:
        """As a graph, since Python takes longer to launch a small convolution than the GPU to run it."""
        execute = partial(self._execute, engine, addresses, cupy.empty(engine.workspace + 1, cupy.uint8))
        execute()  # which loads the engine's kernels
        replay = self._capture(lambda: (execute(), execute())) if self._capture else execute
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        for event in start, end:  # the first replay uploads the graph, and is not timed
            replay()
            event.record()
        end.synchronize()
        return float(cupy.cuda.get_elapsed_time(start, end))

    def _execute(self, engine: Engine, addresses: dict[int, int], workspace: Array) -> None:
        self.cudnn.set_stream(handle=self._handle, stream=cupy.cuda.get_current_stream().ptr)
        try:
            engine.graph.execute_plan_at_index(
                addresses, workspace.data.ptr, engine.plan, handle=self._handle
            )
        except self.cudnn.cudnnGraphNotSupportedError as error:  # which is not a RuntimeError
            raise RuntimeError(str(error)) from error


def engines(graph: Any, precision: str, workspace_limit: int) -> Iterator[Engine]:
    """Those that may run a graph in this precision, the likeliest to be fast first."""
    cudnn = load_cudnn()
    graph.build_operation_graph()
    graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
    graph.deselect_numeric_notes([getattr(cudnn.numerical_note, note) for note in BARRED[precision]])
    graph.deselect_behavior_notes([cudnn.behavior_note.RUNTIME_COMPILATION])  # a second or more each
    graph.deselect_workspace_greater_than(workspace_limit)
    for plan in range(graph.get_execution_plan_count()):
        try:
            graph.build_plan_at_index(plan)
        except (cudnn.cudnnGraphNotSupportedError, RuntimeError):
            continue  # deselected, or not for these shapes
        yield Engine(
            graph, plan, graph.get_plan_name_at_index(plan), graph.get_workspace_size_plan_at_index(plan)
        )


def describe(
    precision: str,
    result: str,
    window: Window,
    x: Sequence[int],
    w: Sequence[int],
    y: Sequence[int],
    **target: Any,
) -> Any:
    """The frontend's graph of one convolution. `target` is a `handle`, or a GPU's `device_property`."""
    cudnn = load_cudnn()
    real = cudnn.data_type.FLOAT
    stored = cudnn.data_type.BFLOAT16 if precision == "bf16" else real
    graph = cudnn.pygraph(io_data_type=stored, intermediate_data_type=real, compute_data_type=real, **target)
    layouts = {"x": _layout(x, X), "w": _layout(w, W), "y": _layout(y, Y)}
    given = {
        name: graph.tensor(data_type=stored, name=name, **layouts[name]) for name in "xwy" if name != result
    }
    geometry = {
        "pre_padding": [window.pad_before] * 2,
        "post_padding": [window.padding - window.pad_before] * 2,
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
