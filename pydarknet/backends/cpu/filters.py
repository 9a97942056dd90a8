"""How a convolution's filters and their gradient lie in memory, and which algorithm reads them.

Both are panels of NR output channels, zero past the last channel:

    filters    (group, panel, depth, NR)         depth is tap × input channel for the direct
                                                 algorithm, and input channel × tap for Winograd's
    gradient   (copy, group, panel, depth, NR)   depth is input channel × tap

The backward pass is a convolution too, from filters to channels, with the taps reversed.
A depthwise convolution counts as one group with one input channel, multiplied lane by lane.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pydarknet.backends.cpu.kernel import Launch, Task, ceil_div, kernel, offsets
from pydarknet.backends.cpu.machine import LANES, LINE, NR, STRIDED_WINOGRAD
from pydarknet.backends.cpu.vector import (
    load,
    load_some,
    prefetch,
    splat,
    store,
    store_some,
    transpose_square,
)
from pydarknet.backends.geometry import Convolution, Window
from pydarknet.jit import Floats, Ints, is_given, scalar

WINOGRAD_CHANNELS = 16  # with fewer on either side, the transforms cost more than they save
STRIDED_CHANNELS = 32  # the same for stride 2
COPY_PIXELS = 1024  # the fewest that make a copy of a gradient worth its cost
SMALL_GRADIENT = 2**14  # floats. Up to this, a copy costs next to nothing


class Layout(NamedTuple):
    """One direction of a convolution. Counts are for one group."""

    groups: int
    inputs: int
    outputs: int
    taps: int
    depthwise: bool
    winograd: bool

    @classmethod
    def of(cls, conv: Convolution, backward: bool = False) -> "Layout":
        window, taps = conv.window, conv.window.size**2
        if conv.groups == conv.channels == conv.filters:
            return cls(1, 1, conv.filters, taps, True, False)
        sides = conv.channels // conv.groups, conv.filters // conv.groups
        shape = window.size, window.stride_y, window.stride_x, window.dilation
        plain = shape == (3, 1, 1, 1) and min(sides) >= WINOGRAD_CHANNELS
        strided = shape == (3, 2, 2, 1) and min(sides) >= STRIDED_CHANNELS and not backward
        inputs, outputs = sides[::-1] if backward else sides
        return cls(conv.groups, inputs, outputs, taps, False, plain or (strided and STRIDED_WINOGRAD))

    @property
    def panels(self) -> int:
        return ceil_div(self.outputs, NR)

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return self.groups, self.panels, self.inputs * self.taps, NR


class Phase(NamedTuple):
    """out[y + i·step_y, x + j·step_x] = Σ over taps of in[i·stride_y + dy, j·stride_x + dx] · filter[tap]."""

    y: int
    x: int
    step_y: int
    step_x: int
    stride_y: int
    stride_x: int
    taps: list[tuple[int, int, int]]  # tap, dy, dx


def phases(window: Window, backward: bool) -> Iterator[Phase]:
    """Forward there is one. Backward, each position within a stride sees its own few taps."""
    strides = window.stride_y, window.stride_x
    reach = [k * window.dilation - window.pad_before for k in range(window.size)]
    taps = [(ky * window.size + kx, dy, dx) for ky, dy in enumerate(reach) for kx, dx in enumerate(reach)]
    if not backward:
        yield Phase(0, 0, 1, 1, *strides, taps)
        return
    for y, x in np.ndindex(strides):
        seen = [
            (tap, (y - dy) // window.stride_y, (x - dx) // window.stride_x)
            for tap, dy, dx in reversed(taps)
            if (y - dy) % window.stride_y == 0 and (x - dx) % window.stride_x == 0
        ]
        yield Phase(y, x, *strides, 1, 1, seen)


def pack(
    conv: Convolution, backward: bool, weights: np.ndarray, gain: np.ndarray | None, out: np.ndarray
) -> Launch:
    layout = Layout.of(conv, backward)
    swapped = backward and not layout.depthwise
    per_filter = weights[0].size

    order = [tap for phase in phases(conv.window, backward) for tap, _, _ in phase.taps]
    channel, place = np.indices((layout.inputs, layout.taps))
    rows = channel * layout.taps + place if layout.winograd else place * layout.inputs + channel
    rows = offsets(rows[:, np.argsort(order)])  # by input channel and tap, as the weights lie
    depth = layout.inputs * layout.taps
    runs = (layout.taps, per_filter, layout.taps) if swapped else (depth, 0, per_filter)
    shape = layout.panels, layout.outputs, depth, *runs, weights.size // layout.groups
    return _pack(layout.groups * layout.panels, weights, gain, *shape, rows, out, scratch=LANES * LANES)


@kernel
def _pack(
    task: Task,
    weights: Floats,
    gain: Floats,
    panels: int,
    outputs: int,
    depth: int,
    run: int,
    run_step: int,
    output_step: int,
    group_step: int,
    rows: Ints,
    out: Floats,
) -> None:
    """One panel. An output's weights are runs of adjacent values, transposed a square at a time."""
    group, first, square = task.number // panels, task.number % panels * NR, task.scratch
    for number in range(depth // run):
        for lane in range(0, min(NR, outputs - first), LANES):
            column, target = first + lane, out + (task.number * depth * NR + lane)
            source, count = (
                weights + (group * group_step + number * run_step + column * output_step),
                outputs - column,
            )
            factors = load_some(gain + (group * outputs + column), count) if is_given(gain) else splat(1)
            if output_step == 1:  # one weight for each output: they are a vector already
                store(target + rows[number] * NR, load_some(source, count) * factors)
                continue
            for start in range(0, run, LANES):
                for j in range(LANES):
                    some = run - start if j < count else 0
                    store(square + j * LANES, load_some(source + (j * output_step + start), some))
                transpose_square(square)
                for k in range(min(LANES, run - start)):
                    store(target + rows[number * run + start + k] * NR, load(square + k * LANES) * factors)


def collect(conv: Convolution, gradient: np.ndarray, updates: np.ndarray) -> Launch:
    layout = Layout.of(conv)
    sizes = layout.panels, layout.outputs, layout.inputs * layout.taps, len(gradient), gradient[0].size
    return _collect(layout.groups * layout.panels, gradient, *sizes, updates, scratch=LANES * LANES)


@kernel
def _collect(
    task: Task,
    gradient: Floats,
    panels: int,
    outputs: int,
    depth: int,
    copies: int,
    copy_step: int,
    updates: Floats,
) -> None:
    """One panel: add its copies, in order, to C's layout, and zero them."""
    group, first, square = task.number // panels, task.number % panels * NR, task.scratch
    for start in range(0, depth, LANES):
        for lane in range(0, min(NR, outputs - first), LANES):
            for k in range(min(LANES, depth - start)):
                at, total = gradient + ((task.number * depth + start + k) * NR + lane), splat(0)
                for copy in range(copies):
                    prefetch(at + (copy * copy_step + LANES * NR))
                    total += load(at + copy * copy_step)
                    store(at + copy * copy_step, splat(0))
                store(square + k * LANES, total)
            transpose_square(square)
            for j in range(min(LANES, outputs - first - lane)):
                row = updates + ((group * outputs + first + lane + j) * depth + start)
                prefetch(row + 2 * LINE)
                store_some(row, load_some(row, depth - start) + load(square + j * LANES), depth - start)


class Partition(NamedTuple):
    """How tasks divide a gradient: by input channels, by panels, and by pixels into separate copies."""

    channels: int  # in one task
    panels: int
    channel_parts: int
    panel_parts: int
    copies: int

    @classmethod
    def of(cls, layout: Layout, copies: int, pixels: int, threads: int) -> "Partition":
        """Each task packs its own inputs, so tasks are as large as cache and threads allow."""
        channels = min(layout.inputs, 128)
        panels = layout.panels if layout.depthwise else min(layout.panels, 256 // NR)
        while True:
            parts = ceil_div(layout.inputs, channels), ceil_div(layout.panels, panels)
            partition = cls(channels, panels, *parts, copies)
            if partition.is_enough(pixels, threads) or (panels == 1 and channels <= 32):
                return partition
            if panels > 1 and (panels * NR >= channels or channels <= 32):
                panels = ceil_div(panels, 2)
            else:
                channels = 32 if channels <= 64 else 64

    def is_enough(self, pixels: int, threads: int) -> bool:
        """Spare tasks let a fast thread help a slow one. A small map cannot pay for them."""
        is_even = self.tasks % threads == 0
        return self.tasks >= 4 * threads or (is_even and (threads == 1 or pixels < 4 * threads * COPY_PIXELS))

    @property
    def tasks(self) -> int:
        return self.copies * self.channel_parts * self.panel_parts


def gradient_copies(layout: Layout, pixels: int, threads: int) -> int:
    """Copies save packing the same inputs twice, but each must be added up and cleared."""
    size = layout.inputs * layout.taps * layout.panels * NR
    each = COPY_PIXELS if size > SMALL_GRADIENT else 1
    most = max(min(pixels // each, 2**21 // size), 1)
    whole = Partition.of(layout, 1, pixels, 1)
    enough = (n for n in range(1, most) if whole._replace(copies=n).is_enough(pixels, threads))
    return next(enough, most)


@scalar
def part_of(partition: Partition, task: int) -> tuple[int, int, int]:
    """A task's copy, first input channel and first output channel."""
    rest, panel_part = task // partition.panel_parts, task % partition.panel_parts
    channel_part, copy = rest % partition.channel_parts, rest // partition.channel_parts
    return copy, channel_part * partition.channels, panel_part * partition.panels * NR
