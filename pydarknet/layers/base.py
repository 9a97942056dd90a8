"""What every kind of layer has in common."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any, ClassVar, NamedTuple

import numpy as np

from pydarknet.activations import Activation, has_formulas
from pydarknet.backends.reference import Ops
from pydarknet.backends.tape import Tensor
from pydarknet.dialect import Dialect
from pydarknet.formats.cfg import Section
from pydarknet.layers.passes import Pass, Shape, State
from pydarknet.layers.untrainable import untrainable_keys

IMAGE = -1  # in `Layer.inputs`, the network's own input


class Context(NamedTuple):
    """What a layer may know as it reads its section."""

    earlier: Sequence["Layer"]
    image_channels: int
    dialect: Dialect
    loss: ModuleType | None = None  # the user's own, for the heads

    def channels(self, index: int) -> int:
        return self.image_channels if index == IMAGE else self.earlier[index].channels


class Layer:
    """A layer holds options only. `forward` and `backward` record operations on a `Pass`."""

    name: ClassVar[str]  # as in C's table of layers
    takes_residual = False  # it can add `Pass.residual` to its output as it writes it
    in_place: ClassVar[bool] = False  # C runs it in the previous layer's buffer, so both have this output
    fixes_size: ClassVar[bool] = False  # its parameters or options suit only its `input_shape`
    reads_heads: ClassVar[tuple[str, ...]] = ()  # the names of the heads that may be its input

    def __init__(self, section: Section, context: Context) -> None:
        self.section = section
        self.index = len(context.earlier)
        self.owner: Layer = self  # the layer whose parameters it uses
        self.inputs: tuple[int, ...] = (self.index - 1,)
        self.channels = context.channels(self.index - 1)  # of the output
        self.input_shape = Shape(0, 0, 0)  # at the cfg's size. It is set once every layer has been read
        self.stopbackward = section.integer("stopbackward", 0, low=0)
        self.stop_is_timed = context.dialect.timed_stop and self.stopbackward > 1
        self.frozen = False  # it uses its rolling statistics in training, and is never updated
        self.learning_rate = section.number("learning_rate", 1.0, low=0)
        self.dontload = bool(section.integer("dontload", 0))
        self.dontloadscales = bool(section.integer("dontloadscales", 0))
        self.dontsave = bool(section.integer("dontsave", 0))
        section.refuse(numload=0)
        section.ignore(*untrainable_keys(section.kind))

    def __repr__(self) -> str:
        return f"<layer {self.index}: {' '.join([f'[{self.section.kind}]', *self.details().split()])}>"

    def shape(self, *inputs: Shape) -> Shape:
        return inputs[0]

    def details(self) -> str:
        """The options worth showing in the table of layers."""
        return ""

    def flops(self, output: Shape) -> int:
        """Floating-point operations for one image, as Darknet counts them."""
        return 0

    def stops_backward(self, iteration: float) -> bool:
        """Whether the backward pass ends above this layer, after so many iterations."""
        return iteration < self.stopbackward if self.stop_is_timed else self.stopbackward > 0

    @property
    def is_plain_sum(self) -> bool:
        """Whether the output is the sum of two inputs, provided that their shapes agree."""
        return False

    def can_follow(self, activation: int, *inputs: Shape) -> bool:
        """Whether, in inference, one operation can do this layer and a convolution with this activation."""
        return False

    def follow(self, run: Pass, activation: int, *convolution: Any) -> Tensor:
        """Record that operation. `convolution` is its geometry, input, filters and biases."""
        raise NotImplementedError

    # Parameters. Only layers that have some override these.

    def parameter_shapes(self) -> dict[str, tuple[int, ...]]:
        """In the order of a .weights file. They may depend on `input_shape`."""
        return {}

    def initial_parameters(self, random: np.random.Generator) -> dict[str, np.ndarray]:
        return {}

    def from_file(
        self, values: dict[str, np.ndarray], version: tuple[int, int, int]
    ) -> dict[str, np.ndarray]:
        """The parameters, given what a .weights file with this header holds for them."""
        return values

    def prepare_inference(self, ops: Ops, record: Ops, state: State) -> None:
        """Allocate from `ops`, and `record` how to fill, what inference derives from the parameters."""

    def prepare_training(self, ops: Ops, record: Ops, state: State, images: float) -> None:
        """Likewise for training, with a `NAME.gradient` for each parameter that learns.

        `images` is about how many images of the cfg's size a pass takes.
        """

    def commit(self, record: Ops, state: State, subdivisions: int) -> None:
        """Move each gradient into `NAME.updates`, and fold the batch's statistics in."""

    # Passes

    def forward(self, run: Pass, *inputs: Tensor) -> Tensor:
        raise NotImplementedError

    def backward(self, run: Pass, delta: Tensor, *inputs: Tensor) -> None:
        """Send delta on to the inputs, and add to the gradients."""
        raise NotImplementedError

    # For subclasses

    def require_blocks(self, shape: Shape, side: int) -> None:
        if shape.h % side or shape.w % side:
            raise self.section.error(
                f"a map of {shape.w} x {shape.h} does not divide into blocks of {side}", "stride"
            )

    def read_activation(self, default: str) -> Activation:
        kinds = {kind.name.lower(): kind for kind in Activation} | {"revleaky": Activation.LEAKY}
        kind = kinds[self.section.choice("activation", kinds, default)]
        if not has_formulas(kind):
            raise self.section.error(
                f"{kind.name} lacks its value or its derivative in activations.py", "activation"
            )
        return kind

    def read_strides(self) -> tuple[int, int]:
        """Down, then across."""
        stride = self.section.integer("stride", 1, low=1)
        down, across = (self.section.integer(key, stride, low=1) for key in ("stride_y", "stride_x"))
        return down, across

    def read_sources(self, key: str) -> tuple[int, ...]:
        """Layer numbers: counted from the first layer, or back from this one if negative."""
        written = self.section.integers(key)
        for number in written:
            if not -self.index <= number < self.index:
                raise self.section.error(
                    f"{key}={number} is not an earlier layer; this is layer {self.index}, "
                    f"so use a number from {-self.index} to {self.index - 1}",
                    key,
                )
        return tuple(number % self.index for number in written)
