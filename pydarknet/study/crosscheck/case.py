"""One cfg and its weights, made ready for both sides."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any

from pydarknet.backends.reference import Ops
from pydarknet.formats.cfg import edit_cfg
from pydarknet.layers.base import Layer
from pydarknet.layers.dropout import Dropout
from pydarknet.network.architecture import Architecture
from pydarknet.network.device_parameters import DeviceParameters
from pydarknet.network.network import Network
from pydarknet.network.parameters import Parameters
from pydarknet.study.crosscheck.child import Darknet
from pydarknet.study.crosscheck.samples import lively_parameters

PARTIAL_FILE_KEYS = ("dontload", "dontloadscales", "dontsave")


class Case:
    """It modifies the architecture, so that neither side draws random numbers.

    Dropout is switched off. Layers that `weights` does not fill get random parameters, and both
    sides then load a whole file, written in `folder`.
    """

    def __init__(
        self, architecture: Architecture, weights: Path | None, ops: Ops, folder: Path, seed: int = 0
    ) -> None:
        self.architecture, self.ops, self.folder, self.seed = architecture, ops, folder, seed
        self.layers, self.heads = architecture.layers, architecture.heads
        skips = any(layer.dontload or layer.dontloadscales for layer in self.layers)
        self.is_random = (
            weights is None or skips or not Parameters(architecture).load(weights, complete=False)
        )
        self.weights = folder / "random.weights" if self.is_random or not weights else weights.resolve()
        parameters = lively_parameters(architecture, seed) if self.is_random else None
        if parameters and weights:
            parameters.load(weights, complete=False)
        for layer in self.layers:
            layer.dontload = layer.dontloadscales = layer.dontsave = False
            if isinstance(layer, Dropout):
                layer.probability = 0.0
        if parameters:
            parameters.save(self.weights)

    def change(self, **settings: Any) -> None:
        """Replace width, height, batch or subdivisions."""
        net = self.architecture.settings = self.architecture.settings.replace(**settings)
        self.architecture.shapes(net.width, net.height)

    def shapes(self) -> list[tuple[int, int, int]]:
        """Each layer's output, as (C, H, W)."""
        net = self.architecture.settings
        return [(c, h, w) for h, w, c in self.architecture.shapes(net.width, net.height)]

    def parameters(self) -> Parameters:
        """A fresh copy."""
        parameters = Parameters(self.architecture)
        parameters.load(self.weights, complete=True)
        return parameters

    def network(self) -> Network:
        """With parameters of its own, so it may be trained."""
        return Network(self.architecture, self.parameters(), device=self.ops)

    @cached_property
    def device_parameters(self) -> DeviceParameters:
        """For the networks that only infer. They share it, since packing large filters takes seconds."""
        return DeviceParameters(self.parameters(), self.ops)

    def inference_network(self, keep: bool = False) -> Network:
        return Network(self.architecture, self.device_parameters, keep=keep)

    def load_in(self, darknet: Darknet, training: bool = False) -> None:
        """C parses the user's own lines, with only the size, batch, dropout and line ends changed."""
        net = self.architecture.settings
        batch, subdivisions = (net.batch, net.subdivisions) if training else (1, 1)
        changes = {
            layer.section: {key: 0 for key in PARTIAL_FILE_KEYS if key in layer.section}
            | ({"probability": 0} if isinstance(layer, Dropout) else {})
            | _files_of(layer)
            for layer in self.layers
        }
        changes[net.section] = {
            "width": net.width,
            "height": net.height,
            "batch": batch,
            "subdivisions": subdivisions,
        }
        cfg = self.folder / "network.cfg"
        cfg.write_text(edit_cfg(self.architecture.path, changes), "utf-8", errors="replace")
        darknet.c.load(cfg, self.weights, training)


def _files_of(layer: Layer) -> dict[str, object]:
    """C runs in another folder. It insists on reading `map`, though only training uses it."""
    tree = getattr(layer, "tree", None)
    files = {"tree": tree and tree.path.resolve(), "map": os.devnull}
    return {key: path for key, path in files.items() if key in layer.section}
