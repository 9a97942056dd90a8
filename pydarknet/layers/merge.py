"""What [shortcut], [sam] and [scale_channels] share: they merge earlier layers, and then activate."""

from pydarknet.activations import Activation
from pydarknet.backends.tape import Tensor
from pydarknet.formats.cfg import Section
from pydarknet.layers.base import Context, Layer
from pydarknet.layers.passes import Pass


class Merge(Layer):
    """`inputs` are the layer before, and then those of `from`."""

    def __init__(self, section: Section, context: Context) -> None:
        super().__init__(section, context)
        self.inputs += self.read_sources("from")
        self.activation = self.read_activation("linear")

    def details(self) -> str:
        return " ".join(map(str, self.inputs[1:]))

    def merge(self, run: Pass, out: Tensor, *inputs: Tensor) -> None:
        raise NotImplementedError

    def merge_backward(self, run: Pass, delta: Tensor, *inputs: Tensor) -> None:
        raise NotImplementedError

    def forward(self, run: Pass, *inputs: Tensor) -> Tensor:
        merged = run.saved[self.index] = run.new_output(self)
        self.merge(run, merged, *inputs)
        if self.activation == Activation.LINEAR:
            return merged
        out = run.new_output(self)
        run.ops.activate(self.activation, merged, None, None, out)
        return out

    def backward(self, run: Pass, delta: Tensor, *inputs: Tensor) -> None:
        if self.activation != Activation.LINEAR:
            run.deltas[self.index] = run.new_output(self)
            run.ops.activate_backward(self.activation, run.saved[self.index], delta, run.deltas[self.index])
            delta = run.deltas[self.index]
        self.merge_backward(run, delta, *inputs)
