"""A cfg as a checked list of layers. Nothing here allocates, compiles or opens a device."""

import math
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydarknet.dialect import Dialect, choose_dialect
from pydarknet.errors import CfgError, DarknetError, WeightsError, log
from pydarknet.formats.cfg import Section, read_cfg
from pydarknet.formats.files import StrPath, find_file
from pydarknet.formats.weights import read_header
from pydarknet.layers import KINDS, REFUSED
from pydarknet.layers.base import IMAGE, Context, Layer
from pydarknet.layers.head import Head
from pydarknet.layers.passes import Shape
from pydarknet.loss.custom import load_loss
from pydarknet.network.settings import Settings

MAX_MAP = 2**30  # values in one layer's output for one image; yolov3's largest at 608 has 12 million
MAX_PARAMETERS = 2**31  # yolov3 has 62 million


class Architecture:
    def __init__(
        self,
        cfg: Path,
        dialect: str | Dialect = "auto",
        weights: Path | None = None,
        *,
        overrides: Mapping[str, object] | None = None,
        loss: StrPath | None = None,
        resumed: str | None = None,
    ) -> None:
        """`overrides` replace options of [net], as if the cfg had them. Those that are None are skipped.

        `loss` is a Python file for the heads to run in place of their own. `resumed` is the dialect
        of the run that the weights are a checkpoint of.
        """
        self.custom_loss = None if loss is None else load_loss(loss)
        self.path = Path(cfg)
        self._sections = sections = read_cfg(self.path)
        _refuse_other_networks(sections)
        self._written_size = [sections[0].integer(key, 0, low=1) for key in ("width", "height")]
        sections[0].override({key.lower(): _as_text(value) for key, value in (overrides or {}).items()})
        self.dialect = choose_dialect(dialect, sections, resumed=resumed).dialect
        self._read(*sections)
        # Only the layers can tell whether the weights are complete, and so whether their header counts.
        choice = choose_dialect(dialect, sections, self._version_if_complete(weights), resumed)
        self.dialect_reason = choice.reason
        if choice.dialect != self.dialect:
            self.dialect = choice.dialect
            self._read(*sections)
        if choice.warning:
            log.warning("%s", choice.warning)

        self._check_parameter_count()
        sections[0].require_read(key.lower() for key in overrides or {})
        for section in sections:
            section.warn_unread()

    def __getstate__(self) -> dict[str, Any]:
        """Layers hold compiled code, so a copy builds its own from the sections."""
        state = {name: value for name, value in vars(self).items() if name not in ("layers", "heads")}
        loss = self.custom_loss and (self.custom_loss.__file__, self.custom_loss.__name__)
        options = [
            {key: getattr(head, key) for key in getattr(head, "loss_options", ())} for head in self.heads
        ]
        return state | {"custom_loss": loss, "loss_options": options}

    def __setstate__(self, state: dict[str, Any]) -> None:
        options = state.pop("loss_options")
        vars(self).update(state)
        if state["custom_loss"]:
            path, name = state["custom_loss"]  # the module's name is a digest of its source
            self.custom_loss = sys.modules.get(name) or load_loss(path)
            if self.custom_loss.__name__ != name:
                raise DarknetError(f"{path} has changed since the network was pickled; load the network anew")
        self._read(*self._sections)
        self.settings = state["settings"]
        for head, values in zip(self.heads, options, strict=True):
            for key, value in values.items():
                setattr(head, key, value)

    @property
    def last_head(self) -> Head:
        if not self.heads:
            self.require("detector")
        return self.heads[-1]

    def require(self, task: str) -> None:
        """Raise unless the net is a "detector", or a "classifier"."""
        if not self.heads:
            kind = "yolo" if task == "detector" else "softmax"
            raise CfgError(f"{self.path} has no [{kind}] layer, so it is not a {task}")
        if (head := self.last_head).task != task:
            raise head.section.error(f"this net is a {head.task}, not a {task}; use `pydarknet {head.task}`")

    @property
    def classes(self) -> int:
        return self.last_head.classes

    def shapes(self, width: int, height: int) -> list[Shape]:
        """Each layer's output for an input of this size."""
        try:
            return self._shapes(width, height)
        except CfgError as error:
            raise CfgError(f"{error}{self._suggest_size(width, height)}") from None

    def parameter_count(self) -> int:
        return sum(math.prod(shape) for layer in self.layers for shape in layer.parameter_shapes().values())

    def flops(self) -> int:
        """For one image of the cfg's size, as Darknet counts them."""
        shapes = self.shapes(self.settings.width, self.settings.height)
        return sum(layer.flops(shapes[layer.index]) for layer in self.layers)

    def first_trained(self, iteration: float) -> int:
        """The lowest layer that `stopbackward` lets a delta reach, after so many iterations."""
        return max((layer.index + 1 for layer in self.layers if layer.stops_backward(iteration)), default=0)

    def announce(self) -> None:
        log.info("Dialect: %s (%s)", self.dialect.name, self.dialect_reason)

    def announce_loss(self) -> None:
        for description in {head.loss: head.describe_loss() for head in reversed(self.heads)}.values():
            log.info("Loss: %s", description)

    def describe(self) -> str:
        """A table of the layers, like the one that C prints."""
        shapes = self.shapes(self.settings.width, self.settings.height)
        lines = [f"{'layer':>5} {'':8} {'':22} {'input':>17}    {'output':>17}"]
        for layer in self.layers:
            source, output = layer.input_shape, shapes[layer.index]
            cost = f"  {layer.flops(output) / 1e9:.3f} BFLOPs" if layer.flops(output) else ""
            lines.append(
                f"{layer.index:5} {layer.name:8} {layer.details():22} {source!s:>17} -> {output!s:>17}{cost}"
            )
        return "\n".join(lines)

    def _read(self, net: Section, *sections: Section) -> None:
        self.settings = Settings(net, self.dialect)
        if not sections:
            raise net.error("no layer follows; is the file cut short?")
        self.layers: list[Layer] = []
        for section in sections:
            self._add_layer(section)
        self.heads = [layer for layer in self.layers if isinstance(layer, Head)]
        if odd := next((head for head in self.heads if head.task != self.last_head.task), None):
            raise odd.section.error(
                f"a net cannot have both this head and the {self.last_head.section.where()}; remove one"
            )
        if self.heads:
            self.last_head.check_network(self.layers)
        if all(self._written_size) and any(layer.fixes_size for layer in self.layers):
            self._set_input_shapes(*self._written_size)  # so that an override cannot resize their weights
        self._set_input_shapes(self.settings.width, self.settings.height)
        if self.dialect.timed_stop:
            for layer in self.layers[: max(self.first_trained(math.inf) - 1, 0)]:
                layer.frozen = True

    def _set_input_shapes(self, width: int, height: int) -> None:
        shapes = [*self.shapes(width, height), Shape(height, width, self.settings.channels)]
        for layer in self.layers:
            layer.input_shape = shapes[layer.inputs[0]]

    def _version_if_complete(self, weights: Path | None) -> tuple[int, int, int] | None:
        if weights is None:
            return None
        try:
            header, floats = read_header(weights)
        except WeightsError:  # whoever loads the file will say what is wrong with it
            return None
        return header.version if floats == self.parameter_count() else None

    def _add_layer(self, section: Section) -> None:
        if section.kind not in KINDS:
            raise section.error(f"this kind of layer is not supported; those that are: {', '.join(KINDS)}")
        layer = KINDS[section.kind](
            section, Context(self.layers, self.settings.channels, self.dialect, self.custom_loss)
        )
        layer.inputs = tuple(self._last_writer(index) for index in layer.inputs)
        for index in layer.inputs:
            if (
                index != IMAGE
                and isinstance(self.layers[index], Head)
                and self.layers[index].name not in layer.reads_heads
            ):
                raise section.error(
                    f"its input is the head on line {self.layers[index].section.line}; "
                    "after such a layer, use [route] to go on from an earlier one"
                )
        self.layers.append(layer)

    def _last_writer(self, index: int) -> int:
        while index + 1 < len(self.layers) and self.layers[index + 1].in_place:
            index += 1
        return index

    def _check_parameter_count(self) -> None:
        total = 0
        for layer in self.layers:
            total += sum(map(math.prod, layer.parameter_shapes().values()))
            if total > MAX_PARAMETERS:
                raise layer.section.error(
                    f"the net passes the limit of {MAX_PARAMETERS:,} parameters here; check filters and size"
                )

    def _shapes(self, width: int, height: int) -> list[Shape]:
        shapes = {IMAGE: Shape(height, width, self.settings.channels)}
        _check_size(self.settings.section, shapes[IMAGE])
        for layer in self.layers:
            if layer.fixes_size and layer.input_shape.c and shapes[layer.inputs[0]] != layer.input_shape:
                raise layer.section.error(
                    f"this layer takes {layer.input_shape}, and an input of {width} x {height} gives it "
                    f"{shapes[layer.inputs[0]]}; this net runs only at its cfg's own width and height"
                )
            shapes[layer.index] = layer.shape(*(shapes[index] for index in layer.inputs))
            _check_size(layer.section, shapes[layer.index])
        return list(shapes.values())[1:]

    def _works(self, width: int, height: int) -> bool:
        try:
            self._shapes(width, height)
        except CfgError:
            return False
        return True

    def _suggest_size(self, width: int, height: int) -> str:
        """Routes join maps that strides have halved, so multiples of some power of two work."""
        for step in 2, 4, 8, 16, 32, 64, 128, 256:
            widths, heights = _multiples_around(width, step), _multiples_around(height, step)
            if all(self._works(w, h) for w in widths for h in heights):
                return (
                    f". The input is {width} x {height}; the nearest sizes that work are "
                    f"width={' or '.join(map(str, widths))} and height={' or '.join(map(str, heights))}"
                )
        return ""


