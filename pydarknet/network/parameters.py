"""A network's parameters on the host, in C's layout, and how a .weights file maps onto them."""

import math
from itertools import accumulate
from pathlib import Path

import numpy as np

from pydarknet.errors import WeightsError
from pydarknet.formats.files import StrPath
from pydarknet.formats.weights import FLOAT, CutShortError, Header, read_header, read_weights, write_weights
from pydarknet.layers.base import Layer
from pydarknet.network.architecture import Architecture
from pydarknet.shell import pydarknet_command

Values = dict[str, np.ndarray]


class Parameters:
    """`parameters[i]` has layer i's arrays by name. What no file gave is initialised as in C."""

    def __init__(self, architecture: Architecture, seed: int = 0) -> None:
        self.architecture, self.seed = architecture, seed
        self.seen = 0
        self._values: dict[int, Values] = {}

    def __getitem__(self, index: int) -> Values:
        if index not in self._values:  # only now, since drawing yolov3's weights takes a second
            random = np.random.default_rng([self.seed, index])
            self._values[index] = self.architecture.layers[index].initial_parameters(random)
            for head in self.architecture.heads:
                if head.index == index + 1:
                    head.start_logits(self._values[index])
        return self._values[index]

    def __setitem__(self, index: int, values: Values) -> None:
        self._values[index] = values

    def load(self, path: StrPath, *, complete: bool, upto: int | None = None) -> bool:
        """Read a .weights file, and return whether it reached the last layer.

        A file that ends between two layers is a backbone, which `complete` refuses. With `upto`,
        only the layers before that one count, and whatever follows them in the file is ignored.
        """
        layers = [layer for layer in self.architecture.layers[:upto] if _stored_shapes(layer)]
        ends = list(accumulate(_count(_stored_shapes(layer)) for layer in layers))
        try:
            header, count = read_header(path)
        except CutShortError as error:
            raise WeightsError(f"{error}.{self._locate_cut(error, layers, ends)}") from None
        wanted = ends[-1] if ends else 0
        found = count if upto is None else min(count, wanted)
        if found != wanted and (complete or found not in ends):
            raise WeightsError(self._explain_misfit(Path(path), header, found, layers, ends))

        _, floats = read_weights(path, found)
        loaded = {}
        for layer, start, end in zip(layers, [0, *ends], ends, strict=False):
            if end <= found:
                loaded[layer.index] = layer.from_file(_split(path, layer, floats[start:end]), header.version)
        for layer in layers:
            values = loaded.get(layer.index, {})
            is_whole = len(values) == len(layer.parameter_shapes())
            if values:
                self._values[layer.index] = values if is_whole else self[layer.index] | values
        self.seen = header.seen
        return found == wanted

    def save(self, path: StrPath, upto: int | None = None) -> None:
        """Write the layers before `upto`, or all, under the dialect's header."""
        layers = [layer for layer in self.architecture.layers[:upto] if not layer.dontsave]
        arrays = (self[layer.index][name] for layer in layers for name in layer.parameter_shapes())
        write_weights(path, Header(self.architecture.dialect.version, self.seen), arrays)

    def _locate_cut(self, cut: CutShortError, layers: list[Layer], ends: list[int]) -> str:
        sizes = [cut.header.size + FLOAT.itemsize * end for end in ends]
        for layer, size in zip(layers, sizes, strict=True):
            if size > cut.size:
                cfg = self.architecture.path
                return f" It ends inside layer {layer.index}, and {cfg} needs {sizes[-1]:,} bytes"
        return ""

    def _explain_misfit(
        self, path: Path, header: Header, found: int, layers: list[Layer], ends: list[int]
    ) -> str:
        """C would load what there is, and leave the rest random without a word."""
        cfg, wanted = self.architecture.path, ends[-1] if ends else 0
        sizes = (
            f"{path} has {header.size + FLOAT.itemsize * found:,} bytes, "
            f"and {cfg} needs {header.size + FLOAT.itemsize * wanted:,}"
        )
        if found in ends:
            task = self.architecture.heads[-1].task if self.architecture.heads else "detector"
            return (
                f"{sizes}. It ends after layer {layers[ends.index(found)].index}, so it is a backbone: "
                f"train from it with `pydarknet {task} train`, and use the weights that this saves"
            )
        if advice := self._explain_other_classes(path, found - wanted):
            return f"{sizes}. {advice}"
        if found > wanted:
            return f"{sizes}. It goes on past the last layer, so it was made for another cfg; use that one"
        layer = next(layer for layer, end in zip(layers, ends, strict=True) if end > found)
        return (
            f"{sizes}. It ends inside layer {layer.index} ({layer.section.where()}): "
            "either a download was cut short, and you should get it again, or it was made for another cfg"
        )

    def _explain_other_classes(self, path: Path, surplus: int) -> str | None:
        architecture = self.architecture
        above = [
            (head, layer) for head in architecture.heads if (layer := head.layer_above(architecture.layers))
        ]
        per_class = sum(
            head.channels_per_class * _count(_stored_shapes(layer)) // layer.channels for head, layer in above
        )
        if not per_class or surplus % per_class:
            return None
        classes, shared = architecture.classes + surplus // per_class, above[0][1].index
        if classes < 1:
            return None
        backbone = f"{path.stem}.conv.{shared}"
        command = pydarknet_command("partial", architecture.path, path, backbone, shared)
        return (
            f"It was made for {classes} classes, not {architecture.classes}. To run it, use its own cfg. "
            f"To train on your classes, keep the layers that fit, and start from {backbone}:\n  {command}"
        )


def _stored_shapes(layer: Layer) -> dict[str, tuple[int, ...]]:
    """What a file holds for this layer. As in C, a layer that is not loaded takes no room in it."""
    shapes = {} if layer.dontload else layer.parameter_shapes()
    return {
        name: shape
        for name, shape in shapes.items()
        if name in ("biases", "weights") or not layer.dontloadscales
    }


def _count(shapes: dict[str, tuple[int, ...]]) -> int:
    return sum(map(math.prod, shapes.values()))


def _split(path: StrPath, layer: Layer, floats: np.ndarray) -> Values:
    place = f"layer {layer.index} ({layer.section.where()})"
    if not np.isfinite(floats).all():
        raise WeightsError(
            f"{path}: {np.count_nonzero(~np.isfinite(floats)):,} of the {len(floats):,} numbers of "
            f"{place} are nan or inf. The run that saved it probably diverged; use an earlier checkpoint"
        )
    values = {}
    for name, shape in _stored_shapes(layer).items():
        values[name], floats = floats[: math.prod(shape)].reshape(shape), floats[math.prod(shape) :]
    if (values.get("rolling_variance", np.zeros(0)) < 0).any():
        raise WeightsError(
            f"{path}: {place} would get a negative variance; the file was made for another cfg"
        )
    return values
