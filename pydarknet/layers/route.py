"""[route]: earlier layers' channels, side by side in the order listed, as `route_layer.c`.

Where it can, a source writes straight into its place in the result, so that nothing is copied.
The fork's `groups` cuts each source's channels into equal parts, and takes part `group_id` alone.
"""

from collections.abc import Iterator, Sequence

from pydarknet.backends.tape import Tensor
from pydarknet.formats.cfg import Section
from pydarknet.layers.base import Context, Layer
from pydarknet.layers.passes import Pass, Shape


class Route(Layer):
    name = "route"

    def __init__(self, section: Section, context: Context) -> None:
        super().__init__(section, context)
        self.inputs = self.read_sources("layers")
        self.groups = section.integer("groups", 1, low=1)
        self.group_id = section.integer("group_id", 0, low=0, high=self.groups - 1)
        for index in self.inputs:
            if context.channels(index) % self.groups:
                raise section.error(
                    f"groups={self.groups} must divide layer {index}'s {context.channels(index)} channels",
                    "groups",
                )
        self.channels = sum(context.channels(index) for index in self.inputs) // self.groups
        section.ignore("stream", "wait_stream")

    def shape(self, *inputs: Shape) -> Shape:
        if len({(shape.h, shape.w) for shape in inputs}) > 1:
            sizes = (
                f"layer {i} ({shape.w} x {shape.h})" for i, shape in zip(self.inputs, inputs, strict=True)
            )
            raise self.section.error(f"cannot join maps of different sizes: {' and '.join(sizes)}", "layers")
        return inputs[0]._replace(c=self.channels)

    def details(self) -> str:
        return " ".join(map(str, self.inputs)) + (
            f"  {self.group_id}/{self.groups}" if self.groups > 1 else ""
        )

    def forward(self, run: Pass, *inputs: Tensor) -> Tensor:
        parts = [self._part(source, self.group_id) for source in inputs]
        if len(parts) == 1:
            return parts[0]
        out = run.new_output(self)
        for source, place in zip(parts, _places(out, parts), strict=True):
            if not source.move_into(place):
                run.ops.copy(source, place)
        return out

    def backward(self, run: Pass, delta: Tensor, *inputs: Tensor) -> None:
        parts = [self._part(source, self.group_id) for source in inputs]
        for index, place in zip(self.inputs, _places(delta, parts), strict=True):
            if self.groups == 1:
                run.send_delta(index, place)
            elif run.wants_delta(index):
                self._add_to_part(run, place, *run.next_delta(index))

    def _part(self, whole: Tensor, group: int) -> Tensor:
        width = whole.shape[3] // self.groups
        return whole if self.groups == 1 else whole[..., group * width : (group + 1) * width]

    def _add_to_part(self, run: Pass, delta: Tensor, so_far: Tensor | None, out: Tensor) -> None:
        for group in range(self.groups):
            old, new = so_far and self._part(so_far, group), self._part(out, group)
            if group == self.group_id:
                run.ops.combine(1.0, delta, 1.0, old, new)
            elif old:
                run.ops.copy(old, new)
            else:
                run.ops.clear(new)


def _places(whole: Tensor, parts: Sequence[Tensor]) -> Iterator[Tensor]:
    first = 0
    for part in parts:
        yield whole[..., first : first + part.shape[3]]
        first += part.shape[3]
