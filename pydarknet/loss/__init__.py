"""The losses, as scalar functions that every backend runs. Start with `yolo`."""

from pydarknet.loss import region, yolo, yolov4, yolov5

__all__ = ["region", "yolo", "yolov4", "yolov5"]
