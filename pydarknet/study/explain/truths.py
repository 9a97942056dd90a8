"""Where each truth went, and where YOLOv3's rule and YOLOv5's would each send it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from pydarknet.loss import yolo, yolov5
from pydarknet.loss.boxes import Box, box_iou
from pydarknet.study.explain.slots import Slots

Pairs = list[tuple[int, int]]  # truth and location, in the order in which a loss writes them

MOST_SHARING = 5  # truths listed in `shared_with`. Listing all would take space quadratic in their number


class Anchor(NamedTuple):
    anchor: int  # its number in the cfg
    w: float  # in pixels
    h: float
    heads: list[int]  # those whose mask has it


def list_anchors(heads: Sequence[Slots]) -> list[Anchor]:
    """Heads nearly always list the same anchors, but they need not."""
    owners: dict[tuple[int, float, float], list[int]] = {}
    for at, slots in enumerate(heads):
        for number in range(len(slots.head.anchors)):
            owners.setdefault(_key(slots, number), []).extend([at] * (number in slots.head.mask))
    return [Anchor(*key, owners[key]) for key in sorted(owners)]


def list_truths(heads: Sequence[Slots], anchors: Sequence[Anchor], anchor_t: float) -> list[dict[str, Any]]:
    """`ious` and `ratios` run over the anchors, and `winners` counts among them."""
    if not anchors:
        return _list_yolov1_truths(heads)
    size, keys = heads[0].size, [anchor[:3] for anchor in anchors]
    layer = heads[0].layer._replace(biases=[side for anchor in anchors for side in (anchor.w, anchor.h)])
    shapes = [Box(0, 0, anchor.w / size.w, anchor.h / size.h) for anchor in anchors]
    truths: list[dict[str, Any]] = []
    for t, (class_id, *box) in enumerate(heads[0].truths.tolist()):
        truth = Box(*box)
        truths.append(
            {
                "class": int(class_id),
                "box": box,
                "ious": [box_iou(shape, truth._replace(x=0, y=0)) for shape in shapes],
                "ratios": [float(yolov5.anchor_ratio(layer, truth, at)) for at in range(len(anchors))],
                "winners": sorted({keys.index(_key(slots, _winner(slots, t))) for slots in heads}),
                "slots": [],
                "yolov3": [],
                "yolov5": [],
            }
        )

    for at, slots in enumerate(heads):
        v5 = yolov5.matches_of(slots.layer, slots.truths[:, 1:], slots.options.get("anchor_t", anchor_t))
        rules = {
            "slots": ([(match.truth, match.location) for match in slots.matches], slots.head.last_owns_box),
            "yolov3": (_by_yolov3(slots), True),
            "yolov5": (v5, False),
        }
        for rule, (pairs, last_owns_box) in rules.items():
            for t, place in _places(slots, pairs, last_owns_box):
                truths[t][rule].append({"head": at, **place})
    return truths


def _list_yolov1_truths(heads: Sequence[Slots]) -> list[dict[str, Any]]:
    """The other rules need anchors, so their lists stay empty. `anchor` counts a cell's boxes."""
    lists = ("ious", "ratios", "winners", "slots", "yolov3", "yolov5")
    truths: list[dict[str, Any]] = [
        {"class": int(class_id), "box": box} | {name: [] for name in lists}
        for class_id, *box in heads[0].truths.tolist()
    ]
    for at, slots in enumerate(heads):
        for t, place in _places(slots, [(match.truth, match.location) for match in slots.matches], True):
            truths[t]["slots"].append({"head": at, **place})
    return truths


def _key(slots: Slots, number: int) -> tuple[int, float, float]:
    w, h = slots.layer.biases[2 * number : 2 * number + 2].tolist()
    return number, w, h


def _winner(slots: Slots, t: int) -> int:
    return yolo.best_anchor(slots.layer, slots.truth(t))


def _by_yolov3(slots: Slots) -> Pairs:
    mask = slots.head.mask
    return [
        (t, yolo.slot_under(slots.layer, slots.truth(t), mask.index(winner)))
        for t in range(len(slots.truths))
        if (winner := _winner(slots, t)) in mask
    ]


def _places(slots: Slots, pairs: Pairs, last_owns_box: bool) -> list[tuple[int, dict[str, Any]]]:
    claims: defaultdict[int, list[int]] = defaultdict(list)
    for t, location in pairs:
        claims[location].append(t)
    firsts = {location: sorted(set(truths))[: MOST_SHARING + 1] for location, truths in claims.items()}
    return [
        (
            t,
            {
                "anchor": slots.head.mask[location // (slots.h * slots.w)],
                "row": location // slots.w % slots.h,
                "column": location % slots.w,
                "location": location,
                "shared_with": [other for other in firsts[location] if other != t][:MOST_SHARING],
                "lost_to": claims[location][-1] if last_owns_box and claims[location][-1] != t else None,
            },
        )
        for t, location in pairs
    ]
