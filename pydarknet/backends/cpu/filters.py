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

from pydarknet.backends.cpu.kernel import Launch, ceil_div, kernel, offsets
from pydarknet.backends.cpu.machine import LINE, NR
from pydarknet.backends.geometry import Convolution, Window
from pydarknet.jit import Floats, Ints, is_given, scalar

WINOGRAD_CHANNELS = 16  # with fewer on either side, the transforms cost more than they save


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
        plain = (window.size, window.stride_y, window.stride_x, window.dilation) == (3, 1, 1, 1)
        inputs, outputs = sides[::-1] if backward else sides
        return cls(conv.groups, inputs, outputs, taps, False, plain and min(sides) >= WINOGRAD_CHANNELS)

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
    input_step, output_step = (per_filter, layout.taps) if swapped else (layout.taps, per_filter)

    order = [tap for phase in phases(conv.window, backward) for tap, _, _ in phase.taps]
    channel, place = np.indices((layout.inputs, layout.taps))
    sources = channel * input_step + np.array(order)
    rows = channel * layout.taps + place if layout.winograd else place * layout.inputs + channel
    shape = layout.panels, layout.outputs, layout.inputs * layout.taps, output_step
    tables = offsets(sources), offsets(rows)
    return _pack(
        layout.groups * layout.panels, weights, gain, *shape, *tables, weights.size // layout.groups, out
    )


@kernel
def _pack(
    task: int,
    weights: Floats,
    gain: Floats,
    panels: int,
    outputs: int,
    depth: int,
    output_step: int,
    sources: Ints,
    rows: Ints,
    group_step: int,
    out: Floats,
) -> None:
    """One panel: out[rows[k], j] = weights[sources[k] + j·output_step] · gain[j]."""
    group, first = task // panels, task % panels * NR
    panel = out + task * depth * NR
    for start in range(0, depth, LINE):
        for j in range(min(NR, outputs - first)):
            source = weights + (group * group_step + (first + j) * output_step)
            factor = gain[group * outputs + first + j] if is_given(gain) else np.float32(1)
            for k in range(start, min(start + LINE, depth)):
                panel[rows[k] * NR + j] = source[sources[k]] * factor


def collect(conv: Convolution, gradient: np.ndarray, updates: np.ndarray) -> Launch:
    layout = Layout.of(conv)
    sizes = layout.panels, layout.outputs, layout.inputs * layout.taps, len(gradient), gradient[0].size
    return _collect(layout.groups * layout.panels, gradient, *sizes, updates)


@kernel
def _collect(
    task: int,
    gradient: Floats,
    panels: int,
    outputs: int,
    depth: int,
    copies: int,
    copy_step: int,
    updates: Floats,
) -> None:
    """One panel: add its copies, in order, to C's layout, and zero them."""
    group, first = task // panels, task % panels * NR
    panel = gradient + task * depth * NR
    for copy in range(1, copies):
        for i in range(depth * NR):
            panel[i] += panel[copy * copy_step + i]
            panel[copy * copy_step + i] = 0
    for start in range(0, depth, 4 * LINE):
        end = min(start + 4 * LINE, depth)
        for j in range(min(NR, outputs - first)):
            row = updates + (group * outputs + first + j) * depth
            for k in range(start, end):
                row[k] += panel[k * NR + j]
        for i in range(start * NR, end * NR):
            panel[i] = 0


class Partition(NamedTuple):
    """How tasks divide a gradient: by input channels, by panels, and by pixels into separate copies."""

    channels: int  # in one task
    panels: int
    channel_parts: int
    panel_parts: int
    copies: int

    @classmethod
    def of(cls, layout: Layout, threads: int) -> "Partition":
        """Each task packs its own inputs, so tasks are as large as cache and threads allow."""
        wanted, size = 4 * threads if threads > 1 else 1, layout.inputs * layout.taps * layout.panels * NR
        most_copies = max(2**21 // size, 1)
        channels, panels = (
            min(layout.inputs, 128),
            layout.panels if layout.depthwise else min(layout.panels, 256 // NR),
        )
        while True:
            parts = ceil_div(layout.inputs, channels), ceil_div(layout.panels, panels)
            copies = min(ceil_div(wanted, parts[0] * parts[1]), most_copies)
            if copies * parts[0] * parts[1] >= wanted or (panels == 1 and channels <= 32):
                return cls(channels, panels, *parts, copies)
            if panels > 1 and (panels * NR >= channels or channels <= 32):
                panels = ceil_div(panels, 2)
            else:
                channels = 32 if channels <= 64 else 64

    @property
    def tasks(self) -> int:
        return self.copies * self.channel_parts * self.panel_parts


@scalar
def part_of(partition: Partition, task: int) -> tuple[int, int, int]:
    """A task's copy, first input channel and first output channel."""
    rest, panel_part = task // partition.panel_parts, task % partition.panel_parts
    channel_part, copy = rest % partition.channel_parts, rest // partition.channel_parts
    return copy, channel_part * partition.channels, panel_part * partition.panels * NR
