"""The functions of both C programs' darknet.py. Write `from pydarknet import darknet` for `import darknet`.

Names, arguments and results are theirs, and paths may be bytes or text. Python frees the memory, so the
`free_*` functions do nothing. New programs are better served by `pydarknet.load_network`.
Scripts also take some of ctypes' names from here.
"""

import os
import random
from collections.abc import Mapping, Sequence
from ctypes import POINTER, Structure, c_char_p, c_float, c_int, c_ubyte, cast, pointer  # noqa: F401
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from pydarknet.opencv import import_advice

with import_advice():
    import cv2

from pydarknet import api
from pydarknet.data.images import fit_image, read_image
from pydarknet.detection.find import decode_outputs, undo_letterbox
from pydarknet.detection.names import numbered
from pydarknet.detection.nms import suppress
from pydarknet.dialect import ALEXEYAB, Dialect, choose_dialect
from pydarknet.errors import DarknetError, DataError
from pydarknet.formats.cfg import read_cfg
from pydarknet.formats.data import read_data, read_names
from pydarknet.formats.files import StrPath, find_file
from pydarknet.layers.detection_head import detection_heads

AnyPath = StrPath | bytes
Bbox = tuple[float, float, float, float]  # centre x, centre y, width and height
Prediction = tuple[Any, Any, Bbox]  # name, confidence and box
FloatPtr, IntPtr = POINTER(c_float), POINTER(c_int)

_device = "auto"


class IMAGE(Structure):
    """`data` points to planes of floats in 0..1, (c, h, w)."""

    _fields_ = [("w", c_int), ("h", c_int), ("c", c_int), ("data", FloatPtr)]


@dataclass
class BOX:
    x: float
    y: float
    w: float
    h: float


@dataclass
class DETECTION:
    bbox: BOX
    classes: int
    prob: list[float]
    objectness: float
    best_class_idx: int  # −1 if no class is above the threshold


class DETNUMPAIR(NamedTuple):
    num: int
    dets: list[DETECTION]


class METADATA(NamedTuple):
    classes: int
    names: list[bytes]


@dataclass
class Net:
    """C's network: a model, and the outputs of its latest pass."""

    model: api.Model
    outputs: Sequence[np.ndarray] = ()
    letterboxed: bool | None = None  # how that pass fitted its image. None if the caller had done so


# Loading


def set_gpu(index: int) -> None:
    """For the networks that are loaded from now on. As in C, a machine with no GPU takes the CPU for 0."""
    global _device
    _device = "cpu" if index < 0 else f"cuda:{index}" if index else "auto"


def init_cpu() -> None:
    """Nothing needs setting up."""


def load_net(cfg: AnyPath, weights: AnyPath, clear: int = 0) -> Net:
    return _load(cfg, weights, "auto")


def load_net_custom(cfg: AnyPath, weights: AnyPath, clear: int = 0, batch: int = 1) -> Net:
    """Only the fork has this function, so the dialect is chosen as for weights that the fork saved."""
    sections = read_cfg(find_file(os.fsdecode(cfg)))
    return _load(cfg, weights, choose_dialect("auto", sections, ALEXEYAB.version)[0])


def _load(cfg: AnyPath, weights: AnyPath, dialect: str | Dialect) -> Net:
    model = api.load_network(os.fsdecode(cfg), os.fsdecode(weights), device=_device, dialect=dialect)
    model.require_trained()
    return Net(model)


def load_meta(data_file: AnyPath) -> METADATA:
    data = read_data(os.fsdecode(data_file))
    names = read_names(data.names_file) if data.names_file else numbered(data.classes or 0)
    if len(names) < (data.classes or 1):
        raise DataError(f"{data.path} gives {len(names)} names, too few for its classes; check `names`")
    names = names[: data.classes]
    return METADATA(len(names), [name.encode() for name in names])


def load_network(
    config_file: AnyPath, data_file: AnyPath, weights: AnyPath, batch_size: int = 1
) -> tuple[Net, list[str], dict[str, tuple[int, ...]]]:
    """The network, the classes' names, and a colour for each name."""
    names = [name.decode() for name in load_meta(data_file).names]
    return load_net_custom(config_file, weights, 0, batch_size), names, class_colors(names)


