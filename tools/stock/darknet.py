"""Darknet's own ImageNet classifiers, with the hyperparameters of its cfgs."""

from stock import Net
from stock.yolov2 import darknet19
from stock.yolov3 import darknet53


def start(title: str, subdivisions: int) -> Net:
    batch = {"batch": 128, "subdivisions": subdivisions}
    size = {"width": 256, "height": 256, "channels": 3, "min_crop": 128, "max_crop": 448}
    colours = {"angle": 7, "aspect": 0.75, "hue": 0.1, "saturation": 0.75, "exposure": 0.75}
    rate = {"learning_rate": 0.1, "burn_in": 1000, "policy": "poly", "power": 4, "max_batches": 800_000}
    return Net(f"{title}, for ImageNet", **batch | size | colours | rate, momentum=0.9, decay=0.0005)


def head(net: Net, pool_first: bool) -> Net:
    net.heading("Head")
    if pool_first:
        net.add("avgpool", {})
    net.logits(1000)
    if not pool_first:
        net.add("avgpool", {})
    net.add("softmax", {"groups": 1})
    return net


def reference(net: Net) -> Net:
    net.heading("Backbone")
    for filters in (16, 32, 64, 128, 256, 512):
        net.conv(filters, 3)
        net.maxpool(2, 2)
    net.conv(1024, 3)
    return head(net, pool_first=True)


def with_19(net: Net) -> Net:
    darknet19(net)
    return head(net, pool_first=False)


def with_53(net: Net) -> Net:
    darknet53(net)
    return head(net, pool_first=True)


NETS = {
    "darknet": reference(start("The Darknet reference net", 1)),
    "darknet19": with_19(start("Darknet-19, the backbone of YOLOv2", 4)),
    "darknet53": with_53(start("Darknet-53, the backbone of YOLOv3", 8)),
}
