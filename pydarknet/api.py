"""The Python interface: a network that can also detect and take training steps, and whole training runs."""

import math
import os
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, nullcontext
from copy import deepcopy
from dataclasses import replace
from difflib import get_close_matches
from importlib.util import find_spec
from numbers import Integral, Real
from pathlib import Path
from typing import Any, TypedDict, Unpack, overload

import numpy as np

from pydarknet.classification.classify import Prediction, classify
from pydarknet.detection.draw import draw_detections
from pydarknet.detection.evaluate import evaluate, scan_validation
from pydarknet.detection.find import Detection, forward_batches, objects_in
from pydarknet.detection.inputs import PreparedImage, Source, prepare, read_ahead
from pydarknet.detection.metrics import Metrics
from pydarknet.detection.names import class_names, names_in
from pydarknet.detection.nms import NMS_THRESH
from pydarknet.detection.video import Video
from pydarknet.devices import open_device
from pydarknet.dialect import Dialect
from pydarknet.errors import CfgError, DarknetError, DataError, WeightsError
from pydarknet.formats.data import read_data
from pydarknet.formats.files import StrPath, find_file
from pydarknet.formats.tree import HIER_THRESH
from pydarknet.interrupts import deferred
from pydarknet.network.architecture import Architecture
from pydarknet.network.network import Network
from pydarknet.network.parameters import Parameters
from pydarknet.shell import install_command
from pydarknet.training import loop
from pydarknet.training.loop import Report
from pydarknet.training.progress import showing_progress
from pydarknet.training.run import open_run
from pydarknet.training.step import Step, commit_step
from pydarknet.training.validation import Validating

__all__ = [
    "Detection",
    "Metrics",
    "Model",
    "Prediction",
    "Report",
    "draw_detections",
    "load_network",
    "train",
]

BRIGHTEST = 2.0  # a caller's own augmentation may overshoot 1 a little


class Finding(TypedDict, total=False):
    """The options of `detect` and `detect_video`."""

    nms: float
    classes: Iterable[int | str] | None
    hier: float


