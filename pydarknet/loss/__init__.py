"""The losses, as scalar functions that every backend runs. Start with `yolo`."""

from pydarknet.loss import yolo

__all__ = ["yolo"]
