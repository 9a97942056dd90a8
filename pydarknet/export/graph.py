"""An ONNX graph that writes itself: arithmetic on a `Symbol` adds a node.

So the activations and the decoding of boxes are not restated for ONNX. Their `@scalar` functions are
plain Python over NumPy's operators, and calling one with a Symbol records what it computes.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from onnx import NodeProto, TensorProto, helper, numpy_helper

UFUNCS = {
    np.add: "Add",
    np.subtract: "Sub",
    np.multiply: "Mul",
    np.divide: "Div",
    np.power: "Pow",
    np.negative: "Neg",
    np.exp: "Exp",
    np.log: "Log",
    np.sqrt: "Sqrt",
    np.floor: "Floor",
    np.greater: "Greater",
    np.less: "Less",
}


class Graph:
    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self.scope = ""  # begins the names of new nodes

    def node(self, operator: str, *inputs: Any, **attributes: Any) -> "Symbol":
        """An input is a Symbol, a list of integers, or else a number or an array, to be stored as float32."""
        name = f"{self.scope}/{operator}_{len(self.nodes)}"
        names = ["" if value is None else self._name_of(value) for value in inputs]
        self.nodes.append(helper.make_node(operator, names, [name], name, **attributes))
        return Symbol(self, name)

    def concat(self, parts: Sequence["Symbol"], axis: int) -> "Symbol":
        return parts[0] if len(parts) == 1 else self.node("Concat", *parts, axis=axis)

    def publish(self, value: "Symbol", name: str) -> None:
        self.nodes.append(helper.make_node("Identity", [value.name], [name], name))

    def prune(self, outputs: Sequence[str]) -> None:
        """Drop what the outputs do not depend on."""
        needed = set(outputs)
        for node in reversed(self.nodes):
            if node.output[0] in needed:
                needed.update(node.input)
        self.nodes = [node for node in self.nodes if node.output[0] in needed]
        self.constants = [constant for constant in self.constants if constant.name in needed]

    def _name_of(self, value: Any) -> str:
        if isinstance(value, Symbol):
            return value.name
        array = np.asarray(value, np.int64 if isinstance(value, list) else np.float32)
        self.constants.append(numpy_helper.from_array(array, f"{self.scope}/constant_{len(self.constants)}"))
        return self.constants[-1].name


class Symbol(NDArrayOperatorsMixin):
    """A tensor of the graph. Its first axis is the batch."""

    def __init__(self, graph: Graph, name: str) -> None:
        self.graph, self.name = graph, name

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if ufunc not in UFUNCS or method != "__call__" or options:
            return NotImplemented
        return self.graph.node(UFUNCS[ufunc], *inputs)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function is np.take:
            return self.take(arguments[1], **options)
        return self.graph.node("Where", *arguments) if function is np.where else NotImplemented

    def __bool__(self) -> bool:
        raise TypeError("a tensor cannot decide an `if`; write `where`")

    def then(self, operator: str, *inputs: Any, **attributes: Any) -> "Symbol":
        return self.graph.node(operator, self, *inputs, **attributes)

    def reshape(self, *shape: int) -> "Symbol":
        """To (batch, *shape)."""
        return self.then("Reshape", [0, *shape])

    def slice(self, axis: int, start: int, stop: int, step: int = 1) -> "Symbol":
        return self.then("Slice", [start], [stop], [axis], [step])

    def take(self, indices: np.ndarray, axis: int) -> "Symbol":
        return self.then("Gather", indices.tolist(), axis=axis)

    def pad(self, *after: int) -> "Symbol":
        """Append so many zeros along each axis but the batch."""
        return self.then("Pad", [0] * (len(after) + 2) + list(after)) if any(after) else self

    def times(self, factor: Any) -> "Symbol":
        return self if np.all(factor == 1) else self * factor
