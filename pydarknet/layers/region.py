"""[region]: YOLOv2's detection layer. This file reads its options; the loss is in `loss/region.py`."""

from typing import Any

import numpy as np

from pydarknet.backends.reference import Array
from pydarknet.backends.tape import Tensor
from pydarknet.formats.cfg import Section
from pydarknet.formats.tree import HIER_THRESH, read_tree
from pydarknet.layers.base import Context
from pydarknet.layers.detection_head import HeadTensors
from pydarknet.layers.passes import Pass
from pydarknet.layers.yolo import Yolo
from pydarknet.loss import region
from pydarknet.loss.objectives import SOFTMAX, Objective, cross_entropy, squared_error
from pydarknet.loss.yolo import FIRST_CLASS, YoloLayer


class Region(Yolo):
    """Its `anchors` are in cells, not pixels."""

    name = "region"
    loss, loss_function = region, "forward_region_layer"
    loss_options = ("ignore_thresh",)
    hier = HIER_THRESH  # with a tree: how sure of a class detection must be, or else it names the parent
    class_map: np.ndarray | None = None  # with a tree: score these classes instead, numbered from 0

    def __init__(self, section: Section, context: Context) -> None:
        super().__init__(section, context)
        self.options = self.loss.Options(
            softmax=bool(section.integer("softmax", 0)),
            bias_match=bool(section.integer("bias_match", 0)),
            rescore=bool(section.integer("rescore", 0)),
            early=context.dialect.early_region,
            coord_scale=section.number("coord_scale", 1.0, low=0),
            object_scale=section.number("object_scale", 1.0, low=0),
            noobject_scale=section.number("noobject_scale", 1.0, low=0),
            class_scale=section.number("class_scale", 1.0, low=0),
        )
        section.refuse(coords=4, background=0, focal_loss=0)
        self.tree = read_tree(section)
        if self.tree and len(self.tree) != self.classes:
            raise section.error(
                f"the tree has {len(self.tree)} classes; set classes={len(self.tree)}", "tree"
            )
        section.ignore("absolute", "log", "sqrt", "mask_scale", "classfix")
        if self.options.early:
            section.refuse(classfix=0)
            if not self.options.softmax and not self.tree:
                raise section.error(
                    "without softmax the fork leaves the classes unsquashed, which is not supported; "
                    "set softmax=1, or use -dialect pjreddie",
                    "softmax",
                )

    def read_assignment(self, section: Section) -> None:
        self.mask = tuple(range(len(self.anchors)))
        self.ignore_thresh, self.truth_thresh = section.number("thresh", 0.5, low=0), 1.0

    def for_loss(
        self, h: int, w: int, net_w: int, net_h: int, output: Array = None, delta: Array = None
    ) -> YoloLayer:
        in_pixels = self.anchors * np.array([net_w / w, net_h / h], np.float32)
        return super().for_loss(h, w, net_w, net_h, output, delta)._replace(biases=in_pixels.reshape(-1))

    def objectives(self) -> tuple[Objective, Objective, Objective, Objective]:
        classes = SOFTMAX if self.options.softmax else cross_entropy()
        return squared_error(), squared_error(), squared_error(), classes

    def activate_output(self, layer: YoloLayer, logits: Any) -> None:
        """Export adds the softmax itself."""
        self.loss.activate_anchor(0, layer, self.options._replace(softmax=False), logits)

    def predict(self, run: Pass, tensors: HeadTensors) -> None:
        images, layer = run.key.images, self.on_device(run, tensors)
        run.ops.each(self.loss.activate_anchor, images * layer.n, layer, self.options, tensors.logits.flat())
        if self.tree:
            groups = run.backend.from_host(self.tree.starts), len(self.tree.starts) - 1
            run.ops.each(
                self.loss.activate_tree, images * layer.n * layer.h, layer, *groups, tensors.logits.flat()
            )
        if tensors.report:
            run.ops.each(
                self.loss.forward_region_layer,
                images,
                layer,
                self.options,
                run.seen,
                self.truths(run),
                tensors.report,
            )

    def scores(self, output: np.ndarray, n: np.ndarray, cell: np.ndarray) -> np.ndarray:
        if not self.tree:
            return super().scores(output, n, cell)
        return (
            self.tree.absolute(self.by_slot(output)[n, FIRST_CLASS:, cell])
            * self.objectness(output)[cell, n, None]
        )

    def passing_scores(
        self, output: np.ndarray, n: np.ndarray, cell: np.ndarray, thresh: float
    ) -> np.ndarray:
        """In a tree, a slot names one class, as specific as `hier` allows.

        The original scores it by the slot's objectness, and the fork by the class's probability.
        """
        if not self.tree:
            return super().passing_scores(output, n, cell, thresh)
        scores = np.zeros((len(n), self.classes), np.float32)
        if self.class_map is not None:
            scores[:, : len(self.class_map)] = super().passing_scores(output, n, cell, thresh)[
                :, self.class_map
            ]
            return scores
        absolute = self.tree.absolute(self.by_slot(output)[n, FIRST_CLASS:, cell])
        for row, probabilities, objectness in zip(
            scores, absolute, self.objectness(output)[cell, n], strict=True
        ):
            if self.options.early:
                last = np.flatnonzero(probabilities > self.hier)[-1:]
                row[last] = probabilities[last]
            else:
                row[self.tree.descend(probabilities, self.hier)] = objectness
        return scores

    def backward(self, run: Pass, delta: Tensor, *inputs: Tensor) -> None:
        if not self.options.early:
            tensors = run.saved[self.index]
            images, planes, _, _ = tensors.output.shape
            layer, logit_delta = self.on_device(run, tensors), run.new(tensors.output.shape)
            run.ops.each(self.loss.backward_plane, images * planes, layer, logit_delta.flat())
            delta = logit_delta.channels_last()
        super().backward(run, delta, *inputs)
