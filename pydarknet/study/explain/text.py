"""An explanation as tables for the terminal."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from pydarknet.study.explain.slots import ROLES


def as_text(data: dict[str, Any]) -> str:
    blocks = [
        "\n".join(f"{name}: {fact}" for name, fact in data["about"].items()),
        _heads(data["heads"], "anchors" if data["anchors"] else "boxes"),
        _costs(data["heads"]),
        f"A head's cost is {data['heads'][0]['cost_is']}. Training prints their mean: {data['loss']:.6f}",
        (_truths if data["anchors"] else _yolov1_truths)(data)
        if data["truths"]
        else "The image has no boxes, so every slot is background.",
    ]
    return "\n\n".join(blocks)


def _heads(heads: Sequence[dict[str, Any]], slot: str) -> str:
    roles = [*reversed(ROLES.values())]
    rows: list[list[object]] = [["head", "layer", "grid", slot, *roles, "options"]]
    for at, head in enumerate(heads):
        counts = Counter(slot["role"] for slot in head["slots"])
        grid, mask = f"{head['columns']} x {head['rows']}", ",".join(map(str, head["mask"]))
        options = " ".join(f"{key}={value:g}" for key, value in head["options"].items())
        rows.append([at, head["layer"], grid, mask, *(counts[role] for role in roles), options])
    return _table(rows)


def _costs(heads: Sequence[dict[str, Any]]) -> str:
    rows: list[list[object]] = [["head", "", *heads[0]["parts"], "sum"]]
    for kind, title in ("cost", "cost"), ("descended", "objective"):
        for at, head in enumerate(heads):
            values = [part[kind] for part in head["parts"].values()]
            total = head["cost"] if kind == "cost" else sum(values)
            rows.append([at, title, *(f"{value:.6f}" for value in [*values, total])])
    return _table(rows)


def _truths(data: dict[str, Any]) -> str:
    anchors = (f"IoU {anchor['anchor']}" for anchor in data["anchors"])
    rows: list[list[object]] = [["truth", "class", "pixels", *anchors, "YOLOv3", "YOLOv5"]]
    for t, truth in enumerate(data["truths"]):
        _, _, w, h = truth["box"]
        ious = (f"{iou:.2f}{'*' * (at in truth['winners'])}" for at, iou in enumerate(truth["ious"]))
        v3 = "; ".join(map(_place, truth["yolov3"])) or "none: no mask has its anchor"
        fitting = ",".join(map(str, sorted({place["anchor"] for place in truth["yolov5"]})))
        v5 = f"{len(truth['yolov5'])} slots of anchors {fitting}" if fitting else "none: no anchor fits"
        size = f"{w * data['width']:.0f} x {h * data['height']:.0f}"
        rows.append([t, data["names"][truth["class"]], size, *ious, v3, v5])
    if not any(
        all(truth["slots"] == truth[rule] for truth in data["truths"]) for rule in ("yolov3", "yolov5")
    ):
        own = (", ".join(f"anchor {place['anchor']}" for place in truth["slots"]) for truth in data["truths"])
        for row, cell in zip(rows, ["this net", *own], strict=True):
            row.append(cell or "none")
    return f"{_table(rows)}\n* the anchor most like the truth in shape"


def _yolov1_truths(data: dict[str, Any]) -> str:
    rows: list[list[object]] = [["truth", "class", "pixels", "slot"]]
    for t, truth in enumerate(data["truths"]):
        _, _, w, h = truth["box"]
        slots = "; ".join(f"{_place(place)} box {place['anchor']}" for place in truth["slots"])
        size = f"{w * data['width']:.0f} x {h * data['height']:.0f}"
        rows.append(
            [t, data["names"][truth["class"]], size, slots or "none: its cell is taken, or it is tiny"]
        )
    return _table(rows)


def _place(place: dict[str, Any]) -> str:
    lost = "" if place["lost_to"] is None else f", lost to truth {place['lost_to']}"
    return f"head {place['head']} row {place['row']} column {place['column']}{lost}"


def _table(rows: list[list[object]]) -> str:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, map(str, row), widths)).rstrip() for row in rows)
