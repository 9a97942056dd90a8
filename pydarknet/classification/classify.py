"""Images into a classifier, and its most probable classes out."""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import NamedTuple

import numpy as np

from pydarknet.data.images import fit_image
from pydarknet.detection.inputs import Source, as_image
from pydarknet.dialect import ALEXEYAB, Dialect
from pydarknet.errors import DataError
from pydarknet.layers.classifier_head import ClassifierHead
from pydarknet.network.network import Network

Fit = Callable[[np.ndarray, np.ndarray], None]  # fills a (C, H, W) input from an (H, W, C) image


class Prediction(NamedTuple):
    name: str
    class_id: int
    probability: float


def classify(
    network: Network, images: Sequence[Source], names: Sequence[str], top: int = 5, hier: float | None = None
) -> list[list[Prediction]]:
    """For each image, what `classifier predict` prints."""
    if not isinstance(top, Integral) or top < 1:
        raise DataError(f"top must be a whole number from 1 up, got {top!r}")
    if hier is not None and not 0 <= hier <= 1:
        raise DataError(f"hier must be a number from 0 to 1, got {hier!r}")
    head = head_of(network)
    outputs = (network.forward(input_for(network, image))[-1].reshape(1, -1) for image in images)
    return [best_classes(head, output, names, top, hier) for output in outputs]


def probabilities(network: Network, inputs: np.ndarray) -> np.ndarray:
    """(N, classes), for inputs (N, C, H, W)."""
    return head_of(network).probabilities(network.forward(inputs)[-1].reshape(len(inputs), -1))


def head_of(network: Network) -> ClassifierHead:
    network.architecture.require("classifier")
    head = network.architecture.last_head
    assert isinstance(head, ClassifierHead)
    return head


def best_classes(
    head: ClassifierHead, output: np.ndarray, names: Sequence[str], top: int, hier: float | None = None
) -> list[Prediction]:
    """From one image's (1, classes) output.

    With a tree and `hier`, the most specific class that is so sure, and then its ancestors.
    """
    if head.tree and hier is not None:
        scores = head.tree.absolute(output)[0]
        best = [head.tree.descend(scores, hier)]
        while (parent := int(head.tree.parents[best[-1]])) >= 0:
            best.append(parent)
    else:
        scores = head.probabilities(output)[0]
        best = ranked(scores).tolist()
    return [Prediction(names[index], index, float(scores[index])) for index in best[:top]]


def ranked(scores: np.ndarray) -> np.ndarray:
    """The classes of the last axis, best first. Of equal ones the earlier is first."""
    return np.argsort(-scores, kind="stable")


def input_for(network: Network, source: Source) -> np.ndarray:
    """(1, C, H, W). The original letterboxes an image to predict, though it crops to validate."""
    net = network.settings
    inputs = np.empty((1, net.channels, net.height, net.width), np.float32)
    image = as_image(source, net.channels)
    if network.dialect.name == ALEXEYAB.name:
        scale_and_crop(image, inputs[0])
    else:
        fit_image(image, inputs[0], letterbox=True)
    return inputs


def validation_fit(dialect: Dialect) -> Fit:
    return scale_and_crop if dialect.name == ALEXEYAB.name else crop_and_scale


def crop_and_scale(image: np.ndarray, out: np.ndarray) -> None:
    """The original's `center_crop_image`: the largest square in the middle, stretched."""
    h, w, _ = image.shape
    side = min(w, h)
    top, left = (h - side) // 2, (w - side) // 2
    _stretch(image[top : top + side, left : left + side], out)


def scale_and_crop(image: np.ndarray, out: np.ndarray) -> None:
    """The fork's `resize_min` to the input's width, and `crop_image`, which repeats an edge if it must."""
    (h, w, channels), (_, net_h, net_w) = image.shape, out.shape
    h, w = (h * net_w // w, net_w) if w < h else (net_w, w * net_w // h)
    if (h, w) == (net_h, net_w):
        _stretch(image, out)
        return
    scaled = np.empty((channels, h, w), np.float32)
    _stretch(image, scaled)
    rows = (int((h - net_h) / 2) + np.arange(net_h)).clip(0, h - 1)
    left = (w - net_w) // 2
    out[...] = scaled[:, rows, left : left + net_w]


def _stretch(image: np.ndarray, out: np.ndarray) -> None:
    if image.shape[:2] == out.shape[1:] and image.dtype == np.uint8:
        np.divide(image.transpose(2, 0, 1), np.float32(255), out=out)
    else:
        fit_image(image, out, letterbox=False)
