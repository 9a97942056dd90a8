"""[dropout]: in training, zero values at random and scale up the rest, as `dropout_layer.c`."""

from pydarknet.backends.tape import Tensor
from pydarknet.formats.cfg import Section
from pydarknet.layers.base import Context, Layer
from pydarknet.layers.passes import Pass


class Dropout(Layer):
    name = "dropout"
    in_place = True

    def __init__(self, section: Section, context: Context) -> None:
        super().__init__(section, context)
        self.probability = section.number("probability", context.dialect.dropout, low=0, high=1)
        section.ignore("dropblock_size_rel", "dropblock_size_abs")
        if self.probability == 1:
            raise section.error("probability=1 drops everything; use a smaller one", "probability")

    def details(self) -> str:
        return f"p = {self.probability:g}"

    def forward(self, run: Pass, *inputs: Tensor) -> Tensor:
        return self._drop(run, inputs[0]) if run.key.training else inputs[0]

    def backward(self, run: Pass, delta: Tensor, *inputs: Tensor) -> None:
        run.deltas[self.index] = self._drop(run, delta)
        run.send_delta(self.inputs[0], run.deltas[self.index])

    def _drop(self, run: Pass, x: Tensor) -> Tensor:
        out = run.new_output(self)
        run.ops.dropout(self.probability, run.dropout_seeds, self.index, x, out)
        return out
