"""From a JPEG file to boxes, and from a 1080p frame to boxes, beside ncnn with OpenCV's NMS.

    python tools/bench_detect.py yolo-fastest-1.1.cfg yolo-fastest-1.1.weights dog.jpg

It is for [yolo] heads, and pictures that are stretched.
"""

import argparse
import math
import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent))

import cv2
import ncnn
from benchmark import print_times
from peers import pytorch, runtimes

import pydarknet
from pydarknet.network.architecture import Architecture
from pydarknet.network.parameters import Parameters
from pydarknet.resources import usable_cores

THRESH, NMS = 0.25, 0.45


class Ncnn:
    def __init__(self, cfg: Path, weights: Path, folder: Path) -> None:
        architecture = Architecture(cfg)
        self.heads, self.size = (
            architecture.heads,
            (architecture.settings.width, architecture.settings.height),
        )
        parameters = Parameters(architecture)
        parameters.load(weights, complete=True)
        blank = np.zeros((1, 3, *self.size[::-1]), np.float32)
        runtimes.export(pytorch.Darknet(parameters), blank, folder / "net.onnx")
        self.predict = runtimes.load_ncnn(folder / "net.onnx", usable_cores())

    def detect(self, bgr: np.ndarray) -> np.ndarray:
        """The classes of the boxes that remain. Only cells above the threshold are decoded."""
        image = ncnn.Mat.from_pixels_resize(
            bgr, ncnn.Mat.PixelType.PIXEL_BGR2RGB, *bgr.shape[1::-1], *self.size
        )
        image.substract_mean_normalize([], [1 / 255] * 3)
        found = []
        for head, logits in zip(self.heads, self.predict(image), strict=True):
            rows, columns = logits.shape[2:]
            slots = logits.reshape(len(head.mask), -1, rows, columns)
            n, y, x = np.nonzero(slots[:, 4] > math.log(THRESH / (1 - THRESH)))
            raw = slots[n, :, y, x]
            squashed = 1 / (1 + np.exp(-raw))
            sizes = np.exp(raw[:, 2:4]) * np.reshape(head.anchors, (-1, 2))[np.array(head.mask)[n]]
            centres = (squashed[:, :2] + np.c_[x, y]) / (columns, rows) * self.size
            scores = squashed[:, 5:] * squashed[:, 4:5]
            found.append(np.c_[centres - sizes / 2, sizes, scores.max(axis=1), scores.argmax(axis=1)])
        boxes = np.concatenate(found)
        classes = boxes[:, 5].astype(np.int32)
        return classes[list(cv2.dnn.NMSBoxesBatched(boxes[:, :4], boxes[:, 4], classes, THRESH, NMS))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in "cfg", "weights", "jpeg":
        parser.add_argument(name, type=Path)
    parser.add_argument("-rounds", type=int, default=5)
    args = parser.parse_args()
    ours = pydarknet.load_network(args.cfg, args.weights, device="cpu", letterbox=False)
    with tempfile.TemporaryDirectory() as folder:
        theirs = Ncnn(args.cfg, args.weights, Path(folder))
    frame = cv2.resize(cv2.imread(args.jpeg), (1920, 1080))
    print(
        "classes found:",
        sorted(each.class_id for each in ours.detect(args.jpeg, THRESH)),
        end=" and by ncnn ",
    )
    print(sorted(theirs.detect(cv2.imread(args.jpeg)).tolist()))

    from_file = {
        "pydarknet": lambda: ours.detect(args.jpeg, THRESH),
        "ncnn": lambda: theirs.detect(cv2.imread(args.jpeg)),
    }
    from_frame = {
        "pydarknet": lambda: ours.detect(frame[:, :, ::-1], THRESH),
        "ncnn": lambda: theirs.detect(frame),
    }
    print_times("JPEG file to boxes", from_file, args.rounds)
    print_times("1080p frame to boxes", from_frame, args.rounds)


if __name__ == "__main__":
    main()
