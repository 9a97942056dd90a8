"""What a GPU has to get right before it is used: small networks of ours, and the one to be trained."""

import tempfile
from copy import copy
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pydarknet.backends.cuda import Mode, unchecked_backend
from pydarknet.backends.cuda.arrays import CupyOps
from pydarknet.backends.cuda.ops import CudaOps
from pydarknet.data.gpu_augmenter import GpuAugmenter
from pydarknet.data.placement import Augmenter, HsvJitter, Placement, Span
from pydarknet.devices.comparison import LIMITS, CheckFailed, Comparison, Errors, blaming
from pydarknet.errors import log
from pydarknet.layers.classifier_head import ClassifierHead
from pydarknet.layers.detection_head import DetectionHead
from pydarknet.layers.head import Head
from pydarknet.layers.passes import Shape
from pydarknet.network.architecture import Architecture
from pydarknet.network.memory import optimizer_bytes, subdivision_bytes
from pydarknet.network.network import Network
from pydarknet.network.parameters import Parameters

if TYPE_CHECKING:
    from pydarknet.backends.cuda.device import Device

IMAGES = 2  # in the batch of the user's network
RATE = 0.1  # so large that a fault in an update shows in the weights


def _convolution(filters: int, size: int, activation: str, more: str = "batch_normalize=1") -> str:
    return f"[convolutional] filters={filters} size={size} pad=1 activation={activation} {more} "


# Cfgs, with a space for each line break. Between them they use every kernel and every loss. Some
# channel counts are multiples of 4 and some are not, since the kernels are built for each case.
NET = "[net] width=12 height=12 channels=3 batch=4 subdivisions=2 decay=.1 "
BODY = (
    _convolution(8, 3, "leaky")
    + _convolution(6, 3, "leaky", "batch_normalize=1 stride=2")
    + _convolution(8, 1, "leaky")
    + _convolution(8, 3, "mish", "batch_normalize=1 groups=8")
    + "[shortcut] from=-2 [avgpool] [scale_channels] from=-2 [maxpool] size=2 stride=2 [upsample] stride=2 "
    + "[route] layers=-1,2 [dropout] probability=.2 "
)
LAST = _convolution(14, 1, "linear", "stride=2")
YOLO = "[yolo] classes=2 num=2 anchors=3,4,8,7 "
CFGS = (
    NET + BODY + LAST + YOLO + "loss=yolov4 iou_loss=ciou",
    NET + "adam=1 " + LAST + YOLO + "loss=yolov3",
    NET + LAST + YOLO + "loss=yolov5",
    NET + LAST + "[region] classes=2 num=2 anchors=1,2,4,3 softmax=1",
    NET + "[crop] crop_width=9 crop_height=7 flip=1 exposure=1.2 [connected] output=5 [softmax]",
    NET + "[connected] output=48 [detection] classes=2 coords=4 side=2 num=2 sqrt=1",
    NET
    + _convolution(22, 1, "linear", "stride=2") * 2
    + "[shortcut] from=-2 weights_type=per_channel weights_normalization=softmax "
    + YOLO.replace("yolo", "Gaussian_yolo"),
    NET + LAST + "[region] classes=2 num=2 anchors=1,2,4,3 softmax=1 tree=self-check.tree",
)


def check_gpu(device: "Device", mode: Mode, errors: Errors) -> None:
    """Against the CPU. Raises CheckFailed at the first operation that differs."""
    try:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "self-check.tree").write_text("a -1\nb -1\n")
            for number, text in enumerate(CFGS):
                cfg = Path(folder, f"self-check-{number}.cfg")
                cfg.write_text("\n".join(text.split()))
                _check(device, mode, _random_parameters(Architecture(cfg)), errors, is_users=False)
        with blaming("the loader's resampling"):
            _check_resampling(unchecked_backend(device, mode), errors)
    except MemoryError as error:
        raise CheckFailed(f"it ran out of memory: {error}") from None


