"""The Python interface: a network that can also detect and take training steps, and whole training runs."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import overload

import numpy as np

from pydarknet.detection.draw import draw_detections
from pydarknet.detection.find import Detection, find_objects
from pydarknet.detection.inputs import Source, prepare, read_ahead
from pydarknet.detection.names import names_in
from pydarknet.dialect import Dialect
from pydarknet.errors import CfgError, WeightsError
from pydarknet.formats.data import read_data
from pydarknet.formats.files import StrPath, find_file
from pydarknet.network.architecture import Architecture
from pydarknet.network.network import Network
from pydarknet.network.parameters import Parameters
from pydarknet.training import loop
from pydarknet.training.loop import Report
from pydarknet.training.run import open_run
from pydarknet.training.step import Step, commit_step
from pydarknet.training.validation import Validating

__all__ = ["Detection", "Model", "Report", "draw_detections", "load_network", "train"]


class Model(Network):
    """What `load_network` returns. `forward`, `loss`, `layers` and `save_weights` are the Network's."""

    names: list[str]
    backbone: Path | None = None  # the weights file, while the layers after its end are untrained

    def train_step(self, images: np.ndarray, truths: Sequence[np.ndarray]) -> Step:
        """One iteration: the cfg's `batch` images, every subdivision, one update.

        images  (batch, C, H, W) float32 in 0..1
        truths  per image, an (n, 5) array of class, x, y, w, h, as in a label file

        A loss that is not finite raises TrainingError, and changes nothing.
        """
        step = commit_step(self, self.accumulate(images, truths))
        self.backbone = None
        return step

    @overload
    def detect(self, image: Source, thresh: float | None = None) -> list[Detection]: ...

    @overload
    def detect(self, image: list[Source], thresh: float | None = None) -> list[list[Detection]]: ...

    def detect(
        self, image: Source | list[Source], thresh: float | None = None
    ) -> list[Detection] | list[list[Detection]]:
        """The objects in an image, most confident first; for a list of images, a list of such lists.

        An image is a path, or an (H, W, C) array in RGB order: uint8, or floats in 0..1.
        `thresh` defaults to the dialect's.
        """
        if not self.heads:
            raise CfgError(f"{self.architecture.path} has no [yolo] layer; use `forward` for its output")
        if self.backbone:
            raise WeightsError(
                f"{self.backbone} holds only the first layers of {self.architecture.path}: "
                "train the network before detecting with it"
            )
        thresh = self.dialect.thresh if thresh is None else thresh
        letterbox = self.dialect.letterbox
        if isinstance(image, list | tuple):
            pictures = (pending.result() for pending in read_ahead(image, self.settings, letterbox))
            return [find_objects(self, prepared, thresh).detections(self.names) for prepared in pictures]
        return find_objects(self, prepare(image, self.settings, letterbox), thresh).detections(self.names)


def load_network(
    cfg: StrPath,
    weights: StrPath | None = None,
    *,
    device: str = "auto",
    dialect: str | Dialect = "auto",
    keep: bool = False,
    names: StrPath | None = None,
    seed: int = 0,
    threads: int | None = None,
    precision: str = "fp32",
    loss: StrPath | None = None,
) -> Model:
    """Build the network that `cfg` describes.

    weights  a .weights file, or a backbone such as darknet53.conv.74. Other layers start at random
    device   auto, cpu, cuda, cuda:N or reference
    keep     keep every layer's `output` and `delta`
    names    a .names file. By default COCO's names for 80 classes, and otherwise numbers
    seed     fixes the random weights and dropout
    precision  on a GPU: fp32, or the faster tf32 or bf16
    loss     an edited copy of the loss's module, to run in its place
    """
    weights = None if weights is None else Path(weights)
    architecture = Architecture(find_file(cfg), dialect, weights, loss=loss)
    labels = names_in(names, architecture)
    parameters = Parameters(architecture, seed)
    complete = weights is None or parameters.load(weights, complete=False)
    model = Model(
        architecture, parameters, device=device, keep=keep, seed=seed, threads=threads, precision=precision
    )
    model.names = labels
    model.backbone = None if complete else weights
    return model


def train(
    data: StrPath,
    cfg: StrPath,
    weights: StrPath | None = None,
    *,
    callback: Callable[[Report], object] = lambda report: None,
    validate: bool = False,
    clear: bool = False,
    seed: int | None = None,
    device: str = "auto",
    dialect: str = "auto",
    threads: int | None = None,
    precision: str = "tf32",
    loss: StrPath | None = None,
) -> Path:
    """Do what `pydarknet detector train` does, and return the path of the final weights.

    callback  is given a Report after each iteration. To stop early, raise `StopIteration` in it: a
              checkpoint is then saved, and its path is returned
    validate  as `-map`: measure mAP and loss on the `valid` list, and keep NAME_best.weights
    """
    with open_run(
        read_data(data),
        find_file(cfg),
        None if weights is None else Path(weights),
        clear=clear,
        seed=seed,
        dialect=dialect,
        device=device,
        threads=threads,
        precision=precision,
        loss=loss,
        validating=Validating() if validate else None,
    ) as run:
        try:
            return loop.train(run, callback)
        except StopIteration:
            assert run.checkpoints.latest is not None
            return run.checkpoints.latest