class Model(Network):
    """What `load_network` returns. `forward`, `loss`, `layers` and `save_weights` are the Network's."""

    names: list[str]
    untrained: str | None = None  # why some layers are still random, if they are
    _opened_as: tuple[str, int | None, str]  # device, threads and precision, for a copy to ask for too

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
    def detect(
        self, image: Source, thresh: float | None = None, **options: Unpack[Finding]
    ) -> list[Detection]: ...

    @overload
    def detect(
        self, image: list[Source], thresh: float | None = None, **options: Unpack[Finding]
    ) -> list[list[Detection]]: ...

    def detect(
        self, image: Source | list[Source], thresh: float | None = None, **options: Unpack[Finding]
    ) -> list[Detection] | list[list[Detection]]:
        """The objects in an image, most confident first; for a list of images, a list of such lists.

        image    a path, a PIL image, or an (H, W, C) array in RGB order: uint8, or floats in 0..1
        thresh   the least confidence. The default is the dialect's
        nms      boxes of one class that overlap by more are suppressed; 0 suppresses none. Default 0.45
        classes  the names or numbers of the classes to report. Default all
        hier     with YOLO9000's tree: how sure a class must be, or else its parent is named. Default 0.5
        """
        find, letterbox = self._finder(thresh, **options), self.dialect.letterbox
        if isinstance(image, list | tuple):
            pictures = (pending.result() for pending in read_ahead(image, self.settings, letterbox))
            return [find(picture, outputs) for picture, outputs in forward_batches(self, pictures)]
        picture = prepare(image, self.settings, letterbox)
        return find(picture, self.forward(picture.input))

    def detect_video(
        self, source: StrPath | int, thresh: float | None = None, **options: Unpack[Finding]
    ) -> Iterator[tuple[np.ndarray, list[Detection]]]:
        """Each frame in RGB with its objects, from a file, a stream's URL or a camera's number."""
        find = self._finder(thresh, **options)
        video = Video(source if isinstance(source, int) else os.fspath(source))

        def frames() -> Iterator[tuple[np.ndarray, list[Detection]]]:
            with closing(video), closing(video.pictures(self.settings, self.dialect.letterbox)) as pictures:
                for picture in pictures:
                    yield picture.image, find(picture, self.forward(picture.input))

        return frames()

    @overload
    def classify(self, image: Source, top: int = 5, *, hier: float | None = None) -> list[Prediction]: ...

    @overload
    def classify(
        self, image: list[Source], top: int = 5, *, hier: float | None = None
    ) -> list[list[Prediction]]: ...

    def classify(
        self, image: Source | list[Source], top: int = 5, *, hier: float | None = None
    ) -> list[Prediction] | list[list[Prediction]]:
        """A classifier's `top` likeliest classes; for a list of images, a list of such lists."""
        self.architecture.require("classifier")
        self.require_trained()
        if isinstance(image, list | tuple):
            return classify(self, image, self.names, top, hier)
        return classify(self, [image], self.names, top, hier)[0]

    def evaluate(
        self,
        data: StrPath,
        *,
        iou_thresh: float = 0.5,
        thresh: float = 0.25,
        nms: float = NMS_THRESH,
        points: int = 0,
        coco: bool = False,
    ) -> Metrics:
        """What `pydarknet detector map` gives for this .data file. The arguments are its flags."""
        self.architecture.require("detector")
        self.require_trained()
        _require_fractions(iou_thresh=iou_thresh, thresh=thresh, nms=nms)
        if not isinstance(points, Integral) or points < 0 or points == 1:
            raise DataError(f"points must be 0 for the area, or a whole number from 2 up, got {points!r}")
        if coco and not find_spec("faster_coco_eval"):
            raise DarknetError(f"coco=True needs an extra; to install it:\n  {install_command('coco')}")
        data_file = read_data(data)
        names = class_names(self.architecture, data_file)
        dataset, difficult = scan_validation(data_file, len(names))
        evaluation = evaluate(
            self,
            dataset,
            letterbox=self.dialect.letterbox,
            iou_thresh=iou_thresh,
            nms=nms or math.inf,
            difficult=difficult,
        )
        metrics = Metrics.of(evaluation, names, thresh, points)
        if not coco:
            return metrics
        from pydarknet.detection.coco import coco_figures

        return replace(metrics, coco=coco_figures(evaluation.findings, dataset, difficult))

    def require_trained(self) -> None:
        if self.untrained:
            raise WeightsError(f"{self.untrained}: load trained weights, or train it first")

    def _finder(
        self,
        thresh: float | None,
        nms: float = NMS_THRESH,
        classes: Iterable[int | str] | None = None,
        hier: float = HIER_THRESH,
    ) -> Callable[[PreparedImage, list[np.ndarray]], list[Detection]]:
        """Check `detect`'s options, and give the function from a picture's outputs to its objects."""
        if not self.heads:
            raise CfgError(f"{self.architecture.path} has no [yolo] layer; use `forward` for its output")
        self.architecture.require("detector")
        self.require_trained()
        least = self.dialect.thresh if thresh is None else thresh
        _require_fractions(thresh=least, nms=nms, hier=hier)
        wanted = None if classes is None else self._class_ids(classes)

        def find(picture: PreparedImage, outputs: list[np.ndarray]) -> list[Detection]:
            found = objects_in(self, outputs, picture, least, nms or math.inf, hier).detections(self.names)
            return found if wanted is None else [one for one in found if one.class_id in wanted]

        return find

    def _class_ids(self, classes: Iterable[int | str]) -> set[int]:
        ids = set()
        for wanted in [classes] if isinstance(classes, str | Integral) else classes:
            matches = {k for k, name in enumerate(self.names) if wanted in (k, name)}
            if not matches:
                near = get_close_matches(str(wanted), self.names, n=1) if isinstance(wanted, str) else []
                hint = f" (did you mean {near[0]!r}?)" if near else ""
                raise DataError(
                    f"there is no class {wanted!r}{hint}; give one of `net.names`, "
                    f"or a number below {len(self.names)}"
                )
            ids |= matches
        return ids

    def __getstate__(self) -> dict[str, Any]:
        """For pickle and copy: all that a new process needs to go on, without the cfg or the weights file."""
        with self._lock:
            optimizer = self.optimizer_state() if self.device_parameters.steps else None
            return deepcopy(
                {
                    "parameters": self.parameters(),
                    "optimizer": optimizer,
                    "options": {"keep": self.planner.keep, "seed": self.seed},
                    "attributes": {
                        name: getattr(self, name) for name in ("names", "untrained", "_opened_as")
                    },
                }
            )

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state["attributes"])
        parameters, ops = state["parameters"], open_device(*self._opened_as)
        super().__init__(parameters.architecture, parameters, device=ops, **state["options"])
        if state["optimizer"]:
            self.restore_optimizer(state["optimizer"])


