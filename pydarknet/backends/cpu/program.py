"""Run a list of launches on a team of threads, without returning to Python in between.

Each launch's tasks are split into one contiguous range for each thread, so that neighbouring tasks
use the same core's cache. A thread that has done its own range steals from the others. The next
launch starts when all tasks are done, not when all threads have arrived, so a descheduled thread
that holds no task delays nothing. Tasks write to separate places, so the result does not depend on
which thread ran which.

Numba's own thread pools are not used, so its threading layer does not matter.
"""

import sys
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from pydarknet.backends.cpu.kernel import ENTRY, Launch
from pydarknet.backends.cpu.machine import LINE, NR, X86
from pydarknet.backends.cpu.vector import I32, call
from pydarknet.jit import compiled
from pydarknet.resources import ThreadPool

SPINS = 200  # before a waiting thread starts to yield its core
FLUSH_DENORMALS = 0x8040  # in x86's MXCSR. Late in training they would cost 100 cycles each


def aligned_zeros(count: int, dtype: Any = np.float32) -> np.ndarray:
    """A flat array that starts on a cache line, with room for kernels to read a panel past its end."""
    size = count * np.dtype(dtype).itemsize
    memory = np.zeros(size + 4 * (LINE + NR), np.uint8)
    return memory[-memory.ctypes.data % (4 * LINE) :][:size].view(dtype)


class Team:
    """The calling thread and threads − 1 workers. It runs one program at a time."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._workers = ThreadPool(threads - 1, "pydarknet-cpu")
        self._scratch = [aligned_zeros(0)] * threads

    def run(self, table: np.ndarray, scratch: int) -> None:
        if scratch > len(self._scratch[0]):
            self._scratch = [aligned_zeros(scratch) for _ in range(self.threads)]
        counters = np.zeros((len(table), self.threads + 1, LINE), np.int32)
        try:
            for thread in range(1, self.threads):  # not awaited: one that starts late finds no task left
                self._workers.submit(_work, table, counters, thread, self._scratch[thread])
        finally:  # even after Ctrl-C, all tasks must be done when this returns
            _work(table, counters, 0, self._scratch[0])


class Program:
    def __init__(self, launches: Sequence[Launch], team: Team) -> None:
        self.launches, self._team = launches, team  # the launches keep their arrays alive
        words = [launch.kernel.words(launch.arguments) for launch in launches]
        self._words = np.array([word for row in words for word in row], np.int64)
        addresses = accumulate((8 * len(row) for row in words), initial=self._words.ctypes.data)
        rows = zip(launches, addresses, strict=False)
        self._table = np.array([(each.kernel.native.address, each.tasks, at) for each, at in rows], np.int64)
        self._scratch = max((launch.scratch for launch in launches), default=0)

    def __call__(self) -> None:
        self._team.run(self._table, self._scratch)


@compiled
def _work(table: np.ndarray, counters: np.ndarray, me: int, scratch: np.ndarray) -> None:
    """counters[launch, t] counts the tasks taken from thread t's range, and the last counts those done."""
    threads = counters.shape[1] - 1
    mode = _float_mode(-1)
    _float_mode(mode | FLUSH_DENORMALS)
    for launch in range(len(table)):
        address, tasks, words = table[launch, 0], table[launch, 1], table[launch, 2]
        base = counters.ctypes.data + launch * counters.strides[0]
        previous, done = -1, 0
        for step in range(threads):
            owner = (me + step) % threads
            first, end = tasks * owner // threads, tasks * (owner + 1) // threads
            taken = base + owner * counters.strides[1]
            while first + _atomic_read(taken) < end:
                task = first + _atomic_add(taken, 1)
                if task < end:
                    _call_kernel(address, words, task, previous, scratch.ctypes.data)
                    previous, done = task, done + 1

        finished, spins = base + threads * counters.strides[1], 0
        if done:
            _atomic_add(finished, done)
        while _atomic_read(finished) < tasks:
            _wait(spins > SPINS)
            spins += 1
    _float_mode(mode)


@intrinsic
def _call_kernel(typing: Any, address: Any, words: Any, task: Any, previous: Any, scratch: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        kinds = [context.get_value_type(kind) for kind in ENTRY.args]
        function = builder.inttoptr(values[0], ir.FunctionType(ir.VoidType(), kinds).as_pointer())
        words, scratch = builder.inttoptr(values[1], kinds[0]), builder.inttoptr(values[4], kinds[3])
        builder.call(function, [words, values[2], values[3], scratch])

    return types.void(*[types.int64] * 5), emit


@intrinsic
def _atomic_add(typing: Any, address: Any, amount: Any) -> Any:
    """Returns the value before."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.atomic_rmw("add", builder.inttoptr(values[0], I32.as_pointer()), values[1], "acq_rel")

    return types.int32(types.int64, types.int32), emit


@intrinsic
def _atomic_read(typing: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(builder.inttoptr(values[0], I32.as_pointer()), "acquire", 4)

    return types.int32(types.int64), emit


@intrinsic
def _wait(typing: Any, yield_core: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        with builder.if_then(values[0]):
            call(builder, "SwitchToThread" if sys.platform == "win32" else "sched_yield", I32)
        if X86:
            call(builder, "llvm.x86.sse2.pause", ir.VoidType())

    return types.void(types.boolean), emit


@intrinsic
def _float_mode(typing: Any, mode: Any) -> Any:
    """Set MXCSR, unless `mode` is negative, and return it. Arm handles denormals at full speed."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        cell = cgutils.alloca_once_value(builder, values[0])
        if X86:
            with builder.if_then(builder.icmp_signed(">=", values[0], I32(0))):
                call(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), cell)
            call(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), cell)
        return builder.load(cell)

    return types.int32(types.int32), emit
