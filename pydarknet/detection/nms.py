"""Non-maximum suppression: C's `do_nms_sort`, and the fork's `diounms_sort`."""

import numpy as np

from pydarknet.jit import compiled
from pydarknet.loss.boxes import Box, box_iou
from pydarknet.loss.overlaps import distance_share

NMS_THRESH = 0.45


def suppress(
    boxes: np.ndarray, scores: np.ndarray, thresh: float = NMS_THRESH, beta: float | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The (box, class) index pairs that survive, best score first.

    boxes   (n, 4) centre x, y, w, h
    scores  (n, classes), 0 where a box is no candidate for a class

    Within each class, best first, a surviving box removes every later one whose IoU with it is
    above `thresh`. C sorts all boxes once per class; here only the candidates are sorted, once.

    With `beta`, the IoU is first lessened by ρ^beta, where ρ grows with the distance of the centres.
    """
    rows, classes = np.divmod(np.flatnonzero(scores > 0), scores.shape[1])
    order = np.lexsort((-scores[rows, classes], classes))
    rows, classes = rows[order], classes[order]

    alive = np.ones(len(rows), np.bool_)
    class_ends = np.searchsorted(classes, classes, side="right")
    x, y, w, h = np.array(boxes[rows].T, np.float32, order="C")
    _remove_overlaps(x, y, w, h, class_ends, np.float32(thresh), -1.0 if beta is None else beta, alive)

    rows, classes = rows[alive], classes[alive]
    order = np.argsort(-scores[rows, classes], kind="stable")
    return rows[order], classes[order]


@compiled
def _remove_overlaps(
    x: np.ndarray,
    y: np.ndarray,
    w: np.ndarray,
    h: np.ndarray,
    class_ends: np.ndarray,
    thresh: np.float32,
    beta: float,
    alive: np.ndarray,
) -> None:
    """Candidates come by class, then by score; those of i's class end at class_ends[i]. beta < 0 is none."""
    for i in range(len(alive)):
        if alive[i]:
            best = Box(x[i], y[i], w[i], h[i])
            for j in range(i + 1, class_ends[i]):
                other = Box(x[j], y[j], w[j], h[j])
                iou = box_iou(best, other)
                if iou > thresh and (beta < 0 or iou - distance_share(best, other) ** beta > thresh):
                    alive[j] = False
