"""C's side of a training run, and the parameters of either side as flat arrays."""

import math
from collections.abc import Iterator

import numpy as np

from pydarknet.network.device_parameters import LEARNED
from pydarknet.network.network import Network
from pydarknet.study.crosscheck.case import Case
from pydarknet.study.crosscheck.child import Darknet
from pydarknet.study.crosscheck.samples import Batch

Values = dict[tuple[int, str], np.ndarray]  # flat, by layer and name
UPDATES = {"biases": "bias_updates", "scales": "scale_updates", "weights": "weight_updates"}  # C's fields


class CTrainer:
    """C's network, loaded afresh and set to an iteration."""

    def __init__(self, case: Case, darknet: Darknet, start: int) -> None:
        self.case, self.c, self.net = case, darknet.c, case.architecture.settings
        case.load_in(darknet, training=True)
        self.capacity = self.c.start_training(start * self.net.batch)
        self.sources = [layer.inputs for layer in case.layers]
        self.sizes = {
            (layer.index, name): math.prod(shape)
            for layer in case.layers
            for name, shape in layer.parameter_shapes().items()
        }

    def cut(self, batch: Batch) -> Batch:
        """Without the truths that C has no room for."""
        return batch[0], [truth[: self.capacity] for truth in batch[1]]

    def subdivisions(self, batch: Batch) -> Iterator[tuple[int, np.ndarray, list[np.ndarray]]]:
        (images, truths), each = self.cut(batch), self.net.batch // self.net.subdivisions
        for first in range(0, self.net.batch, each):
            yield first, images[first : first + each], truths[first : first + each]

    def step(self, batch: Batch, fixed: bool = True, guide: Network | None = None) -> float:
        """One iteration. Returns the loss that C would print.

        With a `guide`, which keeps its tensors, C takes that network's slopes and maxima.
        """
        cost = 0.0
        for _, images, truths in self.subdivisions(batch):
            cost += self.c.forward(images, truths)
            if guide:
                guide.loss(images, truths)
                layers = (view for view in guide.layers if view.layer not in guide.heads)
                self.c.take_branches_of({view.index: view.output for view in layers})
            if fixed:
                self.c.backward_fixed(self.sources)
            else:
                self.c.backward_as_shipped()
        self.c.update()
        return cost / self.net.batch

    def parameters(self) -> Values:
        return self.c.read(self.sizes)

    def updates(self) -> Values:
        """Momentum plus the gradient so far, under the names of their parameters."""
        keys = [key for key in self.sizes if key[1] in LEARNED]
        arrays = self.c.read({(index, UPDATES[name]): self.sizes[index, name] for index, name in keys})
        return dict(zip(keys, arrays.values(), strict=True))


def our_parameters(network: Network) -> Values:
    parameters = network.device_parameters.to_host()
    return {
        (layer.index, name): array.flatten()
        for layer in network.architecture.layers
        for name, array in parameters[layer.index].items()
    }


def gap_beyond_rounding(ours: np.ndarray, theirs: np.ndarray, roundings: int = 1) -> np.ndarray:
    """A change is far smaller than its parameter, so the parameter's last bit does not count."""
    return (np.abs(ours - theirs) - roundings * np.spacing(np.abs(theirs, dtype=np.float32))).clip(min=0)