def network_width(net: Net) -> int:
    return net.model.settings.width


def network_height(net: Net) -> int:
    return net.model.settings.height


def _nothing(*_: object) -> None:
    """No memory is the caller's to free, and no layer has a state to reset."""


free_image = free_detections = free_batch_detections = free_ptrs = free_network_ptr = reset_rnn = _nothing


# Images


def make_image(w: int, h: int, c: int) -> IMAGE:
    return IMAGE(w, h, c, (c_float * (w * h * c))())


def copy_image_from_bytes(image: IMAGE, data: bytes | c_char_p) -> None:
    """Fill an image from rows of interleaved bytes, as `array.tobytes()` gives them."""
    shape = image.h, image.w, image.c
    if isinstance(data, c_char_p):  # from `array.ctypes.data_as(c_char_p)`
        pixels = np.ctypeslib.as_array(cast(data, POINTER(c_ubyte)), shape)
    else:
        pixels = np.frombuffer(data, np.uint8)
    if pixels.size != np.prod(shape):
        raise DataError(f"an image of {image.w} x {image.h} x {image.c} cannot take {pixels.size:,} bytes")
    np.divide(pixels.reshape(shape).transpose(2, 0, 1), np.float32(255), out=_planes(image))


def load_image(path: AnyPath, w: int = 0, h: int = 0) -> IMAGE:
    """In RGB. With `w` and `h`, it is stretched to that size."""
    pixels = read_image(os.fsdecode(path))
    image = make_image(pixels.shape[1], pixels.shape[0], 3)
    copy_image_from_bytes(image, pixels.tobytes())
    return _fitted(image, w, h, letterbox=False) if w and h else image


def letterbox_image(image: IMAGE, w: int, h: int) -> IMAGE:
    return _fitted(image, w, h, letterbox=True)


def rgbgr_image(image: IMAGE) -> None:
    _planes(image)[[0, 2]] = _planes(image)[[2, 0]]


def _planes(image: IMAGE) -> np.ndarray:
    return np.ctypeslib.as_array(image.data, (image.c, image.h, image.w))


def _fitted(image: IMAGE, w: int, h: int, letterbox: bool) -> IMAGE:
    fitted = make_image(w, h, image.c)
    fit_image(_planes(image).transpose(1, 2, 0), _planes(fitted), letterbox)
    return fitted


# Passes


def predict(net: Net, data: Any) -> Any:
    """From floats in the shape of the network's input, the last layer's output."""
    _forward(net, data, 1)
    return np.ctypeslib.as_ctypes(net.outputs[-1].ravel())


network_predict = predict


def predict_image(net: Net, image: IMAGE) -> Any:
    """The fork stretches the image, and the original letterboxes it."""
    return _predict_fitted(net, image, letterbox=net.model.dialect.name != ALEXEYAB.name)


def predict_image_letterbox(net: Net, image: IMAGE) -> Any:
    return _predict_fitted(net, image, letterbox=True)


def network_predict_batch(
    net: Net,
    images: IMAGE,
    batch_size: int,
    w: int,
    h: int,
    thresh: float,
    hier: float,
    map: None,
    relative: int,
    letter: int,
) -> list[DETNUMPAIR]:
    """`images.data` holds `batch_size` inputs of the network's size. `w` and `h` are the originals'."""
    _forward(net, images.data, batch_size)
    found = (_boxes(net, i, w, h, thresh, hier, map, relative, bool(letter)) for i in range(batch_size))
    return [DETNUMPAIR(len(detections), detections) for detections in found]


def _forward(net: Net, data: Any, count: int) -> None:
    shape = count, net.model.settings.channels, network_height(net), network_width(net)
    inputs = np.ctypeslib.as_array(data, shape).reshape(shape)
    net.outputs, net.letterboxed = net.model.forward(inputs), None


def _predict_fitted(net: Net, image: IMAGE, letterbox: bool) -> Any:
    if image.c != (channels := net.model.settings.channels):
        raise DataError(f"the image has {image.c} channels, and the network takes {channels}")
    if (image.w, image.h) == (size := (network_width(net), network_height(net))):
        return predict(net, image.data)
    fitted = _fitted(image, *size, letterbox)
    output = predict(net, fitted.data)
    net.letterboxed = letterbox
    return output