def open_architecture(
    cfg: StrPath, dialect: str = "auto", weights: Path | None = None, **options: Any
) -> Architecture:
    """Find a cfg as the command line does, read it, and log its dialect."""
    architecture = Architecture(find_file(cfg), dialect, weights, **options)
    architecture.announce()
    return architecture


def _refuse_other_networks(sections: Sequence[Section]) -> None:
    """Name the kind of network, before one of its details is refused."""
    for section in sections:
        kind = REFUSED.get(section.kind)
        key = next((key for key in ("xnor", "binary") if key in section and section.integer(key)), None)
        if key:
            kind = "binary"
        elif section.kind == "reorg" and section.integer("extra", 0):
            kind, key = "Go", "extra"
        if kind:
            cause = f"{key}={section.text(key)}" if key else "this layer"
            raise section.error(f"{cause} makes it a {kind} network, and those are not supported", key)


def _as_text(value: object) -> object:
    """A Python value as a cfg would have it."""
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return int(value) if isinstance(value, bool) else value


def _multiples_around(side: int, step: int) -> list[int]:
    return sorted({max(side // step, 1) * step, max(math.ceil(side / step), 1) * step})


def _check_size(section: Section, shape: Shape) -> None:
    if min(shape) < 1:
        raise section.error("its window is larger than its input; use a larger width and height, or padding")
    if math.prod(shape) > MAX_MAP:
        raise section.error(f"a map of {shape} is over the limit of {MAX_MAP:,} values; make it smaller")
