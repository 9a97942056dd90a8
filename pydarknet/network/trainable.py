"""Options that C acts on only in training, and that we do not implement. They stop training alone."""

from collections.abc import Mapping

from pydarknet.layers.region import Region
from pydarknet.network.architecture import Architecture
from pydarknet.network.settings import UNTRAINABLE_NET

# Each key may only be absent, or have this harmless value.
ANY_LAYER = dict.fromkeys(
    ("truth", "onlyforward", "smooth", "clip", "dont_update", "burnin_update", "train_only_bn"), 0
)
CONVOLUTIONAL = dict.fromkeys(
    ("assisted_excitation", "sway", "rotate", "stretch", "stretch_sway", "grad_centr", "reverse"), 0
)
BY_KIND: dict[str, Mapping[str, float | None]] = {
    "convolutional": CONVOLUTIONAL,
    "conv": CONVOLUTIONAL,
    "dropout": {"dropblock": 0},
    "crop": {"angle": 0},
    "softmax": {"tree": None},
    "region": {"tree": None, "map": None},
    "yolo": {"map": None},
    "gaussian_yolo": {"map": None},
    "detection": {"forced": 0, "random": 0},
}


def require_trainable(architecture: Architecture) -> None:
    """Raise a CfgError if the cfg can detect, but not train."""
    settings = architecture.settings
    net = settings.section
    if settings.batch == 0:
        raise net.error(
            f"subdivisions={settings.subdivisions} is more than batch; raise batch or lower subdivisions",
            "subdivisions",
        )
    net.refuse(**UNTRAINABLE_NET)
    # The fork's [yolo] multiplies its delta by loss_scale, and SGD divides by it again. Elsewhere only the
    # division has an effect.
    if settings.adam or any(isinstance(head, Region) for head in architecture.heads):
        net.refuse(loss_scale=1)
    for layer in architecture.layers:
        layer.section.refuse(**ANY_LAYER, **BY_KIND.get(layer.section.kind, {}))
