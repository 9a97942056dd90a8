"""The threshold and non-maximum suppression, as part of a model."""

from typing import NamedTuple

import numpy as np
from onnx import TensorProto, ValueInfoProto, helper

from pydarknet.export.graph import Graph, Symbol

COLUMNS = 7  # image, class, score, centre x, centre y, width, height


class Suppression(NamedTuple):
    thresh: float  # the score that a detection must exceed
    iou: float  # boxes of one class that overlap by more are suppressed


def detections(boxes: Symbol, scores: Symbol, slots: int, how: Suppression, beta: float | None) -> Symbol:
    """(n, COLUMNS) for the whole batch, from boxes (N, slots, 4) and scores (N, slots, classes).

    ONNX's own operator knows only IoU. With `beta`, it just applies the threshold, and a loop suppresses.
    """
    graph, by_class = boxes.graph, scores.then("Transpose", perm=[0, 2, 1])
    iou = min(how.iou, 1) if beta is None else 1
    kept = graph.node(
        "NonMaxSuppression", boxes, by_class, [slots], (iou,), (how.thresh,), center_point_box=1
    )
    columns = [  # a row of `kept` is image, class, slot
        kept.slice(1, 0, 2).then("Cast", to=TensorProto.FLOAT),
        by_class.then("GatherND", kept).then("Unsqueeze", [1]),
        boxes.then("GatherND", kept.slice(1, 0, 3, step=2)),
    ]
    rows = graph.concat(columns, axis=1)
    return rows if beta is None or how.iou >= 1 else _suppress_by_distance(rows, how.iou, beta)


def _suppress_by_distance(rows: Symbol, iou: float, beta: float) -> Symbol:
    """Each turn moves the first waiting row to those kept, and drops the rows that it suppresses.

    Within an image and a class, the rows come best first.
    """
    body = Graph()
    body.scope = "nms_loop"
    waiting, kept = Symbol(body, "waiting"), Symbol(body, "kept")
    best, others = waiting.slice(0, 0, 1), waiting.slice(0, 1, 2**31 - 1)
    apart = _sum((best.slice(1, 0, 2) - others.slice(1, 0, 2)).then("Abs")) > 0  # in image or class
    survives = apart.then("Or", (_overlap(best, others, beta) > iou).then("Not"))
    left = others.then("Compress", survives.then("Reshape", [-1]), axis=0)
    body.publish(_has_rows(left), "goes_on")
    body.publish(left, "still_waiting")
    body.publish(body.concat([kept, best], axis=0), "now_kept")

    def info(name: str) -> ValueInfoProto:
        kind = {"turn": TensorProto.INT64, "went_on": TensorProto.BOOL, "goes_on": TensorProto.BOOL}.get(name)
        return helper.make_tensor_value_info(name, kind or TensorProto.FLOAT, [] if kind else [None, COLUMNS])

    inputs, outputs = ("turn", "went_on", "kept", "waiting"), ("goes_on", "now_kept", "still_waiting")
    loop = helper.make_graph(body.nodes, "nms", [*map(info, inputs)], [*map(info, outputs)], body.constants)
    graph = rows.graph
    result = graph.node("Loop", None, _has_rows(rows), np.zeros((0, COLUMNS)), rows, body=loop)
    graph.nodes[-1].output.append("nms/none_waiting")
    return result


def _overlap(a: Symbol, b: Symbol, beta: float) -> Symbol:
    """IoU − ρ^beta, as in `detection/nms.py`. x and y are worked out side by side."""
    (a_centre, a_size), (b_centre, b_size) = ((rows.slice(1, 3, 5), rows.slice(1, 5, 7)) for rows in (a, b))
    a_start, a_end = a_centre - a_size / 2, a_centre + a_size / 2
    b_start, b_end = b_centre - b_size / 2, b_centre + b_size / 2
    shared = _area((a_end.then("Min", b_end) - a_start.then("Max", b_start)).then("Relu"))
    hull, offset = a_end.then("Max", b_end) - a_start.then("Min", b_start), a_centre - b_centre
    distance = _sum(offset * offset) / _sum(hull * hull)
    return shared / (_area(a_size) + _area(b_size) - shared) - distance**beta


def _area(pairs: Symbol) -> Symbol:
    return pairs.slice(1, 0, 1) * pairs.slice(1, 1, 2)


def _sum(pairs: Symbol) -> Symbol:
    return pairs.slice(1, 0, 1) + pairs.slice(1, 1, 2)


def _has_rows(rows: Symbol) -> Symbol:
    return rows.then("Size").then("Cast", to=TensorProto.BOOL)
