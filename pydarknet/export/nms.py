"""The threshold and non-maximum suppression, as part of a model."""

from typing import NamedTuple

from onnx import TensorProto

from pydarknet.export.graph import Symbol

COLUMNS = 7  # image, class, score, centre x, centre y, width, height


class Suppression(NamedTuple):
    thresh: float  # the score that a detection must exceed
    iou: float  # boxes of one class that overlap by more are suppressed


def detections(boxes: Symbol, scores: Symbol, slots: int, how: Suppression) -> Symbol:
    """(n, COLUMNS) for the whole batch, from boxes (N, slots, 4) and scores (N, slots, classes)."""
    graph, by_class = boxes.graph, scores.then("Transpose", perm=[0, 2, 1])
    limits = [slots], (min(how.iou, 1),), (how.thresh,)
    kept = graph.node("NonMaxSuppression", boxes, by_class, *limits, center_point_box=1)  # image, class, slot
    columns = [
        kept.slice(1, 0, 2).then("Cast", to=TensorProto.FLOAT),
        by_class.then("GatherND", kept).then("Unsqueeze", [1]),
        boxes.then("GatherND", kept.slice(1, 0, 3, step=2)),
    ]
    return graph.concat(columns, axis=1)
