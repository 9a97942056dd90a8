"""What all detection layers share: anchors, the move to C's layout, and the loss's report."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pydarknet.backends.tape import Tensor
from pydarknet.errors import CfgError, DataError
from pydarknet.layers.base import Layer
from pydarknet.layers.head import Head, Read
from pydarknet.layers.passes import Pass, Shape
from pydarknet.loss.boxes import Truths
from pydarknet.loss.objectives import Objective
from pydarknet.loss.record import FIELDS
from pydarknet.loss.report import MATCH_FIELDS, Match, Report
from pydarknet.loss.stats import Stats


@dataclass(frozen=True)
class HeadLoss:
    """One head's loss. The first three are (N, anchors·(5 + classes), H, W), as in C."""

    logits: np.ndarray
    output: np.ndarray
    delta: np.ndarray
    roles: np.ndarray  # (N, anchors, H, W): the constants of `pydarknet.loss.report`
    assignments: list[list[Match]]  # for each image, the truths that this head took
    stats: Stats
    record: np.ndarray | None  # like delta, with one more axis: the fields of `pydarknet.loss.record`

    @property
    def cost(self) -> float:
        return self.stats.cost


class HeadTensors(NamedTuple):
    """Each is (N, anchors·(5 + classes), H, W). Without truths there is no delta and no report."""

    logits: Tensor
    output: Tensor
    delta: Tensor | None
    report: Report | None
    record: Tensor | None = None  # FIELDS for each entry, if the pass keeps a record
    squares: Tensor | None = None  # (N · planes,): Σ delta² of each, if the head logs it


