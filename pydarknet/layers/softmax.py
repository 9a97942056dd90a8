"""[softmax]: class probabilities, with cross-entropy as the loss, as `softmax_layer.c`.

The classes compete within each of `groups` equal parts, or within each group of a `tree`.
As in C, `temperature` divides the logits, and is left out of the delta.
"""

import numpy as np

from pydarknet.backends.tape import Tensor
from pydarknet.formats.cfg import Section
from pydarknet.formats.tree import read_tree
from pydarknet.layers.base import Context
from pydarknet.layers.classifier_head import ClassifierHead
from pydarknet.layers.passes import Pass, Shape
from pydarknet.loss.classes import CROSS_ENTROPY


class Softmax(ClassifierHead):
    name = "softmax"
    loss_kind = CROSS_ENTROPY

    def __init__(self, section: Section, context: Context) -> None:
        super().__init__(section, context)
        self.groups = section.integer("groups", 1, low=1)
        self.temperature = section.number("temperature", 1.0, low=1e-6)
        section.refuse(spatial=0, noloss=0)
        self.tree = read_tree(section)

    def shape(self, *inputs: Shape) -> Shape:
        if np.prod(inputs[0]) % self.groups:
            raise self.section.error(f"groups must divide the {np.prod(inputs[0])} classes", "groups")
        if self.tree and len(self.tree) != np.prod(inputs[0]):
            raise self.section.error(
                f"the tree has {len(self.tree)} classes, and the layer above gives {inputs[0]}", "tree"
            )
        return super().shape(*inputs)

    @property
    def group_starts(self) -> np.ndarray:
        """Each group's first class, and then the number of classes."""
        return self.tree.starts if self.tree else np.arange(0, self.classes + 1, self.classes // self.groups)

    def activate(self, run: Pass, logits: Tensor) -> Tensor:
        scaled, output, starts = logits, run.new(logits.shape), self.group_starts
        if self.temperature != 1:
            scaled = run.new(logits.shape)
            run.ops.combine(1 / self.temperature, logits, 0.0, None, scaled)
        groups = run.backend.from_host(starts), len(starts) - 1
        run.ops.each(self.loss.activate_image, run.key.images, *groups, scaled.flat(), output.flat())
        return output

    def backward(self, run: Pass, delta: Tensor, *inputs: Tensor) -> None:
        """Delta is already that of the logits."""
        out = run.new_output(self)
        run.ops.copy(delta, out)
        run.send_delta(self.inputs[0], out)
