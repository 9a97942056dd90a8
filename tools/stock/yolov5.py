"""YOLOv5s and YOLOv5s6 (Ultralytics, v6.0 on), in Darknet's sections."""

from collections.abc import Sequence

from stock import Net
from stock.yolov3 import ANCHORS

# fmt: off
P6_ANCHORS = [
    (19, 27), (44, 40), (38, 94), (96, 68), (86, 152), (180, 137),
    (140, 301), (303, 264), (238, 542), (436, 615), (739, 380), (925, 792),
]
# fmt: on
BATCH = 64


def start(title: str, side: int, subdivisions: int) -> Net:
    """YOLOv5's rate of 0.01 acts on a batch's sum, and Darknet's on its mean. See docs/yolov5.md."""
    return Net(
        title,
        batch=BATCH,
        subdivisions=subdivisions,
        width=side,
        height=side,
        channels=3,
        momentum=0.937,
        decay=f"{0.0005 / BATCH:.7f}",
        saturation=1.7,
        exposure=1.4,
        hue=0.015,
        learning_rate=0.01 * BATCH,
        burn_in=1000,
        max_batches=500_000,
        policy="poly",
        power=1,
    )


def conv(net: Net, filters: int, size: int, stride: int = 1) -> int:
    return net.conv(filters, size, stride, "swish")


def c3(net: Net, filters: int, bottlenecks: int, residual: bool) -> int:
    """Half of the channels pass through the bottlenecks, and half go around."""
    around = conv(net, filters // 2, 1)
    net.route(-2)
    conv(net, filters // 2, 1)
    for _ in range(bottlenecks):
        conv(net, filters // 2, 1)
        conv(net, filters // 2, 3)
        if residual:
            net.shortcut(-3)
    net.route(-1, around - net.last - 1)
    return conv(net, filters, 1)


def sppf(net: Net, filters: int) -> int:
    """Three 5×5 pools in a row see as far as pools of 5, 9 and 13."""
    conv(net, filters // 2, 1)
    for _ in range(3):
        net.maxpool(5, 1)
    net.route(-4, -3, -2, -1)
    return conv(net, filters, 1)


def backbone(net: Net, widths: Sequence[int]) -> list[int]:
    """Returns the last layer of each stage from stride 8 on."""
    net.heading("Backbone, stride 2")
    stem = {"batch_normalize": 1, "filters": 32, "size": 6, "stride": 2, "padding": 2, "activation": "swish"}
    net.add("convolutional", stem)
    stages = []
    for stage, (filters, bottlenecks) in enumerate(zip([64, *widths], (1, 2, 3, 1, 1), strict=False)):
        net.heading(f"Backbone, stride {4 << stage}")
        conv(net, filters, 3, stride=2)
        stages.append(c3(net, filters, bottlenecks, residual=True))
    sppf(net, widths[-1])
    return stages[1:]


def small(net: Net, widths: Sequence[int], anchors: Sequence[tuple[int, int]]) -> Net:
    """`widths` has the channels of each scale, finest first."""
    stages, laterals = backbone(net, widths), {}
    for scale in reversed(range(len(widths) - 1)):
        net.heading(f"Up to stride {8 << scale}")
        laterals[scale + 1] = conv(net, widths[scale], 1)
        net.upsample()
        net.route(-1, stages[scale])
        c3(net, widths[scale], 1, residual=False)

    for scale, filters in enumerate(widths):
        net.heading(f"Head, stride {8 << scale}")
        if scale:
            net.route(-3)
            conv(net, widths[scale - 1], 3, stride=2)
            net.route(-1, laterals[scale])
            c3(net, filters, 1, residual=False)
        net.logits(3 * (5 + 80))
        net.yolo([3 * scale + n for n in range(3)], anchors, 80, loss="yolov5", anchor_t=4, jitter=0.3)
    return net


NETS = {
    "yolov5s": small(start("YOLOv5s for COCO", 640, 8), (128, 256, 512), ANCHORS),
    "yolov5s6": small(start("YOLOv5s6 for COCO: four scales", 1280, 32), (128, 256, 384, 512), P6_ANCHORS),
}
