"""Layers' options that C acts on only in training, and that we do not implement."""

from collections.abc import Mapping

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
    "gaussian_yolo": {"map": None, "objectness_smooth": 0, "truth_thresh": 1},
    "detection": {"forced": 0, "random": 0},
}


def untrainable_keys(kind: str) -> dict[str, float | None]:
    return {**ANY_LAYER, **BY_KIND.get(kind, {})}
