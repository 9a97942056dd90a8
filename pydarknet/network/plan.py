"""Recorded passes, given memory and compiled. All of a network's plans share one arena."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from pydarknet.backends.reference import Array, Ops
from pydarknet.backends.tape import Tensor, tensors_in
from pydarknet.errors import DeviceError
from pydarknet.layers.passes import PlanKey, State
from pydarknet.network.architecture import Architecture
from pydarknet.network.recording import NetworkPass

LEAST_CAPACITY = 128  # truths per image. A fuller image makes a new plan, with twice the room
MAX_PLANS = 24  # more than the sizes of random=1, with room for evaluation


class Plan:
    """Write the inputs, call `run`, and read the results before any other plan is written to."""

    def __init__(self, recorded: NetworkPass, arena: Array, offsets: dict[Tensor, int]) -> None:
        self.recorded, self._ops = recorded, recorded.backend
        self._arena, self._offsets = arena, offsets
        self._arrays: dict[Tensor, Array] = {}
        self.calls = recorded.tape.bind(self.array)
        self.run = self._ops.compile(self.calls)

    def array(self, tensor: Tensor) -> Array:
        if tensor not in self._arrays:
            self._arrays[tensor] = tensor.array(self._arena, self._offsets)
        return self._arrays[tensor]

    def write(self, tensor: Tensor, values: np.ndarray) -> None:
        self._ops.write(self.array(tensor), values)

    def read(self, tensor: Tensor) -> np.ndarray:
        """A contiguous copy on the host."""
        values = self._ops.to_host(array := self.array(tensor))
        return np.array(values, order="C", copy=True if values is array else None)


class Planner:
    def __init__(self, architecture: Architecture, ops: Ops, states: Sequence[State], keep: bool) -> None:
        self.architecture, self.ops, self.states, self.keep = architecture, ops, states, keep
        self._arena = ops.zeros(0, np.uint8)
        self._plans: dict[PlanKey, Plan] = {}  # the least recently used first
        self._head_options: list[Any] = []  # as the plans recorded them

    def plan(self, key: PlanKey) -> Plan:
        options = [_comparable(value) for head in self.architecture.heads for value in vars(head).values()]
        if options != self._head_options:
            self._plans.clear()
            self._head_options = options
        plan = self._plans.pop(key, None) or self.compile(self._record(key, self.states))
        self._plans[key] = plan
        if len(self._plans) > MAX_PLANS:
            del self._plans[next(iter(self._plans))]
        return plan

    def compile(self, recorded: NetworkPass) -> Plan:
        offsets, size = recorded.tape.lay_out(reuse=not self.keep)
        if size > len(self._arena):
            self._plans.clear()  # they point into the arena that is too small
            self._arena = self.ops.zeros(0, np.uint8)
            if size > (free := self.ops.free_bytes()):
                key = recorded.key
                raise DeviceError(
                    f"{self.architecture.path} needs {size / 1e9:.1f} GB for {key.images} images of "
                    f"{key.size} at once, and {free / 1e9:.1f} GB is free; "
                    "use a smaller size or, in training, more subdivisions"
                )
            self._arena = self.ops.zeros(size, np.uint8)
        return Plan(recorded, self._arena, offsets)

    def arena_bytes(self, key: PlanKey) -> int:
        """What the pass's tensors would take. Nothing is allocated."""
        absent: State = defaultdict(lambda: None)
        tape = self._record(key, [absent] * len(self.states)).tape
        return tape.lay_out(reuse=not self.keep)[1] + self.ops.scratch_bytes(tape.calls)

    def _record(self, key: PlanKey, states: Sequence[State]) -> NetworkPass:
        recorded = NetworkPass(key, self.architecture, states, self.ops)
        recorded.record(fuse=not self.keep)
        if recorded.measures:
            recorded.tape.results += recorded.statistics.values()
            return recorded
        wanted = [recorded.saved[head.index] for head in self.architecture.heads]
        recorded.tape.results += tensors_in(wanted or recorded.outputs[recorded.layers[-1].index])
        return recorded


def _comparable(value: Any) -> Any:
    return value.tobytes() if isinstance(value, np.ndarray) else value
