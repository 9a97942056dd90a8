"""The whole model: images in, and every slot's box and scores out."""

import json
import math
from collections.abc import Sequence
from typing import Any, cast

from onnx import ModelProto, TensorProto, helper

from pydarknet.errors import CfgError
from pydarknet.export.graph import Graph, Symbol
from pydarknet.export.heads import decode
from pydarknet.export.layers import Input, exporter_of
from pydarknet.export.nms import COLUMNS, Suppression, detections
from pydarknet.layers.base import IMAGE
from pydarknet.layers.classifier_head import ClassifierHead
from pydarknet.layers.detection_head import DetectionHead, detection_heads
from pydarknet.layers.passes import Shape
from pydarknet.network.parameters import Parameters

OPSET, IR_VERSION = 13, 7  # of 2020, so that older runtimes read the file too
FORMAT = 1  # of the inputs, outputs and metadata
MAX_PARAMETERS = 500_000_000  # a protobuf message ends at 2 GiB

Outputs = dict[str, tuple[Symbol, tuple[int, ...]]]  # with the shape for one image


def to_onnx(parameters: Parameters, names: Sequence[str] = (), nms: Suppression | None = None) -> ModelProto:
    """The batch axis is free; the input has the cfg's size.

    images  (N, C, H, W) float32, RGB in 0..1
    boxes   (N, slots, 4) centre x, y, w, h as fractions of the input, for each head in turn
    scores  (N, slots, classes) objectness × class probability

    In place of those two there is `detections` (n, 7) with `nms`, and `probabilities` (N, classes) for a
    classifier. A network with no head has `output` (N, C, H, W), that of its last layer.
    """
    architecture, settings = parameters.architecture, parameters.architecture.settings
    if architecture.parameter_count() > MAX_PARAMETERS:
        raise CfgError(
            f"{architecture.path} has more than the {MAX_PARAMETERS:,} parameters that an ONNX file holds"
        )
    graph, image = Graph(), Shape(settings.height, settings.width, settings.channels)
    outputs = _add_layers(graph, parameters, image)
    rows = "batch"
    if nms:
        architecture.require("detector")
        graph.scope, rows = "nms", "detections"
        (boxes, (slots, _)), (scores, _) = outputs.values()
        beta = detection_heads(architecture.heads)[-1].nms_beta
        outputs = {"detections": (detections(boxes, scores, slots, nms, beta), (COLUMNS,))}
    for name, (value, _) in outputs.items():
        graph.publish(value, name)
    graph.prune(list(outputs))

    shapes = {"images": ["batch", image.c, image.h, image.w]}
    shapes |= {name: [rows, *shape] for name, (_, shape) in outputs.items()}
    ends = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, cast(Any, shapes[name])) for name in shapes
    ]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "darknet", ends[:1], ends[1:], graph.constants),
        producer_name="pydarknet",
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
    )
    dialect = architecture.dialect
    resize = "letterbox" if dialect.letterbox else "stretch"
    if "probabilities" in outputs and not dialect.letterbox:
        resize = "crop"
    metadata = {"format": str(FORMAT), "names": json.dumps(list(names)), "dialect": dialect.name}
    metadata |= {"resize": resize, "thresh": str(nms.thresh if nms else dialect.thresh)}
    helper.set_model_props(model, metadata | ({"nms": str(min(nms.iou, 1))} if nms else {}))
    return model


def _add_layers(graph: Graph, parameters: Parameters, image: Shape) -> Outputs:
    architecture = parameters.architecture
    shapes = architecture.shapes(image.w, image.h)
    tensors = {IMAGE: Input(Symbol(graph, "images"), image)}
    decoded = []
    for layer in architecture.layers:
        graph.scope = f"{layer.index}_{layer.name}"
        inputs = [tensors[index] for index in layer.inputs]
        if isinstance(layer, DetectionHead):
            decoded.append(decode(layer, inputs[0], image))
        else:
            value = exporter_of(layer)(layer, parameters[layer.owner.index], *inputs)
            tensors[layer.index] = Input(value, shapes[layer.index])

    if not decoded:
        value, (h, w, c) = tensors[len(shapes) - 1]
        if isinstance(last := architecture.layers[-1], ClassifierHead):
            return {"probabilities": (last.probabilities(value.reshape(last.classes)), (last.classes,))}
        return {"output": (value, (c, h, w))}
    boxes, scores = (graph.concat(parts, axis=1) for parts in zip(*decoded, strict=True))
    slots = sum(
        len(head.mask) * math.prod(head.grid(shapes[head.index]))
        for head in detection_heads(architecture.heads)
    )
    return {"boxes": (boxes, (slots, 4)), "scores": (scores, (slots, architecture.classes))}
