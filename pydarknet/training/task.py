"""What the training loop needs to know of the kind of model that it trains."""

from collections.abc import Callable
from typing import ClassVar

from pydarknet.data.dataset import Dataset
from pydarknet.data.placement import Sampler
from pydarknet.dialect import Dialect
from pydarknet.formats.data import DataFile
from pydarknet.network.architecture import Architecture
from pydarknet.network.network import Network

FINAL = "_final.weights"

Measure = Callable[[], tuple[float, float]]  # gives the metric, in 0..1, and the loss per image


class Task:
    """Making one checks that the .data file suits the network."""

    metric: ClassVar[str]  # the name of what validation measures
    names: list[str] | None = None  # of the classes
    final_suffix = FINAL  # of the last checkpoint

    def __init__(self, architecture: Architecture, data: DataFile) -> None:
        self.architecture, self.data = architecture, data

    def training_set(self) -> Dataset:
        raise NotImplementedError

    def sampler(self) -> Sampler:
        raise NotImplementedError

    def largest_image(self) -> tuple[float, float] | None:
        """The most pixels across and down that the sampler can use of an image, if there is a limit."""
        return None

    def validation(self, network: Network, iou_thresh: float) -> tuple[Dataset, Measure]:
        """The validation set, and the function that measures the network on it."""
        raise NotImplementedError

    def checkpoint_number(self, iteration: int, images: int) -> int | None:
        """N, if C keeps a NAME_N.weights after this iteration. The training set has so many `images`."""
        net = self.architecture
        return iteration if is_numbered(iteration, net.settings.max_batches, net.dialect) else None


def is_numbered(iteration: int, max_batches: int, dialect: Dialect) -> bool:
    """Whether C keeps a NAME_N.weights for this iteration."""
    if dialect.early_saves:
        return iteration % (100 if iteration < 1000 else 10_000) == 0
    return iteration % fork_interval(max_batches) == 0


def fork_interval(max_batches: int) -> int:
    """The fork's default for `saveweights`."""
    return 1000 if max_batches < 10_000 else 10_000
