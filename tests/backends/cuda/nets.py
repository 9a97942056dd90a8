"""A small net with every kind of layer, and channel counts that are and are not multiples of 4."""

import re
from pathlib import Path

import numpy as np

import pydarknet

BATCH, SUBDIVISIONS, SIDE, CLASSES = 4, 2, 16, 2

YOLO = f"[yolo]\nclasses={CLASSES}\nnum=3\nanchors=3,4, 7,6, 11,12\nmask={{mask}}\nignore_thresh=.4\n"
HEADS = {
    "yolov3": YOLO + "truth_thresh=.6\nloss=yolov3\n",
    "yolov4": YOLO + "truth_thresh=.6\niou_loss=ciou\niou_thresh=.2\nscale_x_y=1.1\ncounters_per_class=3,5\n",
    "yolov4-smooth": YOLO + "iou_loss=giou\nobjectness_smooth=1\nlabel_smooth_eps=.1\nmax_delta=2\n",
    "yolov4-focal": YOLO + "loss=yolov4\nfocal_loss=1\nnew_coords=1\niou_normalizer=.5\n",
    "region": f"[region]\nclasses={CLASSES}\nnum={{num}}\nanchors={{anchors}}\nsoftmax=1\nrescore=1\n",
    "yolov5": YOLO + "loss=yolov5\n",
}


def convolution(filters, size, activation="leaky", more="batch_normalize=1"):
    return f"[convolutional]\nfilters={filters}\nsize={size}\npad=1\nactivation={activation}\n{more}\n"


def write_cfg(folder, head="yolov3", options=""):
    smooth = (
        ("elu", "tanh") if head == "region" else ("mish", "swish")
    )  # the latter select the fork's dialect
    last = "logistic" if "new_coords" in HEADS[head] else "linear"
    sections = [
        f"[net]\nwidth={SIDE}\nheight={SIDE}\nchannels=3\nbatch={BATCH}\nsubdivisions={SUBDIVISIONS}\n{options}\n",
        convolution(8, 3),
        convolution(8, 3, smooth[0], "batch_normalize=1\nstride=2"),
        convolution(6, 1),
        convolution(8, 3, smooth[1], "batch_normalize=1\ngroups=2"),
        "[shortcut]\nfrom=-3\n",  # 4
        "[maxpool]\nsize=2\nstride=2\n",
        "[maxpool]\nsize=3\nstride=1\n",
        "[route]\nlayers=-1,-2\n",
        "[dropout]\nprobability=.15\n",  # 8
        convolution(2 * (5 + CLASSES), 1, last, ""),
        HEADS[head].format(mask="1,2", num=2, anchors="1,2, 3,2"),
        "[route]\nlayers=8\n",
        convolution(5, 1, "logistic", ""),
        "[upsample]\nstride=2\n",
        "[route]\nlayers=-1,4\n",
        convolution(5 + CLASSES, 3, last, ""),
        HEADS[head].format(mask="0", num=1, anchors="3,3"),
    ]
    path = folder / "net.cfg"
    path.write_text("\n".join(sections))
    return path


def scalar_functions():
    """The names of the functions that layers give to `each`."""
    layers = "".join(path.read_text() for path in Path(pydarknet.__file__).with_name("layers").glob("*.py"))
    return set(re.findall(r"\.each\(\s*(?:\w+\.)*(\w+)", layers))


def make_batch(seed):
    """The first image has no truths."""
    random = np.random.default_rng(seed)
    truths = [
        np.column_stack([random.integers(CLASSES, size=count), random.uniform(0.1, 0.8, (count, 4))])
        for count in (0, 1, 5, 9)
    ]
    return random.random((BATCH, 3, SIDE, SIDE), np.float32), truths
