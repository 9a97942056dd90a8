"""A cfg as a PyTorch module, written as a PyTorch user would."""

import copy
from collections.abc import Callable

import torch
from torch import nn
from torch.nn import functional

from pydarknet.activations import Activation
from pydarknet.layers.avgpool import Avgpool
from pydarknet.layers.base import IMAGE, Layer
from pydarknet.layers.connected import Connected
from pydarknet.layers.convolutional import Convolutional
from pydarknet.layers.crop import Crop
from pydarknet.layers.head import Head
from pydarknet.layers.shortcut import Shortcut
from pydarknet.network.parameters import Parameters

ACTIVATIONS: dict[Activation, Callable[[], nn.Module]] = {
    Activation.LINEAR: nn.Identity,
    Activation.LEAKY: lambda: nn.LeakyReLU(0.1, inplace=True),
    Activation.RELU: lambda: nn.ReLU(inplace=True),
    Activation.MISH: nn.Mish,
    Activation.SWISH: nn.SiLU,
    Activation.LOGISTIC: nn.Sigmoid,
}


class Darknet(nn.Module):
    """Returns each head's logits. Squashing and decoding them is left out, to the peer's advantage."""

    def __init__(self, parameters: Parameters) -> None:
        super().__init__()
        self.layers = parameters.architecture.layers
        self.blocks = nn.ModuleList(_block(layer, parameters) for layer in self.layers)
        self.last_reader = {source: layer.index for layer in self.layers for source in layer.inputs}

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, ...]:
        outputs, heads = {IMAGE: images}, []
        for layer, block in zip(self.layers, self.blocks, strict=True):
            outputs[layer.index] = block(
                self._weightless(layer, [outputs[source] for source in layer.inputs])
            )
            if isinstance(layer, Head) and layer.name != "cost":
                heads.append(outputs[layer.index])
            for source in layer.inputs:
                if self.last_reader[source] == layer.index:
                    outputs.pop(source, None)
        return tuple(heads)

    def _weightless(self, layer: Layer, inputs: list[torch.Tensor]) -> torch.Tensor:
        x = inputs[0]
        if layer.name == "res":
            return _sum(x, inputs[1])
        if isinstance(layer, Connected):
            return x.flatten(1)
        if isinstance(layer, Crop):
            return x[..., layer.middle[0], layer.middle[1]] * layer.options.scale + layer.options.offset
        if isinstance(layer, Avgpool):
            return functional.adaptive_avg_pool2d(x, 1)
        if layer.name == "route":
            if getattr(layer, "groups", 1) > 1:
                inputs = [source.chunk(layer.groups, 1)[layer.group_id] for source in inputs]
            return torch.cat(inputs, 1) if len(inputs) > 1 else inputs[0]
        if layer.name == "upsample":
            return functional.interpolate(x, scale_factor=layer.stride)
        if layer.name == "dropout":
            return functional.dropout(x, layer.probability, self.training)
        if layer.name == "max":
            window = layer.window
            if window.padding % 2 and window.stride_x == 1:  # it lies to the right and below
                x = functional.pad(x, (0, 1, 0, 1), value=-1e30)
            return functional.max_pool2d(x, window.size, window.stride_x, window.pad_before)
        return x

    def folded(self) -> "Darknet":
        """A copy for inference, with batch norm folded into the convolutions."""
        model = copy.deepcopy(self, {id(self.layers): self.layers}).eval()
        for block in model.blocks:
            if isinstance(block, nn.Sequential) and isinstance(block[1], nn.BatchNorm2d):
                block[0], block[1] = nn.utils.fuse_conv_bn_eval(block[0], block[1]), nn.Identity()
        return model


def _sum(x: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
    """As in the original's ResNets, the source may be a larger map, or have fewer channels."""
    if x.shape == source.shape:
        return x + source
    step, channels = source.shape[2] // x.shape[2], int(min(x.shape[1], source.shape[1]))
    if step > 1:
        source = functional.max_pool2d(source, 1, int(step))
    if channels == x.shape[1]:
        return x + source[:, :channels]
    return torch.cat([x[:, :channels] + source, x[:, channels:]], 1)


def _block(layer: Layer, parameters: Parameters) -> nn.Module:
    if isinstance(layer, Shortcut):
        return ACTIVATIONS[layer.activation]()
    if not isinstance(layer, (Convolutional, Connected)):
        return nn.Identity()
    conv, window, values = layer.conv, layer.conv.window, parameters[layer.index]
    shape = conv.channels, conv.filters, window.size, (window.stride_y, window.stride_x), window.pad_before
    product = (
        nn.Linear(conv.channels, conv.filters)
        if isinstance(layer, Connected)
        else nn.Conv2d(*shape, window.dilation, conv.groups, bias=not layer.batch_normalize)
    )
    norm = nn.BatchNorm2d(conv.filters, layer.norm.inside, 0.01) if layer.batch_normalize else nn.Identity()
    places = {"weights": product.weight, "biases": product.bias}
    if layer.batch_normalize:
        places |= {"biases": norm.bias, "scales": norm.weight}
        places |= {"rolling_mean": norm.running_mean, "rolling_variance": norm.running_var}
    for name, place in places.items():
        place.data.copy_(torch.from_numpy(values[name]).reshape(place.shape))
    return nn.Sequential(product, norm, ACTIVATIONS[layer.activation]())


def trainer(
    model: nn.Module,
    images: torch.Tensor,
    subdivisions: int,
    layout: torch.memory_format,
    compiled: bool = False,
) -> Callable[[], None]:
    """One iteration of SGD. The loss is a bare sum of squares, far cheaper than the one that we run."""
    model = model.to(memory_format=layout).train()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-9, momentum=0.9, weight_decay=5e-4, fused=True)
    run = torch.compile(model, dynamic=False) if compiled else model
    parts = [part.contiguous(memory_format=layout) for part in images.chunk(subdivisions)]

    def step() -> None:
        for part in parts:
            sum(head.square().sum() for head in run(part)).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def predictor(model: Darknet, images: torch.Tensor, layout: torch.memory_format) -> Callable[[], tuple]:
    folded, images = model.folded().to(memory_format=layout), images.contiguous(memory_format=layout)
    return torch.inference_mode()(lambda: folded(images))
