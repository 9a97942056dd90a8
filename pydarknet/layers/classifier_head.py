"""What [softmax] and [cost] share: truths that are rows of (class, weight), and their statistics."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from pydarknet.backends.tape import Tensor
from pydarknet.errors import DataError
from pydarknet.formats.tree import Tree
from pydarknet.layers.avgpool import Avgpool
from pydarknet.layers.base import Layer
from pydarknet.layers.head import Head, Read
from pydarknet.layers.passes import Pass
from pydarknet.loss import classes
from pydarknet.loss.classes import EVERY_CLASS, ClassLayer


@dataclass(frozen=True)
class ClassStats:
    """One head's sums over some images, so that `a + b` merges two."""

    layer: int
    cost: float
    count: int
    correct: int  # images whose largest output is their label

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.layer, self.cost + other.cost, self.count + other.count, self.correct + other.correct
        )

    def __str__(self) -> str:
        return f"Layer {self.layer} Top 1: {self.top1:f}, count: {self.count}"

    @property
    def top1(self) -> float:
        return self.correct / max(self.count, 1)


@dataclass(frozen=True)
class ClassLoss:
    """One head's loss. The arrays are (N, classes)."""

    logits: np.ndarray
    output: np.ndarray
    delta: np.ndarray
    stats: ClassStats

    @property
    def cost(self) -> float:
        return self.stats.cost


class ClassTensors(NamedTuple):
    logits: Tensor
    layer: ClassLayer


class ClassifierHead(Head):
    """Every value of its input is a class, counted in C's order."""

    task = "classifier"
    truth_width = 2
    fixes_size = True
    loss: Any = classes
    loss_function = "forward_class_layer"
    loss_kind: int  # a constant of `loss/classes.py`
    tree: Tree | None = None

    @property
    def classes(self) -> int:  # type: ignore[override]
        return math.prod(self.input_shape)

    def details(self) -> str:
        return f"{self.classes} classes"

    def layer_above(self, layers: Sequence[Layer]) -> Layer | None:
        """An [avgpool] may lie between."""
        above = next(
            (layer for layer in reversed(layers[: self.index]) if not isinstance(layer, Avgpool)), None
        )
        return above if above and above.parameter_shapes() else None

    def probabilities(self, output: Any) -> Any:
        """From outputs (N, classes). In a tree, a leaf has its whole path's probability, and others 0."""
        return self.tree.absolute(output) * np.float32(self.tree.is_leaf) if self.tree else output

    def activate(self, run: Pass, logits: Tensor) -> Tensor:
        """The output. Both are (N, C, H, W)."""
        return logits

    def forward(self, run: Pass, *inputs: Tensor) -> Tensor:
        logits, n = run.new(inputs[0].channels_first().shape), run.key.images
        run.ops.copy(inputs[0], logits.channels_last())
        output = self.activate(run, logits)
        layer = self.loss.ClassLayer(self.classes, output.flat(), None, None, None)
        if run.key.capacity:
            delta = run.new(output.shape)
            layer = layer._replace(delta=delta.flat(), costs=run.new((n,)), hits=run.new((n,)))
            labels = self.loss.Labels(run.truth_rows.flat(), run.truth_counts, run.key.capacity)
            run.ops.each(self.loss.forward_class_layer, n, layer, self.loss_kind, labels)
            run.deltas[self.index] = delta.channels_last()
        run.saved[self.index] = ClassTensors(logits, layer)
        return output.channels_last()

    def check_truths(self, truths: Sequence[Any]) -> list[np.ndarray]:
        """An image's truth is a class, or rows of (class, weight)."""
        arrays = [np.asarray([[each, 1]] if np.ndim(each) == 0 else each, np.float32) for each in truths]
        for image, rows in enumerate(arrays):
            if rows.ndim != 2 or rows.shape[1] != 2:
                raise DataError(
                    f"image {image}: a classifier's truth is a class, or (n, 2) of class and weight, "
                    f"got {rows.shape}"
                )
        rows = np.concatenate(arrays)
        kind, weight = rows.T
        is_label = (kind == np.clip(np.floor(kind), 0, self.classes - 1)) & (weight >= 0) & (weight <= 1)
        good = is_label | ((kind == EVERY_CLASS) & (weight >= 0) & (weight < 1))
        if not good.all():
            owners, first = np.repeat(range(len(arrays)), list(map(len, arrays))), good.argmin()
            raise DataError(
                f"image {owners[first]} has the truth {rows[first].tolist()}; it needs a class from 0 to "
                f"{self.classes - 1}, and a weight from 0 to 1"
            )
        return arrays

    def stats(self, run: Pass, read: Read) -> list[ClassStats]:
        layer, groups = run.saved[self.index].layer, run.key.subdivisions
        costs, hits = (
            read(tensor).reshape(groups, -1).sum(axis=1, dtype=np.float64).tolist()
            for tensor in (layer.costs, layer.hits)
        )
        count = run.key.images // groups
        return [ClassStats(self.index, cost, count, int(hit)) for cost, hit in zip(costs, hits, strict=True)]

    def result(self, run: Pass, read: Read) -> ClassLoss:
        given, layer = run.saved[self.index]
        logits, output, delta = (
            read(x).reshape(run.key.images, -1) for x in (given, layer.output, layer.delta)
        )
        return ClassLoss(logits, output, delta, self.stats(run, read)[0])
