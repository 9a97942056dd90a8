"""The losses, as scalar functions that every backend runs. Start with `yolo`."""

from pydarknet.loss import yolo, yolov5

__all__ = ["yolo", "yolov5"]