# Boxes


def get_network_boxes(
    net: Net, w: int, h: int, thresh: float, hier: float, map: None, relative: int, num: Any, letter: int = 1
) -> list[DETECTION]:
    """The latest pass's boxes, for an image of w × h. `num` points to an int, which gets their number."""
    letterboxed = bool(letter) if net.letterboxed is None else net.letterboxed
    detections = _boxes(net, 0, w, h, thresh, hier, map, relative, letterboxed)
    if num is not None:
        cast(num, IntPtr)[0] = len(detections)
    return detections


def make_network_boxes(net: Net, thresh: float = 0.0, num: Any = None) -> list[DETECTION]:
    """Blank detections, as many as `get_network_boxes` gives."""
    found = get_network_boxes(net, 1, 1, thresh, 0.5, None, 1, num)
    return [DETECTION(BOX(0, 0, 0, 0), one.classes, [0.0] * one.classes, 0.0, 0) for one in found]


def _boxes(
    net: Net, image: int, w: int, h: int, thresh: float, hier: float, map: None, relative: int, letter: bool
) -> list[DETECTION]:
    if not net.outputs:
        raise DarknetError("nothing has been run yet; call predict_image first")
    if map is not None:
        raise DarknetError("a map of classes is not supported here; pass None")
    outputs = [output[image] for output in net.outputs]
    boxes, scores = decode_outputs(net.model, outputs, network_width(net), network_height(net), thresh, hier)
    if letter:
        boxes = undo_letterbox(boxes, w, h, network_width(net), network_height(net))
    if not relative:
        boxes = boxes * np.array([w, h, w, h], np.float32)
    pairs = zip(detection_heads(net.model.heads), outputs, strict=True)
    objectness = np.concatenate([head.objectness(out)[head.candidates(out, thresh)] for head, out in pairs])
    best = np.where(scores.any(axis=1), scores.argmax(axis=1), -1)
    rows = zip(boxes.tolist(), scores.tolist(), objectness.tolist(), best.tolist(), strict=True)
    return [DETECTION(BOX(*box), len(prob), prob, *rest) for box, prob, *rest in rows]


def do_nms_sort(detections: list[DETECTION], num: int, classes: int, thresh: float) -> None:
    """Within each class, set the probability of the suppressed boxes to 0."""
    if found := detections[:num]:
        scores = np.array([one.prob for one in found])
        kept = suppress(np.array([_bbox(one) for one in found]), scores, thresh)
        left = np.zeros_like(scores)
        left[kept] = scores[kept]
        for one, prob in zip(found, left.tolist(), strict=True):
            one.prob = prob


def do_nms_obj(detections: list[DETECTION], num: int, classes: int, thresh: float) -> None:
    """Likewise by objectness, whatever the class."""
    if found := detections[:num]:
        scores = np.array([[one.objectness] for one in found])
        kept, _ = suppress(np.array([_bbox(one) for one in found]), scores, thresh)
        for index in np.setdiff1d(range(len(found)), kept):
            found[index].objectness, found[index].prob = 0.0, [0.0] * found[index].classes


def non_max_suppression_fast(detections: Sequence[Any], overlap_thresh: float) -> list[Any]:
    """From the lowest box up, drop those that a kept box covers by more than `overlap_thresh` of their area.

    Each detection ends with its box in pixels. Both edges of a box count as inside it.
    """
    boxes = np.array([one[-1] for one in detections], float).reshape(-1, 4)
    starts, ends = boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2 + 1
    kept: list[int] = []
    for i in np.argsort(ends[:, 1])[::-1]:
        shared = (np.minimum(ends[kept], ends[i]) - np.maximum(starts[kept], starts[i])).clip(0).prod(axis=1)
        if (shared / (ends[i] - starts[i]).prod() <= overlap_thresh).all():
            kept.append(i)
    return [detections[i] for i in kept]


def remove_negatives(detections: list[DETECTION], class_names: Sequence[Any], num: int) -> list[Prediction]:
    """A prediction for each class of each box that has a probability."""
    if detections and len(class_names) != detections[0].classes:
        raise DataError(f"there are {len(class_names)} names for {detections[0].classes} classes")
    return [
        (class_names[k], one.prob[k], _bbox(one))
        for one in detections[:num]
        for k in np.flatnonzero(one.prob).tolist()
    ]


