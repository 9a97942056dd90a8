"""Seeded stand-ins for weights, pictures and labels."""

import math

import cv2
import numpy as np

from pydarknet.activations import Activation, activate
from pydarknet.layers.base import IMAGE, Layer
from pydarknet.layers.shortcut import Shortcut
from pydarknet.network.architecture import Architecture
from pydarknet.network.parameters import Parameters

Batch = tuple[np.ndarray, list[np.ndarray]]


def lively_parameters(architecture: Architecture, seed: int) -> Parameters:
    """Random parameters under which no layer's output dies or overflows.

    C's own start will not do: its rolling variance is 0, so inference overflows in a few layers.
    Here each layer's weights are scaled to the mean square that its input is expected to have.
    """
    parameters, squares = Parameters(architecture, seed), {IMAGE: 1 / 3}
    normal = np.random.default_rng(0).standard_normal(4096)
    for layer in architecture.layers:
        inputs = [squares[index] for index in layer.inputs]
        square = sum(inputs) if isinstance(layer, Shortcut) else max(inputs)
        if layer.parameter_shapes():
            parameters[layer.index] = _draw(layer, square, np.random.default_rng([seed, layer.index]))
        if layer.owner.parameter_shapes():
            square = 1.0
        activation = getattr(layer, "activation", Activation.LINEAR)
        if isinstance(layer, Shortcut) and activation in (Activation.LEAKY, Activation.RELU):
            activation = Activation.LINEAR  # a ResNet's sum is mostly positive, so little of it is lost
        elif activation == Activation.SWISH:
            activation = Activation.RELU  # its gain rises to this with its input, so errors would compound
        outputs = activate(activation, math.sqrt(square) * normal)
        squares[layer.index] = float(np.mean(outputs**2))
    return parameters


def _draw(layer: Layer, input_square: float, random: np.random.Generator) -> dict[str, np.ndarray]:
    """Some variances are small, since only those show where a batch norm puts its epsilon."""
    shapes = layer.parameter_shapes()
    if "weights" not in shapes:  # a weighted [shortcut]
        return {"scales": random.uniform(-0.2, 1.2, shapes["scales"]).astype(np.float32)}
    filters = shapes["weights"][0]
    deviation = 10 ** random.uniform(-1.25, 0, filters) if "scales" in shapes else np.ones(filters)
    weights = random.standard_normal(shapes["weights"], np.float32).reshape(filters, -1)
    weights *= (deviation / math.sqrt(weights.shape[1] * input_square))[:, None]
    values = {
        "biases": random.normal(0, 0.2, filters),
        "scales": random.uniform(0.7, 1.2, filters),
        "rolling_mean": random.normal(0, 0.2, filters) * deviation,
        "rolling_variance": deviation**2,
        "weights": weights,
    }
    return {name: np.asarray(values[name], np.float32).reshape(shape) for name, shape in shapes.items()}


def random_image(random: np.random.Generator, channels: int, height: int, width: int) -> np.ndarray:
    """(C, H, W) in 0..1: smooth blobs for the deep layers, plus noise for the first ones."""
    blobs = [cv2.resize(random.random((6, 6), np.float32), (width, height)) for _ in range(channels)]
    return 0.6 * np.stack(blobs) + 0.4 * random.random((channels, height, width), np.float32)


def random_truths(random: np.random.Generator, count: int, classes: int) -> np.ndarray:
    """(count, 5) boxes inside the image, from small to large so that every head gets some."""
    sizes = np.exp(
        random.uniform(math.log(0.04), math.log(0.9), (count, 1)) + random.normal(0, 0.3, (count, 2))
    )
    sizes = sizes.clip(max=0.95)
    centres = random.uniform(sizes / 2, 1 - sizes / 2)
    return np.column_stack([random.integers(classes, size=count), centres, sizes]).astype(np.float32)


def random_batches(architecture: Architecture, iterations: int, seed: int) -> list[Batch]:
    net, random = architecture.settings, np.random.default_rng(seed)

    def draw() -> np.ndarray:
        if architecture.last_head.task == "classifier":
            return np.array([[random.integers(architecture.classes), 1]], np.float32)
        return random_truths(random, int(random.integers(1, 9)), architecture.classes)

    return [
        (
            np.stack([random_image(random, net.channels, net.height, net.width) for _ in range(net.batch)]),
            [draw() for _ in range(net.batch)],
        )
        for _ in range(iterations)
    ]
