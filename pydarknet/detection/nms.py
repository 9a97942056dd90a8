"""Non-maximum suppression: C's `do_nms_sort`."""

import numpy as np

from pydarknet.jit import compiled
from pydarknet.loss.boxes import Box, box_iou

NMS_THRESH = 0.45


def suppress(
    boxes: np.ndarray, scores: np.ndarray, thresh: float = NMS_THRESH
) -> tuple[np.ndarray, np.ndarray]:
    """The (box, class) index pairs that survive, best score first.

    boxes   (n, 4) centre x, y, w, h
    scores  (n, classes), 0 where a box is no candidate for a class

    Within each class, best first, a surviving box removes every later one whose IoU with it is
    above `thresh`. C sorts all boxes once per class; here only the candidates are sorted, once.
    """
    rows, classes = np.divmod(np.flatnonzero(scores > 0), scores.shape[1])
    order = np.lexsort((-scores[rows, classes], classes))
    rows, classes = rows[order], classes[order]

    alive = np.ones(len(rows), np.bool_)
    class_ends = np.searchsorted(classes, classes, side="right")
    x, y, w, h = np.array(boxes[rows].T, np.float32, order="C")
    _remove_overlaps(x, y, w, h, class_ends, np.float32(thresh), alive)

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
    alive: np.ndarray,
) -> None:
    """Candidates come by class, then by score; those of i's class end at class_ends[i]."""
    for i in range(len(alive)):
        if alive[i]:
            best = Box(x[i], y[i], w[i], h[i])
            for j in range(i + 1, class_ends[i]):
                if box_iou(best, Box(x[j], y[j], w[j], h[j])) > thresh:
                    alive[j] = False