def check_network(device: "Device", mode: Mode, parameters: Parameters) -> None:
    """One training step on a small batch, against the plain CuPy path. The parameters are only read."""
    small, architecture = copy(parameters), copy(parameters.architecture)
    small.architecture, settings = architecture, architecture.settings
    images = min(IMAGES, settings.batch // settings.subdivisions)
    architecture.settings = settings.replace(batch=images, subdivisions=1)
    try:
        _check(device, mode, small, Errors(), is_users=True)
    except MemoryError:
        log.warning(
            "the GPU has too little memory to check %s; only the self-check was run", architecture.path
        )


def _check(device: "Device", mode: Mode, parameters: Parameters, errors: Errors, is_users: bool) -> None:
    """First an operation at a time. Then, with graphs, the same step is replayed and must give the same."""
    ops = unchecked_backend(device, mode)
    own_loss = any(head.loss_digest for head in parameters.architecture.heads)
    ops.run_call = Comparison(
        ops, errors, on_host=not is_users, scalar_functions=own_loss or not is_users
    ).run
    if isinstance(ops, CudaOps):
        ops.graphs = False  # but cuDNN's engines stay those of the mode
    try:
        with blaming("a copy to or from the GPU"):
            expected = _Trial(parameters, ops, inference=not is_users).step(0)
    finally:
        ops.run_call = None  # a circle of references would keep its memory
    if mode is not Mode.GRAPHS:
        return

    with blaming("a CUDA graph"):
        ops = unchecked_backend(device, mode)
        trial = _Trial(parameters, ops, inference=not is_users)
        for seed in 1, 2, 0:  # launched one by one, then captured, then only replayed
            found = trial.step(seed)
    if not (isinstance(ops, CudaOps) and ops.graphs):
        raise CheckFailed("a CUDA graph could not be recorded")
    for name, values in expected.items():
        errors.add(
            "a replayed graph", _distance(found[name], values), LIMITS[device.precision], f": its {name}"
        )


def _distance(found: np.ndarray, expected: np.ndarray) -> float:
    """Relative, and in the L2 norm: cuDNN may add in another order, which can move single values far."""
    finite = np.isfinite(expected)  # weights that have diverged are not the GPU's fault
    found, expected = found[finite], expected[finite]
    with np.errstate(all="ignore"):
        error, size = (np.einsum("i,i", x, x, dtype=np.float64) for x in (found - expected, expected))
    return float(np.sqrt(error / max(size, 1e-30)))


class _Trial:
    """A network whose every step starts from the same parameters and momentum."""

    def __init__(self, parameters: Parameters, ops: CupyOps, inference: bool) -> None:
        self.parameters, self.ops, self.inference = parameters, ops, inference
        self.network = network = Network(parameters.architecture, parameters, device=ops)
        settings = network.settings
        self.size = Shape(settings.height, settings.width, settings.channels)
        tensors = subdivision_bytes(network.planner, self.size, settings.subdivisions)
        if optimizer_bytes(network.architecture) + tensors > ops.free_bytes():
            raise MemoryError("the network does not fit")
        self.optimizer = {  # not 0, which would hide a fault in its decay
            name: np.full_like(array, 1e-3) if array.ndim else array
            for name, array in network.optimizer_state().items()
        }

    def step(self, seed: int) -> dict[str, np.ndarray]:
        """Returns what it computed, in flat arrays."""
        network, random = self.network, np.random.default_rng(seed)
        pairs = [
            (state[name], values)
            for index, state in enumerate(network.device_parameters.states)
            for name, values in self.parameters[index].items()
        ]
        for array, values in pairs:
            self.ops.write(array, values)
        network.device_parameters.invalidate()
        network.restore_optimizer(self.optimizer)
        network.seen = self.parameters.seen

        images = random.random((network.settings.batch, self.size.c, self.size.h, self.size.w), np.float32)
        truths = [_random_truths(random, network.architecture.last_head) for _ in images]
        results = {"output": network.forward(images)} if self.inference else {}
        if not getattr(network.architecture.last_head, "tree", None):  # a tree can only predict
            stats = network.accumulate(images, truths)
            network.update(RATE)
            results["loss"] = [np.array([head.cost for head in heads]) for heads in stats]
            results["momentum"] = list(network.optimizer_state().values())
            results["update"] = [self.ops.to_host(array) - values for array, values in pairs]
        return {name: np.concatenate(arrays, axis=None, dtype=np.float32) for name, arrays in results.items()}


def _random_parameters(architecture: Architecture) -> Parameters:
    """C starts all but the weights at 0 or 1, which would hide faults."""
    parameters, random = Parameters(architecture), np.random.default_rng(0)
    for layer in architecture.layers:
        for name, array in parameters[layer.index].items():
            if name != "weights":
                array[...] = random.uniform(0.5, 1.5, array.shape) - (name in ("biases", "rolling_mean"))
    return parameters


def _random_truths(random: np.random.Generator, head: Head) -> np.ndarray:
    """A small box, a middling one and a large one, or a class. For another kind of head, a row of zeros."""
    if isinstance(head, ClassifierHead):
        return np.array([[random.integers(head.classes), 1]])
    if not isinstance(head, DetectionHead):
        return np.zeros((1, head.truth_width))
    sizes = random.uniform(0.8, 1.2, (3, 2)) * [[0.05], [0.25], [0.6]]
    return np.column_stack([random.integers(head.classes, size=3), random.uniform(0.1, 0.9, (3, 2)), sizes])


def _check_resampling(ops: CupyOps, errors: Errors) -> None:
    """A flipped image of noise on grey, sent and rendered on the loader's stream."""
    image = np.random.default_rng(0).integers(256, size=(9, 14, 3), dtype=np.uint8)
    across, down = Span(1, 19, 18.0, -0.7), Span(2, 15, 2.0, 0.6)
    placement = Placement(image, across, down, HsvJitter(0.05, 1.2, 0.9), on_grey=True)
    batches = []
    for augmenter in GpuAugmenter(ops), Augmenter():
        batches.append(augmenter.new_batch((1, 3, 16, 20)))
        augmenter.render(batches[-1][0], placement)
        augmenter.finish()
    errors.add(
        "the loader's resampling", float(abs(ops.to_host(batches[0]) - batches[1]).max()), LIMITS["fp32"]
    )
