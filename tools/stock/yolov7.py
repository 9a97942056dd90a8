"""YOLOv7-tiny (Wang, Bochkovskiy and Liao, 2022), with the fork's hyperparameters."""

from stock import Net
from stock.yolov3 import ANCHORS, spatial_pyramid, start

LOSS = {
    "jitter": 0.1,
    "resize": 1.5,
    "ignore_thresh": 0.7,
    "truth_thresh": 1,
    "new_coords": 1,
    "scale_x_y": 2.0,
    "objectness_smooth": 1,
    "iou_thresh": 0.2,
    "iou_loss": "ciou",
    "iou_normalizer": 0.05,
    "obj_normalizer": 1.0,
    "cls_normalizer": 0.5,
    "max_delta": 2,
    "nms_kind": "diounms",
    "beta_nms": 0.6,
}


def elan(net: Net, filters: int) -> int:
    """Two 1×1 branches. One goes on through two 3×3 convolutions, and all four results are joined."""
    net.conv(filters // 2, 1)
    net.route(-2)
    net.conv(filters // 2, 1)
    net.conv(filters // 2, 3)
    net.conv(filters // 2, 3)
    net.route(-5, -3, -2, -1)
    return net.conv(filters, 1)


def tiny(net: Net) -> Net:
    net.heading("Backbone")
    net.conv(32, 3, stride=2)
    net.conv(64, 3, stride=2)
    elan(net, 64)
    stages = []
    for filters in 128, 256, 512:
        net.maxpool(2, 2)
        stages.append(elan(net, filters))

    net.heading("Neck, from coarse to fine")
    around = net.conv(256, 1)
    net.route(-2)
    net.conv(256, 1)
    spatial_pyramid(net)
    net.conv(256, 1)
    net.route(net.back(around), -1)
    necks = {2: net.conv(256, 1)}
    for scale in 1, 0:
        net.conv(64 << scale, 1)
        net.upsample()
        net.route(stages[scale])
        net.conv(64 << scale, 1)
        net.route(-1, -3)
        necks[scale] = elan(net, 64 << scale)

    net.heading("Neck, from fine to coarse")
    for scale in 1, 2:
        net.conv(64 << scale, 3, stride=2)
        net.route(-1, necks[scale])
        necks[scale] = elan(net, 64 << scale)

    for scale in range(3):
        net.heading(f"Head, stride {8 << scale}")
        net.route(necks[scale])
        net.conv(128 << scale, 3)
        net.logits(255, "logistic")
        net.yolo([3 * scale + n for n in range(3)], ANCHORS, 80, **LOSS)
    return net


NETS = {"yolov7-tiny": tiny(start("YOLOv7-tiny for COCO", 416, 1, 2_000_000, learning_rate=0.00261))}
