"""Start a new network from a trained one: every layer that fits, in all branches."""

import re
from pathlib import Path

from pydarknet.errors import log
from pydarknet.formats.files import BUNDLE
from pydarknet.network.architecture import Architecture
from pydarknet.network.parameters import Parameters

CHECKPOINT = re.compile(r"(_(final|best|last|ema|start|\d+))?\.(weights|backup)$|\.conv\.\d+$")


def cfg_of(weights: Path) -> Path | None:
    """The cfg that has the weights' name: beside them, above their folder, in ./ or ./cfg/, or bundled."""
    name = CHECKPOINT.sub("", weights.name) + ".cfg"
    folders = weights.parent, weights.resolve().parents[0].parent, Path(), Path("cfg"), BUNDLE
    return next((folder / name for folder in folders if (folder / name).is_file()), None)


def transfer(trained: Parameters, weights: Path, new: Architecture, seed: int) -> Parameters:
    """`trained` holds the weights file, under the template that `new` was made from."""
    fresh, parameters = Parameters(trained.architecture, trained.seed), Parameters(new, seed)
    layers = [layer for layer in new.layers if layer.parameter_shapes()]
    kept = 0
    for layer in layers:
        values, old = trained[layer.index], trained.architecture.layers[layer.index]
        was_loaded = any((array != fresh[layer.index][name]).any() for name, array in values.items())
        if was_loaded and old.parameter_shapes() == layer.parameter_shapes():
            parameters[layer.index].update(values)
            kept += 1
    log.info("Weights: %d of the %d layers that have some come from %s", kept, len(layers), weights)
    return parameters
