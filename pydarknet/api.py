"""The Python interface: a network that can also detect and take training steps, and whole training runs."""

from collections.abc import Callable, Sequence
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import overload

import numpy as np

from pydarknet.detection.draw import draw_detections
from pydarknet.detection.find import Detection, find_objects
from pydarknet.detection.inputs import Source, prepare, read_ahead
from pydarknet.detection.names import names_in
from pydarknet.devices import open_device
from pydarknet.dialect import Dialect
from pydarknet.errors import CfgError, DataError, WeightsError
from pydarknet.formats.data import read_data
from pydarknet.formats.files import StrPath, find_file
from pydarknet.interrupts import deferred
from pydarknet.network.architecture import Architecture
from pydarknet.network.network import Network
from pydarknet.network.parameters import Parameters
from pydarknet.training import loop
from pydarknet.training.loop import Report
from pydarknet.training.run import open_run
from pydarknet.training.step import Step, commit_step
from pydarknet.training.validation import Validating

__all__ = ["Detection", "Model", "Report", "draw_detections", "load_network", "train"]

BRIGHTEST = 2.0  # a caller's own augmentation may overshoot 1 a little


class Model(Network):
    """What `load_network` returns. `forward`, `loss`, `layers` and `save_weights` are the Network's."""

    names: list[str]
    untrained: str | None = None  # why some layers are still random, if they are

    def train_step(self, images: np.ndarray, truths: Sequence[np.ndarray]) -> Step:
        """One iteration: the cfg's `batch` images, every subdivision, one update.

        images  (batch, C, H, W) float32 in 0..1
        truths  per image, an (n, 5) array of class, x, y, w, h, as in a label file

        A step is whole or absent, with Ctrl-C and with several threads too. A loss that is not finite
        raises TrainingError, and changes nothing.
        """
        self._size_of(images)
        if (brightest := float(images.max())) > BRIGHTEST:
            raise DataError(f"images must be in 0..1, and these reach {brightest:g}; divide bytes by 255")
        with self._lock:
            stats = self.accumulate(images, truths)
            with deferred():
                step = commit_step(self, stats)
                self.untrained = None
        return step

    def measure_statistics(self, images: np.ndarray) -> None:
        """Replace batch norm's rolling statistics with those that the present weights give these images."""
        self._size_of(images)
        each = max(self.settings.batch // self.settings.subdivisions, 1)
        with self._lock:
            parts = np.array_split(images, max(len(images) // each, 1))
            self.set_statistics([self.batch_statistics(part) for part in parts])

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
        if self.untrained:
            raise WeightsError(f"{self.untrained}: load trained weights, or train before detecting")
        thresh = self.dialect.thresh if thresh is None else thresh
        if not isinstance(thresh, Real) or not 0 <= float(thresh) <= 1:
            raise DataError(f"thresh must be a number from 0 to 1, got {thresh!r}; for 50%, give 0.5")
        for source in image if isinstance(image, list | tuple) else [image]:
            if not isinstance(source, str | PathLike | np.ndarray):
                hint = "; cv2.imread gives None for a file that it cannot read" if source is None else ""
                raise DataError(
                    f"an image must be a path or a NumPy array, got {type(source).__name__}{hint}"
                )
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
    ops = open_device(device, threads, precision)
    model = Model(architecture, parameters, device=ops, keep=keep, seed=seed)
    model.names = labels
    if weights is None:
        model.untrained = f"{architecture.path} was loaded without weights"
    elif not complete:
        model.untrained = f"{weights} holds only the first layers of {architecture.path}"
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
