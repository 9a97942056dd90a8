"""Small nets with the layers of YOLOv1, YOLO9000 and the fork's rarer models."""

import numpy as np
from classifiers import connected
from nets import ANCHORS, CLASSES, conv, head, net, section

from pydarknet.network.architecture import Architecture
from pydarknet.network.network import Network
from pydarknet.network.parameters import Parameters
from pydarknet.study.crosscheck.samples import random_batches

TREE = "animal -1\nthing -1\ndog 0\ncat 0\nbird 0\ncup 1\nhusky 2\npug 2\n"
STEM = net(12, 8) + conv(6, 3)
SCALES = {"coord_scale": 5, "noobject_scale": 0.5, "class_scale": 2, "object_scale": 1.5}


def yolov1(**options):
    local = section("local", filters=5, size=3, stride=2, pad=1, activation="leaky")
    detection = section("detection", classes=CLASSES, coords=4, side=3, num=2, **options)
    unpadded = section("local", filters=3, size=2, activation="tanh")
    return STEM + local + unpadded + connected(9 * (CLASSES + 10)) + detection


def gaussian(**options):
    layer = section("Gaussian_yolo", mask="0,1,2", anchors=ANCHORS, num=6, classes=CLASSES, **options)
    return STEM + conv(3 * (9 + CLASSES), 3, stride=2, batch_normalize=0, activation="linear") + layer


def weighted(source, kind, normalization, **options):
    return section(
        "shortcut", from_=source, weights_type=kind, weights_normalization=normalization, **options
    )


NETS = {
    "yolov1": yolov1(sqrt=1, rescore=1, **SCALES),
    "yolov1 defaults": yolov1(softmax=1),
    "gaussian": gaussian(ignore_thresh=0.3, scale_x_y=1.2, uc_normalizer=0.7, max_delta=3),
    "gaussian giou": gaussian(iou_loss="giou", iou_thresh=0.213, counters_per_class="1,2,3,4"),
    "fork layers": "".join([
        STEM, conv(6, 3), conv(6, 3, share_index=1, dilation=2),
        conv(6, 3, share_index=-1, activation="mish"),
        section("reorg3d", stride=2), conv(5, batch_normalize=0), section("upsample", stride=4),
        section("local_avgpool", size=4, stride=1), section("local_avgpool", size=3, stride_x=1, stride_y=2),
        conv(7, 3, stride=2, antialiasing=1), section("maxpool", size=2, stride=2, antialiasing=1),
        conv(4, 3, antialiasing=2), head((0, 1)),
    ]),
    "shortcuts": "".join([
        STEM, conv(6), weighted(0, "per_channel", "softmax"), conv(4, 3),
        section("route", layers=2),
        conv(6), weighted("0,1,3", "per_feature", "relu", activation="leaky"),
        weighted(1, "per_channel", "relu"), weighted("2,5", "per_layer", "softmax"), head((0, 1)),
    ]),
    "plain weights": STEM + conv(6) + weighted(0, "per_channel", "none") + head((0,)),
    "yolo9000": STEM + conv(2 * 13, 3, stride=2, batch_normalize=0, activation="linear")
    + section("region", classes=8, num=2, anchors="1,2, 3,1.5", softmax=1, tree="small.tree"),
    "tree classifier": STEM + connected(8) + section("softmax", tree="small.tree")
    + section("cost", type="masked"),
}  # fmt: skip
TRAINED = [name for name, text in NETS.items() if "tree=" not in text]


def write(name, folder):
    (folder / "small.tree").write_text(TREE)
    (folder / "net.cfg").write_text(NETS[name])
    return folder / "net.cfg"


def network(name, folder, device, dialect="auto"):
    architecture = Architecture(write(name, folder), dialect)
    parameters, random = Parameters(architecture), np.random.default_rng(0)
    for layer in architecture.layers:
        for kind, values in parameters[layer.index].items():
            if kind != "weights":
                values[:] = random.uniform(*(1, 2) if kind == "rolling_variance" else (-0.3, 1), values.shape)
    return Network(architecture, parameters, device=device)


def assert_same_training(ours, reference):
    """Two updates: the statistics, the momentum, and then inference."""
    for images, truths in random_batches(ours.architecture, 2, 0):
        stats = (np.ravel(each.accumulate(images, truths)) for each in (ours, reference))
        np.testing.assert_allclose(*([list(vars(x).values()) for x in each] for each in stats), 1e-4, 1e-4)
        for each in ours, reference:
            each.update(0.001)
    pairs = [(ours.optimizer_state()[name], values) for name, values in reference.optimizer_state().items()]
    for found, expected in [*pairs, (ours.forward(images)[0], reference.forward(images)[0])]:
        assert np.abs(found - expected).max() <= 1e-4 * max(np.abs(expected).max(), 1)
