"""YOLOv3 (Redmon and Farhadi, 2018), with the hyperparameters of Darknet's own cfgs."""

from collections.abc import Sequence

from stock import Net

ANCHORS = [(10, 13), (16, 30), (33, 23), (30, 61), (62, 45), (59, 119), (116, 90), (156, 198), (373, 326)]
TINY_ANCHORS = [(10, 14), (23, 27), (37, 58), (81, 82), (135, 169), (344, 319)]


def start(title: str, side: int, subdivisions: int, iterations: int, **changes: object) -> Net:
    settings = {
        "batch": 64,
        "subdivisions": subdivisions,
        "width": side,
        "height": side,
        "channels": 3,
        "momentum": 0.9,
        "decay": 0.0005,
        "angle": 0,
        "saturation": 1.5,
        "exposure": 1.5,
        "hue": 0.1,
        "learning_rate": 0.001,
        "burn_in": 1000,
        "max_batches": iterations + 200,
        "policy": "steps",
        "steps": (iterations * 8 // 10, iterations * 9 // 10),
        "scales": (0.1, 0.1),
    }
    return Net(title, **settings | changes)


def darknet53(net: Net) -> list[int]:
    """The backbone. Returns the last layer of each stage, at strides 2 to 32."""
    net.conv(32, 3)
    stages = []
    for stage, blocks in enumerate((1, 2, 8, 8, 4), 1):
        filters = 32 << stage
        net.heading(f"Backbone, stride {1 << stage}")
        net.conv(filters, 3, stride=2)
        for _ in range(blocks):
            net.conv(filters // 2, 1)
            net.conv(filters, 3)
            net.shortcut(-3)
        stages.append(net.last)
    return stages


def spatial_pyramid(net: Net) -> None:
    """The input beside its maxima over 5×5, 9×9 and 13×13 windows."""
    net.maxpool(5, 1)
    net.route(-2)
    net.maxpool(9, 1)
    net.route(-4)
    net.maxpool(13, 1)
    net.route(-1, -3, -5, -6)


def merge(net: Net, filters: int, finer: int) -> None:
    """Go back above the last head, double the resolution, and join the backbone's layer `finer`."""
    net.route(-4)
    net.conv(filters, 1)
    net.upsample()
    net.route(-1, finer)


def head(
    net: Net, scale: int, anchors: Sequence[tuple[int, int]], classes: int, ignore_thresh: float
) -> None:
    """Three anchors a scale; scale 0 is the finest."""
    mask = [3 * scale + n for n in range(3)]
    net.logits(len(mask) * (5 + classes))
    net.yolo(mask, anchors, classes, jitter=0.3, ignore_thresh=ignore_thresh, truth_thresh=1, random=1)


def full(net: Net, classes: int, ignore_thresh: float, spp: bool = False) -> Net:
    stages = darknet53(net)
    for scale in (2, 1, 0):
        filters = 128 << scale
        net.heading(f"Head, stride {8 << scale}")
        if scale < 2:
            merge(net, filters, stages[scale + 2])
        for pair in range(3):
            net.conv(filters, 1)
            if spp and scale == 2 and pair == 1:
                spatial_pyramid(net)
                net.conv(filters, 1)
            net.conv(2 * filters, 3)
        head(net, scale, ANCHORS, classes, ignore_thresh)
    return net


def tiny(net: Net) -> Net:
    net.heading("Backbone")
    stages = []
    for filters in (16, 32, 64, 128, 256, 512):
        stages.append(net.conv(filters, 3))
        net.maxpool(2, stride=2 if filters < 512 else 1)
    net.conv(1024, 3)

    net.heading("Head, stride 32")
    net.conv(256, 1)
    net.conv(512, 3)
    head(net, 1, TINY_ANCHORS, 80, 0.7)

    net.heading("Head, stride 16")
    merge(net, 128, stages[4])
    net.conv(256, 3)
    head(net, 0, TINY_ANCHORS, 80, 0.7)
    return net


NETS = {
    "yolov3": full(start("YOLOv3 for COCO", 608, 16, 500_000), 80, 0.7),
    "yolov3-spp": full(
        start("YOLOv3 with spatial pyramid pooling, for COCO", 608, 16, 500_000), 80, 0.7, spp=True
    ),
    "yolov3-voc": full(start("YOLOv3 for Pascal VOC", 416, 16, 50_000), 20, 0.5),
    "yolov3-tiny": tiny(start("YOLOv3-tiny for COCO", 416, 2, 500_000)),
}
