"""Compare inference, layer by layer."""

import math
from collections.abc import Sequence

import numpy as np

from pydarknet.activations import Activation
from pydarknet.layers.base import Layer
from pydarknet.layers.convolutional import Convolutional
from pydarknet.study.crosscheck.case import Case
from pydarknet.study.crosscheck.feeding import Arrays, FedNetwork
from pydarknet.study.crosscheck.report import TOLERANCE, Check, relative_error

LAYERS, FUSED = "Layers", "Fused inference"


def our_outputs(case: Case, images: np.ndarray) -> dict[int, np.ndarray]:
    network = case.inference_network(keep=True)
    network.forward(images)
    return {view.index: view.output for view in network.layers}


def compare_shapes(case: Case, theirs: Sequence[tuple[int, ...]]) -> list[Check]:
    """The first layer whose shape differs, if any. Past it nothing can be compared."""
    for layer, ours, shape in zip(case.layers, case.shapes(), theirs, strict=False):
        if shape not in (ours, (math.prod(ours),)):
            check = Check.within(LAYERS, layer, {"alone": math.inf}, TOLERANCE)
            check.note = f"its (C, H, W) is {ours} here and {shape} in C"
            return [check]
    return []


def compare_layers(case: Case, images: np.ndarray, theirs: Arrays) -> list[Check]:
    """Each layer that `theirs` has: alone, on their inputs to it; and chained, from the image on."""
    chained = our_outputs(case, images)
    fed = FedNetwork(case.device_parameters)
    fed.feed(images, chained | dict(theirs))
    checks = []
    for layer in case.layers:
        if layer.index in theirs:
            ours = {"alone": fed.layers[layer.index].output, "chained": chained[layer.index]}
            errors = {name: relative_error(output, theirs[layer.index]) for name, output in ours.items()}
            check = Check.within(LAYERS, layer, errors, TOLERANCE)
            if errors["alone"] > TOLERANCE:
                check.note = _explain(layer, theirs[layer.index])
            checks.append(check)
    return checks


def compare_fused(case: Case, images: np.ndarray, theirs: Arrays) -> list[Check]:
    """The plan that detection runs, which fuses layers and reuses memory, and so shows only the heads."""
    outputs = zip(case.heads or case.layers[-1:], case.inference_network().forward(images), strict=True)
    return [
        Check.within(FUSED, layer, {"error": relative_error(output, theirs[layer.index])}, TOLERANCE)
        for layer, output in outputs
        if layer.index in theirs
    ]


def _explain(layer: Layer, theirs: np.ndarray) -> str:
    if not np.isfinite(theirs).all():
        return "the other side's output holds nan or inf"
    if getattr(layer, "activation", None) == Activation.RELU6 and not theirs.any():
        return "the fork's CPU build gives 0 for relu6"
    if isinstance(layer, Convolutional):
        window = layer.conv.window
        if window.size == 1 and (window.stride_x > 1 or window.padding):
            return "the original's 1 x 1 convolution ignores stride and padding"
    return ""