class DetectionHead(Head):
    task = "detector"
    truth_width = 5  # class, x, y, w, h
    anchors: np.ndarray  # (total, 2): width and height
    mask: tuple[int, ...]  # the anchors that are this layer's
    jitter: float  # these two are for the loader, which reads the last head's
    max_boxes: int | None
    resize = 1.0  # also for the loader: the fork's largest zoom, in or out
    nms_beta: float | None = None  # the last head's: the power of the distance term in NMS, if there is one
    loss_options: tuple[str, ...]  # the attributes that decide its slots' roles, which `explain` may change
    cost_is = "the sum of squared deltas"  # these three are for `explain`
    last_owns_box = True  # of several truths in one slot. Otherwise their deltas add up
    box_loss: str | None = None  # the formula of a loss on IoU
    matches_per_truth = 1  # the most slots that one truth can take
    delta_normalizer = 1.0  # as on the fork's GPU, it scales what goes back, and not the cost

    def predict(self, run: Pass, tensors: HeadTensors) -> None:
        """Record the operations that fill `output` and, if there are truths, `delta` and `report`."""
        raise NotImplementedError

    def details(self) -> str:
        return f"{self.classes} classes"

    def objectives(self) -> tuple[Objective, Objective, Objective, Objective]:
        """What a delta descends in x and y, in w and h, in objectness, and in a class."""
        raise NotImplementedError

    def grid(self, shape: Shape) -> tuple[int, int]:
        """The rows and columns of cells, for an output of this shape."""
        return shape.h, shape.w

    def entry_indices(self, shape: Shape) -> np.ndarray:
        """(location, 5 + classes): where each slot's entries lie in one image's flat output."""
        raise NotImplementedError

    def wanted_channels(self, classes: int) -> int | None:
        """Of its input, if that is a map with a pixel for each cell."""
        return None

    # Decoding. `output` is one image's, (C, H, W).

    def decode(
        self, output: np.ndarray, thresh: float, net_w: int, net_h: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The slots that may score above thresh, in C's order: by cell, then anchor.

        Returns boxes (n, 4): centre and size, as fractions of the network's input; and scores
        (n, classes): objectness × class, or 0 where that is not above thresh.
        """
        candidates = self.candidates(output, thresh)
        cell, n = np.nonzero(candidates)
        with np.errstate(over="ignore"):
            boxes = self.boxes(output, n * len(candidates) + cell, net_w, net_h).astype(np.float32)
        return boxes, self.passing_scores(output, n, cell, thresh)

    def candidates(self, output: np.ndarray, thresh: float) -> np.ndarray:
        """(cell, anchor): the slots that `decode` gives."""
        return self.objectness(output) > thresh

    def passing_scores(
        self, output: np.ndarray, n: np.ndarray, cell: np.ndarray, thresh: float
    ) -> np.ndarray:
        scores = self.scores(output, n, cell)
        scores[scores <= thresh] = 0
        return scores

    def objectness(self, output: np.ndarray) -> np.ndarray:
        """(cell, anchor)"""
        raise NotImplementedError

    def scores(self, output: np.ndarray, n: np.ndarray, cell: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def boxes(self, output: np.ndarray, locations: np.ndarray, net_w: int, net_h: int) -> np.ndarray:
        raise NotImplementedError

    # Passes

    def forward(self, run: Pass, *inputs: Tensor) -> Tensor:
        shape = inputs[0].channels_first().shape
        tensors = HeadTensors(run.new(shape), run.new(shape), None, None)
        if run.key.capacity:
            delta = run.new(shape)
            tensors = tensors._replace(delta=delta, report=self._new_report(run))
            run.deltas[self.index] = delta.channels_last()
        if run.key.record:
            tensors = tensors._replace(record=run.new((*shape[:3], shape[3] * FIELDS)))
            run.ops.clear(tensors.record)
        run.ops.copy(inputs[0], tensors.logits.channels_last())
        self.predict(run, tensors)
        run.saved[self.index] = tensors
        return tensors.output.channels_last()

    def backward(self, run: Pass, delta: Tensor, *inputs: Tensor) -> None:
        """Delta is already that of the logits."""
        out = run.new_output(self)
        run.ops.copy(delta, out)
        if self.delta_normalizer != 1:
            run.ops.combine(self.delta_normalizer, out, 0.0, None, out)
        run.send_delta(self.inputs[0], out)

    def check_network(self, layers: Sequence[Layer]) -> None:
        """Changing `classes` means changing several lines, so name all the wrong ones at once."""
        heads = detection_heads(layers)
        if len({head.classes for head in heads}) > 1:
            counts = (f"{head.section.where('classes')}: classes={head.classes}" for head in heads)
            raise CfgError("\n".join(["every detection layer needs the same number of classes:", *counts]))
        problems = []
        for head in heads:
            wanted = head.wanted_channels(head.classes)
            if wanted not in (None, head.channels):
                above = head.layer_above(layers)
                place = (above or head).section.where("filters")
                problems.append(
                    f"{place}: the [{head.section.kind}] on line {head.section.line} has {len(head.mask)} "
                    f"anchors and {head.classes} classes, so it needs {wanted} input channels, got "
                    f"{head.channels}; set filters={wanted}{'' if above else ' in a layer above it'}"
                )
        if problems:
            raise CfgError("\n".join(problems))

    def check_truths(self, truths: Sequence[Any]) -> list[np.ndarray]:
        arrays = [np.asarray(given if len(given) else np.zeros((0, 5)), np.float32) for given in truths]
        for image, rows in enumerate(arrays):
            if rows.ndim != 2 or rows.shape[1] != 5:
                raise DataError(
                    f"image {image}: truths must be (n, 5) of class, x, y, w, h, got {rows.shape}"
                )
        rows = np.concatenate(arrays)  # one vectorised check, since the GPU is idle during it
        kind, box = rows[:, 0], rows[:, 1:]
        good = (kind == np.clip(np.floor(kind), 0, self.classes - 1)) & (box[:, 2:] > 0).all(axis=1)
        good &= ((box >= 0) & (box <= (1, 1, 2, 2))).all(axis=1)
        if not good.all():
            owners, first = np.repeat(range(len(arrays)), list(map(len, arrays))), good.argmin()
            raise DataError(
                f"image {owners[first]} has the truth {rows[first].tolist()}; it needs a class from 0 to "
                f"{self.classes - 1}, then a centre and a size above 0, as fractions of the image"
            )
        return [rows[: self.max_boxes] for rows in arrays]

    def truths(self, run: Pass) -> Truths:
        return Truths(run.truth_rows.flat(), run.truth_counts, run.key.capacity)

    def stats(self, run: Pass, read: Read) -> list[Stats]:
        report, groups = run.saved[self.index].report, run.key.subdivisions
        costs, objectness = (
            read(tensor).reshape(groups, -1).sum(axis=1, dtype=np.float64).tolist()
            for tensor in (report.costs, report.objectness)
        )
        matches, each, slots = (
            _matches(report, read),
            run.key.images // groups,
            report.roles.shape[0] // groups,
        )
        return [
            Stats.of(self.index, costs[i], slots, objectness[i], np.concatenate(matches[i * each :][:each]))
            for i in range(groups)
        ]

    def result(self, run: Pass, read: Read) -> HeadLoss:
        tensors = run.saved[self.index]
        images, (h, w) = run.key.images, self.grid(run.shapes[self.index])
        return HeadLoss(
            logits=read(tensors.logits),
            output=read(tensors.output),
            delta=read(tensors.delta),
            roles=read(tensors.report.roles).reshape(images, -1, h, w),
            assignments=[[Match.from_row(row) for row in rows] for rows in _matches(tensors.report, read)],
            stats=self.stats(run, read)[0],
            record=tensors.record and read(tensors.record).reshape(*tensors.delta.shape, FIELDS),
        )

    def _new_report(self, run: Pass) -> Report:
        n, (h, w) = run.key.images, self.grid(run.shapes[self.index])
        capacity = run.key.capacity * self.matches_per_truth
        return Report(
            roles=run.new((n * len(self.mask) * h * w,), np.int32),
            matches=run.new((n * capacity * MATCH_FIELDS,)),
            match_counts=run.new((n,), np.int32),
            costs=run.new((n,)),
            objectness=run.new((n,)),
            capacity=capacity,
        )


def detection_heads(layers: Sequence[Layer]) -> list[DetectionHead]:
    return [layer for layer in layers if isinstance(layer, DetectionHead)]


def _matches(report: Report, read: Read) -> list[np.ndarray]:
    rows = read(report.matches).reshape(-1, report.capacity, MATCH_FIELDS)
    return [image[:count] for image, count in zip(rows, read(report.match_counts), strict=True)]