def _require_fractions(**values: object) -> None:
    for name, value in values.items():
        if not isinstance(value, Real) or not 0 <= float(value) <= 1:
            raise DataError(f"{name} must be a number from 0 to 1, got {value!r}; for 50%, give 0.5")


def _names(names: StrPath | Iterable[str] | None, architecture: Architecture) -> list[str]:
    if names is None or isinstance(names, str | os.PathLike):
        return names_in(names, architecture)
    listed = [names[k] for k in sorted(names)] if isinstance(names, Mapping) else list(names)
    if len(listed) != architecture.classes or not all(isinstance(name, str) for name in listed):
        raise DataError(
            f"names must be {architecture.classes} strings, one for each class of {architecture.path}, "
            f"got {reprlib.repr(listed)}"
        )
    return listed


def load_network(
    cfg: StrPath,
    weights: StrPath | None = None,
    *,
    device: str = "auto",
    dialect: str | Dialect = "auto",
    keep: bool = False,
    names: StrPath | Iterable[str] | None = None,
    width: int | None = None,
    height: int | None = None,
    letterbox: bool | None = None,
    seed: int = 0,
    threads: int | None = None,
    precision: str = "fp32",
    loss: StrPath | None = None,
) -> Model:
    """Build the network that `cfg` describes.

    weights  a .weights file, or a backbone such as darknet53.conv.74. Other layers start at random
    device   auto, cpu, cuda, cuda:N or reference
    keep     keep every layer's `output` and `delta`
    names    a .names file or a list. By default COCO's names for 80 classes, and otherwise numbers
    width, height  of the network's input, instead of the cfg's
    letterbox  whether images keep their aspect, or are stretched. The default is the dialect's
    seed     fixes the random weights and dropout
    precision  on a GPU: fp32, or the faster tf32 or bf16
    loss     an edited copy of the loss's module, to run in its place
    """
    weights = None if weights is None else Path(weights)
    architecture = Architecture(
        find_file(cfg), dialect, weights, overrides={"width": width, "height": height}, loss=loss
    )
    if letterbox is not None:
        architecture.dialect = replace(architecture.dialect, letterbox=letterbox)
    labels = _names(names, architecture)
    parameters = Parameters(architecture, seed)
    complete = weights is None or parameters.load(weights, complete=False)
    ops = open_device(device, threads, precision)
    model = Model(architecture, parameters, device=ops, keep=keep, seed=seed)
    model.names, model._opened_as = labels, (device, threads, precision)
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
    overrides: Mapping[str, object] | None = None,
    progress: bool = False,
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
    overrides  keys of [net] to set, such as {"max_batches": 2000, "steps": [1600, 1800]}
    progress  show the progress: in a notebook as a bar and the chart, and elsewhere as lines on stderr
    """
    with (
        open_run(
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
            overrides=overrides,
            validating=Validating() if validate else None,
        ) as run,
        showing_progress(run, callback) if progress else nullcontext(callback) as each_iteration,
    ):
        try:
            return loop.train(run, each_iteration)
        except StopIteration:
            assert run.checkpoints.latest is not None
            return run.checkpoints.latest
