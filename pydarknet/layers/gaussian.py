"""[Gaussian_yolo]: the fork's [yolo] with a deviation for each box entry. The loss is `loss/gaussian.py`.

A slot's entries are x, σx, y, σy, w, σw, h, σh, objectness and the classes.
"""

from collections.abc import Iterator

import numpy as np

from pydarknet.backends.tape import Tensor
from pydarknet.formats.cfg import Section
from pydarknet.layers.base import Context
from pydarknet.layers.detection_head import HeadTensors
from pydarknet.layers.passes import Pass
from pydarknet.layers.yolov4 import YoloV4
from pydarknet.loss import gaussian
from pydarknet.loss.yolo import FIRST_CLASS, OBJECTNESS

MEANS, DEVIATIONS, OTHERS = np.s_[0:8:2], np.s_[1:8:2], np.s_[8:]  # among a slot's entries


class GaussianYolo(YoloV4):
    name = "gaussian"
    loss, loss_function = gaussian, "forward_gaussian_yolo_layer"
    first_class = 9

    def __init__(self, section: Section, context: Context) -> None:
        super().__init__(section, context)
        self.uc_normalizer = section.number("uc_normalizer", 1.0, low=0)
        section.choice("yolo_point", ["center"], "center")
        self.options = self.options._replace(new_coords=0, focal_loss=0)  # the fork's layer reads neither
        self.loss_arguments = (self.options,)

    def predict(self, run: Pass, tensors: HeadTensors) -> None:
        if tensors.record:
            raise self.section.error(
                "this layer's loss keeps no record of its targets, so it cannot be explained"
            )
        images, _, h, w = tensors.output.shape
        shapes = [(images, len(self.mask) * entries, h, w) for entries in (FIRST_CLASS + self.classes, 4)]
        logits, output, delta = ([run.new(shape) for shape in shapes] for _ in range(3))
        for whole, part in self._parts(tensors.logits, *logits):
            run.ops.copy(whole, part)

        layer = self.on_device(run, HeadTensors(logits[0], output[0], delta[0], None))
        options = self.options._replace(multipliers=run.backend.from_host(self.options.multipliers))
        deviations = self.loss.Deviations(self.uc_normalizer, output[1].flat(), delta[1].flat())
        run.ops.each(self.loss.activate_plane, images * shapes[0][1], layer, options, logits[0].flat())
        run.ops.each(
            self.loss.activate_deviations, images * shapes[1][1], layer, deviations, logits[1].flat()
        )
        for whole, part in self._parts(tensors.output, *output):
            run.ops.copy(part, whole)
        if tensors.delta:
            for part in delta:
                run.ops.clear(part)
            arguments = layer, options, deviations, self.truths(run), tensors.report
            run.ops.each(self.loss.forward_gaussian_yolo_layer, images, *arguments)
            for whole, part in self._parts(tensors.delta, *delta):
                run.ops.copy(part, whole)

    def _parts(self, whole: Tensor, plain: Tensor, deviations: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Pairs of views: of this layer's entries, and of the same in [yolo]'s layout or the deviations."""
        whole, plain, deviations = (
            x.view(lambda array: array.reshape(len(array), len(self.mask), -1, array[0, 0].size))
            for x in (whole, plain, deviations)
        )
        yield whole[:, :, MEANS], plain[:, :, :OBJECTNESS]
        yield whole[:, :, OTHERS], plain[:, :, OBJECTNESS:]
        yield whole[:, :, DEVIATIONS], deviations

    def boxes(self, output: np.ndarray, locations: np.ndarray, net_w: int, net_h: int) -> np.ndarray:
        entries = output.reshape(len(self.mask), -1, *output.shape[1:])
        plain = np.concatenate([entries[:, MEANS], entries[:, OTHERS]], axis=1)
        return super().boxes(plain.reshape(-1, *output.shape[1:]), locations, net_w, net_h)

    def scores(self, output: np.ndarray, n: np.ndarray, cell: np.ndarray) -> np.ndarray:
        certainty = 1 - self.by_slot(output)[n, DEVIATIONS, cell].mean(axis=1, keepdims=True)
        return super().scores(output, n, cell) * certainty
