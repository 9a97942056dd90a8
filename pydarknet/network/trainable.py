"""Options that C acts on only in training, and that we do not implement. They stop training alone."""

from pydarknet.layers.region import Region
from pydarknet.layers.untrainable import untrainable_keys
from pydarknet.network.architecture import Architecture
from pydarknet.network.settings import UNTRAINABLE_NET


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
        layer.section.refuse(**untrainable_keys(layer.section.kind))
