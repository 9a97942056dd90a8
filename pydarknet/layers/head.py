"""A head is a layer with a loss. This is all that the network, the loader and training know of one."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from pydarknet.backends.tape import Tensor
from pydarknet.formats.cfg import Section
from pydarknet.layers.base import Context, Layer
from pydarknet.layers.passes import Pass
from pydarknet.loss.custom import source_digest

Read = Callable[[Tensor], np.ndarray]  # copies a tensor of a finished pass to the host


class HeadStats(Protocol):
    """Sums over some images, for the log. `a + b` merges two, and `str` gives the log's line."""

    @property
    def cost(self) -> float: ...

    def __add__(self, other: Self) -> Self: ...


class Head(Layer):
    """If the pass has truths, `forward` also sets the layer's delta."""

    task: ClassVar[str]  # "detector" or "classifier": the name of the command that runs it
    truth_width: ClassVar[int]  # an image's truths are rows of this many numbers
    loss: Any  # the module that has the loss: one in `pydarknet.loss`, or the user's copy of it
    loss_function: ClassVar[str]  # the function that tells this module from the other losses
    loss_reason = ""  # why it is that one, where there is a choice
    loss_digest: str | None = None  # of the user's file
    classes: int
    channels_per_class = 1  # in its input
    random = 0.0  # the last head's, if not 0, varies the input's size in training

    def __init__(self, section: Section, context: Context) -> None:
        super().__init__(section, context)
        if context.loss:
            if not hasattr(context.loss, self.loss_function):
                raise section.error(
                    f"this layer runs `{self.loss_function}`, which {context.loss.__file__} does not have. "
                    f"Its loss is {self.describe_loss()}; edit a copy of that file"
                )
            self.loss, self.loss_reason = context.loss, "asked for"
            self.loss_digest = source_digest(context.loss)

    def describe_loss(self) -> str:
        return f"{self.loss.__file__} ({self.loss_reason or f'that of [{self.section.kind}]'})"

    def check_network(self, layers: Sequence[Layer]) -> None:
        """Raise a CfgError if the layers do not suit the heads. Only the last head is asked."""

    def check_truths(self, truths: Sequence[Any]) -> list[np.ndarray]:
        """Each image's truths as float32 rows. A loss indexes memory by them, so bad ones raise DataError."""
        raise NotImplementedError

    def stats(self, run: Pass, read: Read) -> Sequence[HeadStats]:
        """For each subdivision of a finished pass."""
        raise NotImplementedError

    def result(self, run: Pass, read: Read) -> Any:
        """What `Network.loss` returns for this head."""
        raise NotImplementedError

    def start_logits(self, values: dict[str, np.ndarray]) -> None:
        """Adjust the random initial parameters of the layer above."""

    def layer_above(self, layers: Sequence[Layer]) -> Layer | None:
        """The layer that makes the logits, if one with parameters lies directly above."""
        return layers[self.index - 1] if self.index and layers[self.index - 1].parameter_shapes() else None
