"""Each kind of layer in ONNX's operators. Tensors are (N, C, H, W)."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pydarknet.activations import Activation, activate
from pydarknet.backends.geometry import Window
from pydarknet.backends.reference import Ops
from pydarknet.export.graph import Symbol
from pydarknet.layers.avgpool import Avgpool
from pydarknet.layers.base import Layer
from pydarknet.layers.connected import Connected
from pydarknet.layers.convolutional import Convolutional
from pydarknet.layers.cost import Cost
from pydarknet.layers.crop import Crop
from pydarknet.layers.dropout import Dropout
from pydarknet.layers.filters import Filters
from pydarknet.layers.local import Local
from pydarknet.layers.local_avgpool import LocalAvgpool
from pydarknet.layers.maxpool import Maxpool
from pydarknet.layers.passes import Shape
from pydarknet.layers.product import Sam
from pydarknet.layers.reorg import Reorg, Reorg3d
from pydarknet.layers.route import Route
from pydarknet.layers.shortcut import Shortcut
from pydarknet.layers.softmax import Softmax
from pydarknet.layers.upsample import Upsample
from pydarknet.layers.weighted_shortcut import WeightedShortcut
from pydarknet.network.parameters import Values


class Input(NamedTuple):
    value: Symbol
    shape: Shape


# Runtimes fuse these operators into the convolution before them. Any other activation is traced.
FUSED: dict[Activation, Callable[[Symbol], Symbol]] = {
    Activation.LEAKY: lambda x: x.then("LeakyRelu", alpha=-float(activate(Activation.LEAKY, -1.0))),
    Activation.RELU: lambda x: x.then("Relu"),
    Activation.LOGISTIC: lambda x: x.then("Sigmoid"),
    Activation.SWISH: lambda x: x * x.then("Sigmoid"),
}


def activated(kind: Activation, x: Symbol) -> Symbol:
    return FUSED[kind](x) if kind in FUSED else activate(kind, x)


def _folded(layer: Filters, values: Values) -> tuple[np.ndarray, np.ndarray]:
    """The weights and biases, with batch norm in them."""
    weights, biases = values["weights"], values["biases"]
    if layer.batch_normalize:
        gain, shift = np.empty((2, layer.channels), np.float32)
        rolling = values["rolling_mean"], values["rolling_variance"]
        Ops().fold_batch_norm(layer.norm, *rolling, values["scales"], biases, gain, shift)
        weights, biases = weights * gain[:, None, None, None], shift
    return weights, biases


def connected(layer: Connected, values: Values, x: Input) -> Symbol:
    weights, biases = _folded(layer, values)
    y = x.value.reshape(layer.conv.channels).then("Gemm", weights[:, :, 0, 0], biases, transB=1)
    return activated(layer.activation, y).reshape(layer.channels, 1, 1)


def crop(layer: Crop, values: Values, x: Input) -> Symbol:
    rows, columns = layer.middle
    window = x.value.slice(2, rows.start, rows.stop).slice(3, columns.start, columns.stop)
    return window.times(layer.options.scale) + layer.options.offset


def softmax(layer: Softmax, values: Values, x: Input) -> Symbol:
    h, w, c = x.shape
    logits = x.value.reshape(1, layer.classes).times(1 / layer.temperature)
    return softmax_by_group(logits, 1, layer.group_starts).reshape(c, h, w)


def softmax_by_group(logits: Symbol, rows: int, starts: np.ndarray) -> Symbol:
    """Logits are (N, rows, classes). All groups of one size share a Softmax."""
    sizes, parts, order = np.diff(starts), [], []
    for size in np.unique(sizes).tolist():
        members = (starts[:-1][sizes == size, None] + np.arange(size)).reshape(-1)
        some = logits if len(members) == starts[-1] else logits.take(members, 2)
        parts.append(some.reshape(-1, size).then("Softmax", axis=2).reshape(rows, len(members)))
        order += members.tolist()
    return parts[0] if len(parts) == 1 else logits.graph.concat(parts, axis=2).take(np.argsort(order), 2)


def convolutional(layer: Convolutional, values: Values, x: Input) -> Symbol:
    window, (weights, biases) = layer.conv.window, _folded(layer, values)
    options = _window(window) | {"group": layer.conv.groups, "dilations": [window.dilation] * 2}
    return _blurred(layer, activated(layer.activation, x.value.then("Conv", weights, biases, **options)))


def _blurred(layer: Convolutional | Maxpool, x: Symbol) -> Symbol:
    if not layer.blur:
        return x
    window, taps = layer.blur
    weights = np.tile(np.reshape(taps, (window.size, window.size)), (layer.channels, 1, 1, 1))
    return x.then("Conv", weights, group=layer.channels, **_window(window))


def local(layer: Local, values: Values, x: Input) -> Symbol:
    """A convolution with one-hot filters copies the windows out. Each then meets its own matrix."""
    (h, w, filters), size, c = layer.shape(x.shape), layer.window.size, x.shape.c
    one_hot = np.tile(np.eye(size * size).reshape(-1, 1, size, size), (c, 1, 1, 1))
    windows = x.value.then("Conv", one_hot, group=c, **_window(layer.window)).reshape(-1, h * w)
    matrices = values["weights"].reshape(h * w, filters, -1).transpose(0, 2, 1)
    y = windows.then("Transpose", perm=[2, 0, 1]).then("MatMul", matrices).then("Transpose", perm=[1, 2, 0])
    return activated(layer.activation, y + values["biases"]).reshape(filters, h, w)


def reorg3d(layer: Reorg3d, values: Values, x: Input) -> Symbol:
    return x.value.then("SpaceToDepth", blocksize=layer.stride)


def weighted_shortcut(layer: WeightedShortcut, values: Values, *inputs: Input) -> Symbol:
    factors, shape = np.empty_like(values["scales"]), inputs[0].shape
    layer.normalize(Ops(), values["scales"], factors)
    terms = [
        (x.value if x.shape == shape else _by_flat_index(x, shape)) * factor[:, None, None]
        for x, factor in zip(inputs, factors, strict=True)
    ]
    return activated(layer.activation, sum(terms[1:], terms[0]))


def maxpool(layer: Maxpool, values: Values, x: Input) -> Symbol:
    return _blurred(layer, x.value.then("MaxPool", **_window(layer.window)))


def _window(window: Window) -> dict[str, Any]:
    pad_before, trail = window.pad_before, window.padding - window.pad_before
    return {
        "kernel_shape": [window.size] * 2,
        "strides": [window.stride_y, window.stride_x],
        "pads": [pad_before, pad_before, trail, trail],
    }


def route(layer: Route, values: Values, *inputs: Input) -> Symbol:
    parts = []
    for value, shape in inputs:
        width = shape.c // layer.groups
        first = layer.group_id * width
        parts.append(value if layer.groups == 1 else value.slice(1, first, first + width))
    return parts[0].graph.concat(parts, axis=1)


def upsample(layer: Upsample, values: Values, x: Input) -> Symbol:
    if not layer.reverse:
        return _repeated(x.value, layer.stride).times(layer.scale)
    block = [layer.stride] * 2
    return x.value.then("AveragePool", kernel_shape=block, strides=block).times(layer.scale * layer.stride**2)


def _repeated(x: Symbol, times: int) -> Symbol:
    options = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return x.then("Resize", None, (1, 1, times, times), **options)


def reorg(layer: Reorg, values: Values, x: Input) -> Symbol:
    (h, w, c), s = x.shape, layer.stride
    phases = x.value.reshape(c // s**2 * h, s, w, s).then("Transpose", perm=[0, 2, 4, 1, 3])
    return phases.reshape(layer.channels, h // s, w // s)


def product(layer: Sam, values: Values, factors: Input, source: Input) -> Symbol:
    return activated(layer.activation, source.value * factors.value)


def shortcut(layer: Shortcut, values: Values, x: Input, *sources: Input) -> Symbol:
    total = x.value
    for source in sources:
        if layer.flat and source.shape[:2] != x.shape[:2]:
            total = total + _by_flat_index(source, x.shape)
        else:
            residual, met = _laid_over(source, x.shape)
            total = total.times(np.where(met, layer.alpha, 1)) + residual.times(layer.beta)
    return activated(layer.activation, total)


def _by_flat_index(source: Input, shape: Shape) -> Symbol:
    have, want = math.prod(source.shape), math.prod(shape)
    flat = source.value.reshape(have).slice(1, 0, want).pad(max(want - have, 0))
    return flat.reshape(shape.c, shape.h, shape.w)


def _laid_over(source: Input, shape: Shape) -> tuple[Symbol, np.ndarray | bool]:
    """The source in another shape, padded with zeros; and a mask of the places that it fills."""
    if source.shape == shape:
        return source.value, True
    h, w, c = map(min, source.shape, shape)
    down, up = max(source.shape.w // shape.w, 1), max(shape.w // source.shape.w, 1)
    part = source.value.slice(1, 0, c).slice(2, 0, h * down, down).slice(3, 0, w * down, down)
    pixels = np.zeros((1, 1, shape.h, shape.w), bool)
    pixels[..., : h * up : up, : w * up : up] = True
    part = (_repeated(part, up) if up > 1 else part).pad(shape.c - c, shape.h - h * up, shape.w - w * up)
    return part.times(pixels), pixels & (np.arange(shape.c) < c)[:, None, None]


EXPORTERS: dict[type[Layer], Callable[..., Symbol]] = {
    Avgpool: lambda layer, values, x: x.value.then("GlobalAveragePool"),
    Connected: connected,
    Convolutional: convolutional,
    Cost: lambda layer, values, x: x.value,
    Crop: crop,
    Dropout: lambda layer, values, x: x.value,
    Local: local,
    LocalAvgpool: lambda layer, values, x: x.value.then("AveragePool", **_window(layer.window)),
    Maxpool: maxpool,
    Reorg: reorg,
    Reorg3d: reorg3d,
    Route: route,
    Sam: product,
    Shortcut: shortcut,
    Softmax: softmax,
    Upsample: upsample,
    WeightedShortcut: weighted_shortcut,
}


def exporter_of(layer: Layer) -> Callable[..., Symbol]:
    """That of its class, or else of the nearest base class."""
    for kind in type(layer).__mro__:
        if kind in EXPORTERS:
            return EXPORTERS[kind]
    raise layer.section.error("this kind of layer cannot be exported")
