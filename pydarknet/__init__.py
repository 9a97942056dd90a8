"""Darknet in Python.

    net = pydarknet.load_network("yolov3.cfg", "yolov3.weights")
    net.detect("dog.jpg")

Everything but the errors is imported on first use, so importing the package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pydarknet.errors import CfgError, DarknetError, DataError, DeviceError, TrainingError, WeightsError
from pydarknet.opencv import import_advice

if TYPE_CHECKING:
    from pydarknet import loss
    from pydarknet.api import (
        Detection,
        Metrics,
        Model,
        Prediction,
        Report,
        draw_detections,
        load_network,
        train,
    )

__all__ = [
    "CfgError",
    "DarknetError",
    "DataError",
    "Detection",
    "DeviceError",
    "Metrics",
    "Model",
    "Prediction",
    "Report",
    "TrainingError",
    "WeightsError",
    "draw_detections",
    "load_network",
    "loss",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'pydarknet' has no attribute {name!r}")
    with import_advice():
        module = import_module("pydarknet.loss" if name == "loss" else "pydarknet.api")
    return module if name == "loss" else getattr(module, name)


def __dir__() -> list[str]:
    return __all__
