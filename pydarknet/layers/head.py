"""What all detection layers share: anchors, the move to C's layout, and the loss's report."""

from typing import NamedTuple

import numpy as np

from pydarknet.backends.tape import Tensor
from pydarknet.layers.base import Layer
from pydarknet.layers.passes import Pass
from pydarknet.loss.report import MATCH_FIELDS, Report


class HeadTensors(NamedTuple):
    """Each is (N, anchors·(5 + classes), H, W). Without truths there is no delta and no report."""

    logits: Tensor
    output: Tensor
    delta: Tensor | None
    report: Report | None


class Head(Layer):
    classes: int
    anchors: np.ndarray  # (total, 2): width and height
    mask: tuple[int, ...]  # the anchors that are this layer's
    jitter: float  # these three are for the loader, which reads the last head's
    random: float
    max_boxes: int | None
    resize = 1.0  # also for the loader: the fork's largest zoom, in or out
    nms_beta: float | None = None  # the last head's: the power of the distance term in NMS, if there is one
    loss_options: tuple[str, ...]  # the attributes that decide its slots' roles, which `explain` may change
    matches_per_truth = 1  # the most slots that one truth can take
    delta_normalizer = 1.0  # as on the fork's GPU, it scales what goes back, and not the cost

    def predict(self, run: Pass, tensors: HeadTensors) -> None:
        """Record the operations that fill `output` and, if there are truths, `delta` and `report`."""
        raise NotImplementedError

    def decode(
        self, output: np.ndarray, thresh: float, net_w: int, net_h: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """From one image's output, the slots whose objectness is above thresh.

        Returns boxes (n, 4): centre and size, as fractions of the network's input; and scores
        (n, classes): objectness × class, or 0 where that is not above thresh.
        """
        raise NotImplementedError

    def forward(self, run: Pass, *inputs: Tensor) -> Tensor:
        shape = inputs[0].channels_first().shape
        tensors = HeadTensors(run.new(shape), run.new(shape), None, None)
        if run.key.capacity:
            delta = run.new(shape)
            tensors = tensors._replace(delta=delta, report=self._new_report(run))
            run.deltas[self.index] = delta.channels_last()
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

    def _new_report(self, run: Pass) -> Report:
        n, (h, w, _) = run.key.images, run.shapes[self.index]
        capacity = run.key.capacity * self.matches_per_truth
        return Report(
            roles=run.new((n * len(self.mask) * h * w,), np.int32),
            matches=run.new((n * capacity * MATCH_FIELDS,)),
            match_counts=run.new((n,), np.int32),
            costs=run.new((n,)),
            objectness=run.new((n,)),
            capacity=capacity,
        )
