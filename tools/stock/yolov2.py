"""YOLOv2 (Redmon and Farhadi, 2016), with the hyperparameters of Darknet's own cfgs."""

from stock import Net
from stock.yolov3 import start

ANCHORS = "0.57273,0.677385, 1.87446,2.06253, 3.33843,5.47434, 7.88282,3.52778, 9.77052,9.16828"  # in cells


def head(net: Net, jitter: float, rescore: int) -> Net:
    net.logits(5 * (5 + 80))
    slots = {"anchors": ANCHORS, "classes": 80, "coords": 4, "num": 5, "softmax": 1, "absolute": 1}
    scales = {"object_scale": 5, "noobject_scale": 1, "class_scale": 1, "coord_scale": 1}
    rules = {"bias_match": 1, "rescore": rescore, "thresh": 0.6, "jitter": jitter, "random": 1}
    net.add("region", slots | scales | rules)
    return net


def darknet19(net: Net) -> None:
    net.heading("Backbone")
    net.conv(32, 3)
    for filters, pairs in (64, 0), (128, 1), (256, 1), (512, 2), (1024, 2):
        net.maxpool(2, 2)
        net.conv(filters, 3)
        for _ in range(pairs):
            net.conv(filters // 2, 1)
            net.conv(filters, 3)


def full(net: Net) -> Net:
    darknet19(net)
    net.heading("Head, with the map of stride 16 folded in")
    net.conv(1024, 3)
    net.conv(1024, 3)
    net.route(-9)
    net.conv(64, 1)
    net.add("reorg", {"stride": 2})
    net.route(-1, -4)
    net.conv(1024, 3)
    return head(net, jitter=0.3, rescore=1)


def tiny(net: Net) -> Net:
    net.heading("Backbone")
    for filters in (16, 32, 64, 128, 256, 512):
        net.conv(filters, 3)
        net.maxpool(2, stride=2 if filters < 512 else 1)
    net.conv(1024, 3)
    net.heading("Head")
    net.conv(512, 3)
    return head(net, jitter=0.2, rescore=0)


NETS = {
    "yolov2": full(start("YOLOv2 for COCO", 608, 16, 500_000)),
    "yolov2-tiny": tiny(start("YOLOv2-tiny for COCO", 416, 2, 500_000)),
}
