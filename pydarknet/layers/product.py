"""[sam] and [scale_channels]: activation(source × input), as the fork's layers of those names.

The input, which is the layer before, holds the factors. [sam] has one for each value of the source.
[scale_channels] has one for each channel or, with scale_wh=1, one for each pixel.
"""

from pydarknet.backends.tape import Tensor
from pydarknet.formats.cfg import Section
from pydarknet.layers.base import Context
from pydarknet.layers.merge import Merge
from pydarknet.layers.passes import Pass, Shape


class Sam(Merge):
    name = "sam"

    def __init__(self, section: Section, context: Context) -> None:
        super().__init__(section, context)
        if len(self.inputs) != 2:
            raise section.error("from must name one layer", "from")
        self.channels = context.channels(self.inputs[1])

    def factor_shape(self, source: Shape) -> Shape:
        return source

    def shape(self, *inputs: Shape) -> Shape:
        factors, source = inputs
        if factors != self.factor_shape(source):
            raise self.section.error(
                f"to scale layer {self.inputs[1]} ({source}), the layer above must give "
                f"{self.factor_shape(source)}, not {factors}",
                "from",
            )
        return source

    def merge(self, run: Pass, out: Tensor, *inputs: Tensor) -> None:
        factors, source = inputs
        run.ops.multiply(source, factors, None, out)

    def merge_backward(self, run: Pass, delta: Tensor, *inputs: Tensor) -> None:
        factors, source = inputs
        if run.wants_delta(self.inputs[1]):
            run.ops.multiply(delta, factors, *run.next_delta(self.inputs[1]))
        if run.wants_delta(self.inputs[0]):
            products = run.new_output(self)
            run.ops.multiply(delta, source, None, products)
            run.send_delta(self.inputs[0], self.sum_by_factor(run, products))

    def sum_by_factor(self, run: Pass, products: Tensor) -> Tensor:
        return products


class ScaleChannels(Sam):
    name = "scale"

    def __init__(self, section: Section, context: Context) -> None:
        super().__init__(section, context)
        self.scale_wh = bool(section.integer("scale_wh", 0))

    def factor_shape(self, source: Shape) -> Shape:
        return source._replace(c=1) if self.scale_wh else source._replace(h=1, w=1)

    def sum_by_factor(self, run: Pass, products: Tensor) -> Tensor:
        """An average pool does the sums. For scale_wh it sees each pixel as a map of one channel."""
        n, h, w, c = products.shape
        maps = products.view(lambda array: array.reshape(-1, 1, c, 1)) if self.scale_wh else products
        sums = run.new((n, *self.factor_shape(Shape(h, w, c))))
        run.ops.avgpool(maps, sums.view(lambda array: array.reshape(maps.shape[0], 1, 1, -1)))
        run.ops.combine(float(maps.shape[1] * maps.shape[2]), sums, 0.0, None, sums)
        return sums
