"""A head's cost, and the objective that its deltas descend, in parts. All comes from the loss's record."""

from typing import Any

import numpy as np

from pydarknet.loss.record import BOX_LOSS, COST, TARGET, WEIGHT
from pydarknet.loss.report import PROMOTED
from pydarknet.loss.yolo import FIRST_CLASS, OBJECTNESS, W
from pydarknet.study.explain.slots import Slots


def list_parts(slots: Slots) -> dict[str, dict[str, Any]]:
    """Weights count as constants, even those that a loss computes from the outputs."""
    xy, wh, objectness, classes = slots.head.objectives()
    trained = slots.roles >= PROMOTED
    regions = {
        "xy": (np.s_[:, :W], xy),
        "wh": (np.s_[:, W:OBJECTNESS], wh),
        "object": (np.s_[trained, OBJECTNESS], objectness),
        "no-object": (np.s_[~trained, OBJECTNESS], objectness),
        "class": (np.s_[:, FIRST_CLASS:], classes),
    }
    if slots.head.box_loss:
        del regions["xy"], regions["wh"]
        regions = {"box": (np.s_[:, :OBJECTNESS], wh._replace(formula="")), **regions}
    parts = {}
    for name, (at, objective) in regions.items():
        record = slots.record[at]
        terms = record[..., WEIGHT] * objective.of(slots.logits[at], slots.output[at], record[..., TARGET])
        parts[name] = {
            "cost": float(record[..., COST].sum()),
            "descended": float(terms.sum() + record[..., BOX_LOSS].sum()),
            "formula": f"weight · {objective.formula}" if objective.formula else slots.head.box_loss,
        }
    return parts
