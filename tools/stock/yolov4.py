"""YOLOv4 (Bochkovskiy, Wang and Liao, 2020) and its tiny form, with the fork's hyperparameters."""

from stock import Net
from stock.yolov3 import TINY_ANCHORS, spatial_pyramid, start

ANCHORS = [(12, 16), (19, 36), (40, 28), (36, 75), (76, 55), (72, 146), (142, 110), (192, 243), (459, 401)]
LOSS = {
    "jitter": 0.3,
    "ignore_thresh": 0.7,
    "truth_thresh": 1,
    "iou_loss": "ciou",
    "iou_normalizer": 0.07,
    "cls_normalizer": 1.0,
    "nms_kind": "greedynms",
    "beta_nms": 0.6,
}


def cspdarknet53(net: Net) -> list[int]:
    """Darknet-53, where half of each stage goes around its blocks. Returns each stage's last layer."""
    net.conv(32, 3, activation="mish")
    stages = []
    for stage, blocks in enumerate((1, 2, 8, 8, 4), 1):
        filters = 32 << stage
        half = max(filters // 2, 64)
        net.heading(f"Backbone, stride {1 << stage}")
        net.conv(filters, 3, stride=2, activation="mish")
        around = net.conv(half, 1, activation="mish")
        net.route(-2)
        net.conv(half, 1, activation="mish")
        for _ in range(blocks):
            net.conv(filters // 2, 1, activation="mish")
            net.conv(half, 3, activation="mish")
            net.shortcut(-3)
        net.conv(half, 1, activation="mish")
        net.route(-1, net.back(around))
        stages.append(net.conv(filters, 1, activation="mish"))
    return stages


def squeeze(net: Net, filters: int, pairs: int) -> int:
    """1×1 convolutions, with a 3×3 of twice the width between each two."""
    for _ in range(pairs):
        net.conv(filters, 1)
        net.conv(2 * filters, 3)
    return net.conv(filters, 1)


def full(net: Net) -> Net:
    stages = cspdarknet53(net)
    net.heading("Neck, from coarse to fine")
    squeeze(net, 512, 1)
    spatial_pyramid(net)
    necks = {2: squeeze(net, 512, 1)}
    for scale in 1, 0:
        net.conv(128 << scale, 1)
        net.upsample()
        net.route(stages[scale + 2])
        net.conv(128 << scale, 1)
        net.route(-1, -3)
        necks[scale] = squeeze(net, 128 << scale, 2)

    for scale, scale_x_y in enumerate((1.2, 1.1, 1.05)):
        net.heading(f"Head, stride {8 << scale}")
        if scale:
            net.route(-4)
            net.conv(128 << scale, 3, stride=2)
            net.route(-1, net.back(necks[scale]))
            squeeze(net, 128 << scale, 2)
        net.conv(256 << scale, 3)
        net.logits(255)
        more = {"scale_x_y": scale_x_y, "iou_thresh": 0.213, "max_delta": 5} | (
            {"random": 1} if scale == 2 else {}
        )
        net.yolo([3 * scale + n for n in range(3)], ANCHORS, 80, **LOSS, **more)
    return net


def tiny(net: Net) -> Net:
    net.heading("Backbone")
    net.conv(32, 3, stride=2)
    net.conv(64, 3, stride=2)
    for filters in 64, 128, 256:
        net.conv(filters, 3)
        net.route(-1, groups=2, group_id=1)
        net.conv(filters // 2, 3)
        net.conv(filters // 2, 3)
        net.route(-1, -2)
        finer = net.conv(filters, 1)
        net.route(-6, -1)
        net.maxpool(2, 2)
    net.conv(512, 3)

    options = LOSS | {"scale_x_y": 1.05, "resize": 1.5, "random": 0}
    net.heading("Head, stride 32")
    net.conv(256, 1)
    net.conv(512, 3)
    net.logits(255)
    net.yolo([3, 4, 5], TINY_ANCHORS, 80, **options)

    net.heading("Head, stride 16. Its mask is not 0,1,2, since the published weights were trained so")
    net.route(-4)
    net.conv(128, 1)
    net.upsample()
    net.route(-1, finer)
    net.conv(256, 3)
    net.logits(255)
    net.yolo([1, 2, 3], TINY_ANCHORS, 80, **options)
    return net


FULL_SETTINGS = {"momentum": 0.949, "learning_rate": 0.0013, "max_batches": 500_500, "mosaic": 1}

NETS = {
    "yolov4": full(start("YOLOv4 for COCO", 608, 16, 500_000, **FULL_SETTINGS)),
    "yolov4-tiny": tiny(start("YOLOv4-tiny for COCO", 416, 1, 2_000_000, learning_rate=0.00261)),
}
