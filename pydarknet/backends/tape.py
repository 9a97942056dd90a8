"""Record operations on placeholders, then give the placeholders addresses in one arena.

A placeholder lives from the first operation that names it to the last. Two that never live at the
same time may share memory, so nobody frees anything, and nothing is allocated while a pass runs.
Small tensors share only with others of their size. Threads divide those alike, so a core writes to
lines that it wrote before, and need not take them from another core.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, cast

import numpy as np

from pydarknet.backends.reference import Array, Call, Ops

ALIGNMENT = 256  # bytes: whole cache lines, and what cuDNN asks for
CACHED = 2**23  # bytes. A smaller tensor is likely to be in some core's cache when its memory is reused
SPARE = 2**26  # the most bytes that are spent on keeping sizes apart


class Tensor:
    """A placeholder for an array: memory of its own, or a view of another placeholder."""

    def __init__(self, shape: tuple[int, ...], dtype: type) -> None:
        self.shape, self.dtype = shape, dtype
        self._base: Tensor | None = None
        self._view: Callable[[Array], Array] = lambda array: array

    def view(self, view: Callable[[Array], Array]) -> "Tensor":
        """A placeholder for view(array), which must not copy."""
        tensor = Tensor(view(np.broadcast_to(False, self.shape)).shape, self.dtype)
        tensor._base, tensor._view = self, view
        return tensor

    def __getitem__(self, key: Any) -> "Tensor":
        return self.view(lambda array: array[key])

    def flat(self) -> "Tensor":
        """Only for a tensor that is contiguous."""
        return self.view(lambda array: array.reshape(-1))

    def channels_first(self) -> "Tensor":
        return self.view(lambda array: array.transpose(0, 3, 1, 2))

    def channels_last(self) -> "Tensor":
        return self.view(lambda array: array.transpose(0, 2, 3, 1))

    def move_into(self, place: "Tensor") -> bool:
        """Become `place`, so that even operations already recorded write there. A view cannot."""
        if self._base is not None:
            return False
        self._base = place
        return True

    @property
    def root(self) -> "Tensor":
        return self if self._base is None else self._base.root

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def array(self, arena: Array, offsets: dict["Tensor", int]) -> Array:
        if self._base is not None:
            return self._view(self._base.array(arena, offsets))
        return arena[offsets[self] :][: self.nbytes].view(self.dtype).reshape(self.shape)


class Tape:
    """`tape.ops` has the methods of `Ops`, but only notes each call."""

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.ops = cast(Ops, _Recorder(self.calls))
        self.inputs: list[Tensor] = []  # written before the first call
        self.results: list[Tensor] = []  # read after the last

    def lay_out(self, reuse: bool = True) -> tuple[dict[Tensor, int], int]:
        """An offset for each tensor with memory of its own, and the bytes that they all take."""
        uses = [self.inputs, *(arguments for _, arguments in self.calls), self.results]
        first: dict[Tensor, int] = {}
        last: dict[Tensor, int] = {}
        for time, arguments in enumerate(uses):
            for tensor in tensors_in(arguments):
                first.setdefault(tensor.root, time)
                last[tensor.root] = time if reuse else len(uses)

        lives = [Life(tensor, born, last[tensor]) for tensor, born in first.items()]
        by_size = defaultdict(list)
        for life in lives:
            by_size[min(life.tensor.nbytes, CACHED)].append(life)
        tight, apart = _first_fit([lives]), _first_fit(by_size.values())
        return apart if apart[1] <= min(3 * tight[1], tight[1] + SPARE) else tight

    def bind(self, resolve: Callable[[Tensor], Array]) -> list[Call]:
        """The calls, with an array in place of each tensor."""
        return [(name, _replace(arguments, resolve)) for name, arguments in self.calls]


class Life(NamedTuple):
    tensor: Tensor
    first: int  # the times of its first and last use
    last: int


def _first_fit(groups: Iterable[list[Life]]) -> tuple[dict[Tensor, int], int]:
    """Each group gets a part of the arena to itself."""
    offsets, size = {}, 0
    for group in groups:
        base = size
        live: list[tuple[int, int, int]] = []  # start, end, last use
        for tensor, first, last in group:
            live = sorted(block for block in live if block[2] >= first)
            offset, length = base, (tensor.nbytes // ALIGNMENT + 1) * ALIGNMENT
            for start, end, _ in live:  # the first gap that is wide enough
                if start - offset >= length:
                    break
                offset = end
            live.append((offset, offset + length, last))
            offsets[tensor], size = offset, max(size, offset + length)
    return offsets, size


class _Recorder:
    def __init__(self, calls: list[Call]) -> None:
        self._calls = calls

    def __getattr__(self, name: str) -> Callable[..., None]:
        return lambda *arguments: self._calls.append((name, arguments))


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from tensors_in(item)


def _replace(value: Any, resolve: Callable[[Tensor], Array]) -> Any:
    if isinstance(value, Tensor):
        return resolve(value)
    if isinstance(value, tuple):
        items = [_replace(item, resolve) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    return value
