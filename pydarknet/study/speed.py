"""Where a network's time goes: each layer, forward and backward."""

import time
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from pydarknet.layers.base import Layer
from pydarknet.layers.filters import Filters
from pydarknet.layers.passes import PlanKey, Shape
from pydarknet.network.network import Network
from pydarknet.network.plan import LEAST_CAPACITY

TRUTHS = 7  # in each image of a training pass, which is about COCO's mean


@dataclass
class LayerSpeed:
    layer: Layer
    output: Shape
    algorithm: str
    forward_flops: int  # of the direct algorithm, whichever one ran
    backward_flops: int = 0
    forward: float = 0.0  # seconds
    backward: float = 0.0


def measure(
    network: Network, images: int, width: int, height: int, training: bool, seconds: float
) -> list[LayerSpeed]:
    """Each layer's median time, over passes that run in order, so that caches hold what they would."""
    ops, size = network.ops, Shape(height, width, network.settings.channels)
    key = PlanKey(images, size, training, training, capacity=LEAST_CAPACITY * training)
    if training:
        network.device_parameters.begin_batch()  # so that a real batch will drop these gradients
    random = np.random.default_rng(0)
    pixels = random.random((images, size.c, size.h, size.w), np.float32)
    truths = list(random.uniform((0, 0.2, 0.2, 0.05, 0.05), (0, 0.8, 0.8, 0.4, 0.4), (images, TRUTHS, 5)))
    if network.heads and network.heads[-1].task == "classifier":
        truths = [np.array([[0, 1]])] * images
    plan = network.load(key, pixels, truths)
    recorded = plan.recorded

    ends = pairwise([0, *(stage.end for stage in recorded.stages)])
    programs = [ops.compile(plan.calls[first:end]) for first, end in ends]
    rounds: list[list[float]] = []
    deadline = time.perf_counter() + seconds
    while len(rounds) < 3 or time.perf_counter() < deadline:
        network.load(key, pixels, truths)
        clock = [time.perf_counter()]
        for program in programs:
            program()
            ops.wait()
            clock.append(time.perf_counter())
        rounds.append(np.diff(clock).tolist())

    rows = []
    for layer, shape in zip(recorded.layers, recorded.shapes, strict=True):
        algorithm = ops.algorithm(layer.conv) if isinstance(layer, Filters) else ""
        rows.append(LayerSpeed(layer, shape, algorithm, images * layer.flops(shape)))
    for stage, taken in zip(recorded.stages, np.median(rounds, axis=0), strict=True):
        row = rows[stage.layer.index]
        if stage.backward:
            row.backward = taken
            row.backward_flops = row.forward_flops * (1 + recorded.wants_delta(stage.layer.inputs[0]))
        else:
            row.forward = taken
    return rows
