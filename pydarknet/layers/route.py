"""[route]: earlier layers' channels, side by side in the order listed, as `route_layer.c`.

Where it can, a source writes straight into its place in the result, so that nothing is copied.
"""

from collections.abc import Iterator, Sequence

from pydarknet.backends.tape import Tensor
from pydarknet.formats.cfg import Section
from pydarknet.layers.base import Context, Layer, Shape
from pydarknet.layers.passes import Pass


class Route(Layer):
    name = "route"

    def __init__(self, section: Section, context: Context) -> None:
        super().__init__(section, context)
        self.inputs = self.read_sources("layers")
        self.channels = sum(context.channels(index) for index in self.inputs)

    def shape(self, *inputs: Shape) -> Shape:
        if len({(shape.h, shape.w) for shape in inputs}) > 1:
            sizes = (
                f"layer {i} ({shape.w} x {shape.h})" for i, shape in zip(self.inputs, inputs, strict=True)
            )
            raise self.section.error(f"cannot join maps of different sizes: {' and '.join(sizes)}", "layers")
        return inputs[0]._replace(c=self.channels)

    def details(self) -> str:
        return " ".join(map(str, self.inputs))

    def forward(self, run: Pass, *inputs: Tensor) -> Tensor:
        if len(inputs) == 1:
            return inputs[0]
        out = run.new_output(self)
        for source, place in zip(inputs, _places(out, inputs), strict=True):
            if not source.move_into(place):
                run.ops.copy(source, place)
        return out

    def backward(self, run: Pass, delta: Tensor, *inputs: Tensor) -> None:
        for index, part in zip(self.inputs, _places(delta, inputs), strict=True):
            run.send_delta(index, part)


def _places(whole: Tensor, parts: Sequence[Tensor]) -> Iterator[Tensor]:
    first = 0
    for part in parts:
        yield whole[..., first : first + part.shape[3]]
        first += part.shape[3]
