"""The C side. `child.py` runs this module as a process of its own, since C exits or crashes on bad input."""

import ctypes
import os
import pickle
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pydarknet.activations import logistic
from pydarknet.errors import DarknetError
from pydarknet.formats.tree import HIER_THRESH
from pydarknet.loss.yolov1 import SMALLEST
from pydarknet.study.crosscheck.builds import Build, identify
from pydarknet.study.crosscheck.header import read_header

Arrays = dict[int, np.ndarray]  # flat, by layer

# Two convolutions of different sizes. Read through the wrong header, these numbers do not come back.
PROBE = "[net]\nbatch=1\nwidth=7\nheight=5\nchannels=2\n[conv]\nfilters=3\n[conv]\nfilters=11\n"
UNDECLARED = """
image load_image(char *, int, int, int);
void gradient_array(const float *, int, ACTIVATION, float *);
void softmax_cpu(float *, int, int, int, int, int, int, float, float *);
"""


class Library:
    """One libdarknet.so, holding one network at a time."""

    def __init__(self) -> None:
        self.net: Any = None

    def open(self, library: Path) -> Build:
        try:
            self._symbols = ctypes.CDLL(str(library))
        except OSError as cause:
            raise DarknetError(f"cannot load {library}: {cause}; give -lib a libdarknet.so") from None
        self.path, self.build = library, identify(library, lambda name: hasattr(self._symbols, name))
        return self.build

    def declare(self, header: Path) -> bool:
        """Take the structs from a header, and tell whether they are the library's."""
        self.ffi = read_header(header, self.build.defines)
        self.ffi.cdef(UNDECLARED, override=True)
        self.c: Any = self.ffi.dlopen(str(self.path))
        if ("load_network_custom" in dir(self.c)) != self.build.fork:
            return False
        Path("probe.cfg").write_text(PROBE)
        self.load(Path("probe.cfg"), None, training=False)
        if (self.net.n, self.net.w, self.net.h, self.net.c) != (2, 7, 5, 2):
            return False
        return self.shapes() == [(3, 5, 7), (11, 5, 7)] and all(l.weights and l.output for l in self._layers)

    def load(self, cfg: Path, weights: Path | None, training: bool) -> None:
        """As each program's own commands do: for inference, the fork folds batch norm."""
        if self.net:
            (self.c.free_network_ptr if self.build.fork else self.c.free_network)(self.net)
        files = bytes(cfg), bytes(weights) if weights else self.ffi.NULL
        if self.build.fork and not training:
            self.net = self.c.load_network_custom(*files, 0, 1)
        else:
            self.net = self.c.load_network(*files, 0)

    @property
    def _layers(self) -> list[Any]:
        return list(self.net.layers[0 : self.net.n])

    def shapes(self) -> list[tuple[int, ...]]:
        """Each layer's output: (C, H, W), or just the count where C keeps no shape."""
        layers = [self._last_stage(l) for l in self._layers]
        shapes = ((l.out_c, l.out_h, l.out_w) for l in layers)
        return [
            shape if np.prod(shape) == l.outputs else (l.outputs,)
            for shape, l in zip(shapes, layers, strict=True)
        ]

    def _last_stage(self, l: Any) -> Any:
        """The fork's `antialiasing` is a layer within the layer."""
        return l.input_layer[0] if self.build.fork and l.antialiasing else l

    def save(self, path: Path) -> None:
        self.c.save_weights(self.net, bytes(path))

    # Inference

    def read_image(self, path: Path, channels: int) -> np.ndarray | None:
        """(C, H, W) in 0..1. None for grey in the original with OpenCV, which would corrupt its heap."""
        if channels == 1 and not self.build.fork and hasattr(self._symbols, "load_image_cv"):
            return None
        return self._take_image(self.c.load_image(bytes(path), 0, 0, channels))

    def fit_image(self, pixels: np.ndarray, letterbox: bool) -> np.ndarray:
        (c, h, w), data = pixels.shape, self._pointer(pixels)
        fit = self.c.letterbox_image if letterbox else self.c.resize_image
        return self._take_image(fit({"w": w, "h": h, "c": c, "data": data}, self.net.w, self.net.h))

    def predict(self, image: np.ndarray) -> Arrays:
        """Every layer's output."""
        predict = self.c.network_predict_ptr if self.build.fork else self.c.network_predict
        predict(self.net, self._pointer(image))
        for index, l in enumerate(self._layers):
            if l.type == self.c.REGION and l.softmax_tree and self.build.dialect == "pjreddie-cpu":
                self._activate_tree(l, self._layers[index - 1])
        return self.outputs()

    def outputs(self) -> Arrays:
        """As ours are defined: [cost]'s is its input, and [region]'s is the original's."""
        outputs: Arrays = {}
        for index, l in enumerate(self._layers):
            outputs[index] = self._tensor(self._last_stage(l), "output")
            if l.type == self.c.COST and index:
                outputs[index] = outputs[index - 1]
            elif l.type == self.c.REGION and self.build.fork:  # by cell, with x and y not yet activated
                slots = outputs[index].reshape(l.batch, l.h * l.w, l.n, -1)
                slots[..., :2] = logistic(slots[..., :2])
                outputs[index] = slots.transpose(0, 2, 3, 1).reshape(-1)
        return outputs

    def _activate_tree(self, l: Any, before: Any) -> None:
        """The CPU build runs a tree's softmax with wrong strides, at temperature 0. Redo it as on the GPU."""
        cells, tree, logits = l.w * l.h, l.softmax_tree, self._tensor(before, "output")
        slots = logits.reshape(l.batch * l.n, -1, cells).copy()
        slots[:, [0, 1, 4]] = logistic(slots[:, [0, 1, 4]])
        self._write(l, "output", slots.reshape(-1))
        for group in range(tree.groups):
            first, size = (5 + tree.group_offset[group]) * cells, tree.group_size[group]
            layout = size, len(slots), slots[0].size, cells, 1, cells
            self.c.softmax_cpu(before.output + first, *layout, 1, l.output + first)

    def detect(self, width: int, height: int, thresh: float, nms: float, letterbox: bool) -> np.ndarray:
        """After `predict`, a row of class, confidence, x, y, w, h for each detection."""
        count, last = self.ffi.new("int *"), self._layers[-1]
        if last.type == self.c.DETECTION:  # its boxes are never relative, but scaled by this size
            width = height = 1
        output = self._floats(last.output, last.outputs)
        saved = output.copy()  # decoding a tree overwrites it
        arguments = self.net, width, height, thresh, HIER_THRESH, self.ffi.NULL, 1, count
        found = self.c.get_network_boxes(*arguments, *([letterbox] if self.build.fork else []))
        output[:] = saved
        if self.build.fork and last.nms_kind != self.c.DEFAULT_NMS:
            self.c.diounms_sort(found, count[0], last.classes, nms, last.nms_kind, last.beta_nms)
        else:
            self.c.do_nms_sort(found, count[0], last.classes, nms)
        rows = []
        for detection in found[0 : count[0]] if count[0] else ():
            scores, box = self._floats(detection.prob, last.classes), detection.bbox
            rows += [(kind, scores[kind], box.x, box.y, box.w, box.h) for kind in np.flatnonzero(scores)]
        self.c.free_detections(found, count[0])
        return np.array(rows, np.float64).reshape(-1, 6)

    # Training, in the original only. These are the steps of `train_network_datum`.

    def start_training(self, seen: int) -> int:
        """Returns how many truths an image may have."""
        self.net.seen[0], self.net.train = seen, 1
        last = self._layers[-1]
        is_list = last.type in (self.c.YOLO, self.c.REGION)
        return min(self.net.truths // 5, last.max_boxes) if is_list else sys.maxsize

    def forward(self, images: np.ndarray, truths: Sequence[np.ndarray]) -> float:
        """One subdivision. Returns the mean of the heads' costs."""
        net = self.net
        self._floats(net.input, images.size)[:] = images.reshape(-1)
        theirs = self._floats(net.truth, net.batch * net.truths).reshape(net.batch, -1)
        theirs[...] = 0
        for out, rows in zip(theirs, truths, strict=True):
            self._write_truths(rows, out)
        net.seen[0] += net.batch
        self.c.forward_network(net)
        self._symbols.fflush(None)
        return net.cost[0]

    def _write_truths(self, rows: np.ndarray, out: np.ndarray) -> None:
        """One image's, as C's loader leaves them for the last layer."""
        last = self._layers[-1]
        if last.type in (self.c.SOFTMAX, self.c.COST):
            out[rows[:, 0].astype(int)] = rows[:, 1]
        elif last.type == self.c.DETECTION:
            cells = out.reshape(last.side, last.side, -1)
            for kind, x, y, w, h in rows[rows[:, 3:].min(axis=1) >= SMALLEST][::-1]:  # a cell keeps its first
                (column, x), (row, y) = (divmod(min(at, 0.999999) * last.side, 1) for at in (x, y))
                cells[int(row), int(column)] = 1, *(np.arange(last.classes) == kind), x, y, w, h
        else:
            out[: rows.size] = np.roll(rows, -1, axis=1).reshape(-1)  # C puts the class last

    def costs(self) -> dict[int, float]:
        return {index: l.cost[0] for index, l in enumerate(self._layers) if l.cost}

    def deltas(self, layers: Sequence[int]) -> Arrays:
        return {index: self._tensor(self._layers[index], "delta") for index in layers}

    def take_branches_of(self, outputs: Arrays) -> None:
        """After `forward`, make the backward pass take the slopes and the maxima that these outputs give."""
        for index, output in outputs.items():
            self._write(self._layers[index], "output", output.reshape(-1))
        for index, l in enumerate(self._layers):
            if index and l.type == self.c.MAXPOOL:
                self._run_layer(index, "forward")

    def backward_as_shipped(self) -> None:
        self.c.backward_network(self.net)

    def backward_fixed(self, sources: Sequence[Sequence[int]]) -> None:
        for index in self._trained():
            self._backward_layer(index, sources[index])

    def backward_traced(
        self, sources: Sequence[Sequence[int]], other_outputs: Mapping[int, Sequence[np.ndarray]]
    ) -> tuple[Arrays, dict[int, Arrays]]:
        """As `backward_fixed`. Returns the delta that each layer received, and what it sent to each source.

        Where rounding has put a value of `other_outputs` on the other side of an activation's
        kink, either slope is right. Such a value's delta is zeroed.
        """
        received, sent = {}, {}
        for index in self._trained():
            l = self._layers[index]
            received[index] = self._tensor(l, "delta")
            for other in other_outputs.get(index, ()):
                slopes = [self._slopes(l.activation, output) for output in (self._tensor(l, "output"), other)]
                received[index][np.abs(slopes[0] - slopes[1]) > 0.01] = 0
                self._write(l, "delta", received[index])
            sent[index] = self._backward_layer(index, sources[index])
        return received, sent

    def update(self) -> None:
        self.c.update_network(self.net)

    def read(self, sizes: Mapping[tuple[int, str], int]) -> dict[tuple[int, str], np.ndarray]:
        """Arrays by layer and field."""
        return {key: self._read(self._layers[key[0]], key[1], size) for key, size in sizes.items()}

    def _trained(self) -> range:
        stops = [index for index, l in enumerate(self._layers) if l.stopbackward]
        return range(self.net.n - 1, max(stops, default=-1), -1)

    def _backward_layer(self, index: int, sources: Sequence[int]) -> Arrays:
        """C overwrites some deltas, so run the layer on cleared ones and then add back what they held."""
        l = self._layers[index]
        targets = {source: self._layers[source] for source in sources if source >= 0}
        apart = {source: t for source, t in targets.items() if t.delta != l.delta}  # dropout shares its delta
        held = {source: self._tensor(target, "delta") for source, target in apart.items()}
        for source, target in apart.items():
            self._write(target, "delta", np.zeros_like(held[source]))
        self._run_layer(index, "backward")
        if l.type == self.c.REGION and not self.build.gpu:
            self._write(targets[sources[0]], "delta", self._region_backward(l))
        sent = {source: self._tensor(target, "delta") for source, target in targets.items()}
        for source, target in apart.items():
            self._write(target, "delta", held[source] + sent[source])
        return sent

    def _run_layer(self, index: int, direction: str) -> None:
        l, state, suffix = self._layers[index], self.ffi.new("network *", self.net[0]), self.build.suffix
        state.index = index
        if index:
            for ours, theirs in ("input", "output"), ("delta", "delta"):
                setattr(state, ours + suffix, getattr(self._layers[index - 1], theirs + suffix))
        self.ffi.cast("void (*)(layer, network)", getattr(l, direction + suffix))(l, state[0])

    def _region_backward(self, l: Any) -> np.ndarray:
        """The CPU build's [region] sends nothing back; the GPU's does this."""
        slopes = self._slopes(self.c.LOGISTIC, self._tensor(l, "output")).reshape(
            l.batch * l.n, -1, l.h * l.w
        )
        slopes[:, 2:4] = slopes[:, 5:] = 1  # only x, y and objectness get σ′
        return self._tensor(l, "delta") * slopes.reshape(-1)

    def _slopes(self, activation: int, output: np.ndarray) -> np.ndarray:
        slopes = np.ones(output.size, np.float32)
        self.c.gradient_array(self._pointer(output), output.size, activation, self._pointer(slopes))
        return slopes

    # Memory. A GPU build keeps each array in a second field, whose name ends in _gpu.

    def _tensor(self, l: Any, field: str) -> np.ndarray:
        return self._read(l, field, l.batch * l.outputs)

    def _read(self, l: Any, field: str, count: int) -> np.ndarray:
        if not self.build.gpu:
            return self._floats(getattr(l, field), count).copy()
        values = np.empty(count, np.float32)
        self.c.cuda_pull_array(getattr(l, f"{field}_gpu"), self._pointer(values), count)
        return values

    def _write(self, l: Any, field: str, values: np.ndarray) -> None:
        if self.build.gpu:
            self.c.cuda_push_array(getattr(l, f"{field}_gpu"), self._pointer(values), values.size)
        else:
            self._floats(getattr(l, field), values.size)[:] = values

    def _floats(self, pointer: Any, count: int) -> np.ndarray:
        return np.frombuffer(self.ffi.buffer(pointer, 4 * count), np.float32)

    def _pointer(self, array: np.ndarray) -> Any:
        return self.ffi.from_buffer("float[]", np.ascontiguousarray(array, np.float32).data)

    def _take_image(self, image: Any) -> np.ndarray:
        pixels = self._floats(image.data, image.c * image.h * image.w).copy()
        self.c.free_image(image)
        return pixels.reshape(image.c, image.h, image.w)


def serve() -> None:
    """Answer each pickled (method, arguments) on stdin with its result or its DarknetError."""
    library = Library()
    with os.fdopen(os.dup(0), "rb") as requests, os.fdopen(os.dup(1), "wb") as answers:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # the fork waits for a key after an error
        os.dup2(2, 1)  # what C prints goes to the log
        while requests.peek(1):
            method, arguments = pickle.load(requests)
            try:
                answer = getattr(library, method)(*arguments)
            except DarknetError as error:
                answer = error
            pickle.dump(answer, answers)
            answers.flush()


if __name__ == "__main__":
    serve()
