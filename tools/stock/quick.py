"""The default of `pydarknet init`: a small detector that learns fast from random weights.

It is shallow, and nearly all 3 × 3 convolutions, which Winograd's algorithm makes the cheapest kind.
"""

from stock import Net

ANCHORS = [(12, 16), (32, 36), (64, 80), (160, 160)]
HEAD = {"loss": "yolov5-darknet", "scale_x_y": 2, "prior": 0.01, "jitter": 0.2, "resize": 1.4}
GAINS = {"box_gain": 0.1, "obj_gain": 0.5, "cls_gain": 4, "balance": 1}


def quick() -> Net:
    net = Net(
        "A small detector that learns fast. `pydarknet init` fits it to a data set",
        batch=16,
        subdivisions=1,
        width=416,
        height=416,
        channels=3,
        saturation=1.5,
        exposure=1.4,
        hue=0.015,
        mosaic=1,
        adam=1,
        learning_rate=0.004,
        decay=0,
        burn_in=500,
        max_batches=50_000,
        policy="poly",
        power=1,
    )
    net.heading("Backbone")
    net.conv(16, 3, stride=2)
    net.conv(32, 3, stride=2)
    stages = {}
    for stride, filters in (8, 64), (16, 128), (32, 128):
        net.conv(filters, 3, stride=2)
        net.conv(filters, 3)
        stages[stride] = net.shortcut(-2)

    for stride, filters, mask in (16, 128, (2, 3)), (8, 64, (0, 1)):
        net.heading(f"Head, stride {stride}")
        if stride < 16:
            net.route(-3)
        net.conv(64, 1)
        net.upsample()
        net.route(-1, stages[stride])
        net.conv(filters, 1)
        net.conv(filters, 3)
        net.logits(len(mask) * (5 + 80))
        net.yolo(mask, ANCHORS, 80, **HEAD, **GAINS)
    return net


NETS = {"yolo-quick": quick()}
