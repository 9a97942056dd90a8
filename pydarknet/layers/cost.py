"""[cost]: the squared or absolute error of its input against the targets, as `cost_layer.c`.

Older cfgs put it after [softmax], from the time when that had no loss of its own. C now applies
both: their deltas add up, which doubles the gradient, and the printed loss is the mean of the two
costs. The layer's output is its input.
"""

from pydarknet.backends.tape import Tensor
from pydarknet.formats.cfg import Section
from pydarknet.layers.base import Context
from pydarknet.layers.classifier_head import ClassifierHead
from pydarknet.layers.passes import Pass
from pydarknet.loss.classes import ABSOLUTE, SQUARED

TYPES = {"sse": SQUARED, "masked": SQUARED, "l1": ABSOLUTE}  # only training on a tree masks any target


class Cost(ClassifierHead):
    name = "cost"
    reads_heads = ("softmax",)

    def __init__(self, section: Section, context: Context) -> None:
        super().__init__(section, context)
        self.loss_kind = TYPES[section.choice("type", TYPES, "sse")]
        self.scale = section.number("scale", 1.0)
        section.refuse(ratio=0, noobj=1, thresh=0)
        self.tree = getattr(context.earlier[-1], "tree", None) if context.earlier else None

    def backward(self, run: Pass, delta: Tensor, *inputs: Tensor) -> None:
        out = run.new_output(self)
        run.ops.copy(delta, out)
        if (earlier := run.deltas.pop(self.inputs[0], None)) is not None:  # [softmax]'s, in C's layout
            run.deltas[self.inputs[0]] = run.new_output(self)
            run.ops.copy(earlier, run.deltas[self.inputs[0]])
        if run.wants_delta(self.inputs[0]):
            run.ops.combine(self.scale, out, 1.0, *run.next_delta(self.inputs[0]))