def remove_negatives_faster(
    detections: list[DETECTION], class_names: Sequence[Any], num: int
) -> list[Prediction]:
    """A prediction for each box's best class."""
    best = ((one, one.best_class_idx) for one in detections[:num])
    return [(class_names[k], one.prob[k], _bbox(one)) for one, k in best if k >= 0 and one.prob[k]]


def _bbox(detection: DETECTION) -> Bbox:
    box = detection.bbox
    return box.x, box.y, box.w, box.h


# Whole jobs


def detect_image(
    network: Net,
    class_names: Sequence[str],
    image: IMAGE,
    thresh: float = 0.5,
    hier_thresh: float = 0.5,
    nms: float = 0.45,
) -> list[Prediction]:
    """The fork's. As there, confidences are percentages written as text, and sorted as text."""
    net = Net(network.model)  # so that threads do not share outputs
    _predict_fitted(net, image, letterbox=False)
    found = get_network_boxes(net, image.w, image.h, thresh, hier_thresh, None, 0, None, 0)
    if nms:
        do_nms_sort(found, len(found), len(class_names), nms)
    return sorted(decode_detection(remove_negatives(found, class_names, len(found))), key=itemgetter(1))


def detect(
    net: Net, meta: METADATA, image: AnyPath, thresh: float = 0.5, hier_thresh: float = 0.5, nms: float = 0.45
) -> list[Prediction]:
    """The original's: names are bytes, and the most confident comes first."""
    net, loaded = Net(net.model), load_image(image)
    predict_image(net, loaded)
    found = get_network_boxes(net, loaded.w, loaded.h, thresh, hier_thresh, None, 0, None)
    if nms:
        do_nms_obj(found, len(found), meta.classes, nms)
    return sorted(remove_negatives(found, meta.names, len(found)), key=itemgetter(1), reverse=True)


def classify(net: Net, meta: METADATA, im: IMAGE) -> list[tuple[bytes, float]]:
    """Every class's name and output, the likeliest first."""
    net.model.architecture.require("classifier")
    outputs = predict_image(Net(net.model), im)
    return sorted(zip(meta.names, outputs, strict=False), key=itemgetter(1), reverse=True)


# Small helpers


def decode_detection(detections: Sequence[Prediction]) -> list[Prediction]:
    return [(str(name), str(round(100 * confidence, 2)), box) for name, confidence, box in detections]


def bbox2points(bbox: Bbox) -> tuple[int, ...]:
    """Left, top, right and bottom."""
    return tuple(round(bbox[axis] + side * bbox[axis + 2] / 2) for side in (-1, 1) for axis in (0, 1))


def class_colors(names: Sequence[str]) -> dict[str, tuple[int, ...]]:
    """Drawn from `random`, so that a script's seed gives the colours that it did."""
    return {name: tuple(random.randrange(256) for _ in "BGR") for name in names}


def print_detections(detections: Sequence[Prediction], coordinates: bool = False) -> None:
    print("\nObjects:")
    for name, confidence, (x, y, w, h) in detections:
        box = f"    (left_x: {x:.0f}   top_y:  {y:.0f}   width:   {w:.0f}   height:  {h:.0f})"
        print(f"{name}: {confidence}%{box if coordinates else ''}")


def draw_boxes(detections: Sequence[Prediction], image: np.ndarray, colors: Mapping[str, Any]) -> np.ndarray:
    """Draw on the image itself, and return it."""
    for name, confidence, box in detections:
        corners, label = bbox2points(box), f"{name} [{float(confidence):.2f}]"
        cv2.rectangle(image, corners[:2], corners[2:], colors[name])
        cv2.putText(
            image, label, (corners[0], corners[1] - 5), cv2.FONT_HERSHEY_SIMPLEX, 0.5, colors[name], 2
        )
    return image


def sample(probs: Sequence[float]) -> int:
    """An index, drawn in proportion to its value."""
    return random.choices(range(len(probs)), probs)[0]


def c_array(ctype: Any, values: Sequence[Any]) -> Any:
    return (ctype * len(values))(*values)
