"""Seeded cfgs that between them use every layer kind, option and activation."""

from itertools import cycle

import numpy as np

ACTIVATIONS = "logistic relu relie linear ramp tanh plse leaky elu loggy stair hardtan lhtan selu".split()  # noqa: SIM905
ANCHORS = "2,3, 4,3, 5,7, 9,6, 11,14, 20,17"
CLASSES = 4


def section(kind, **options):
    lines = (f"{key.rstrip('_')}={value}\n" for key, value in options.items())
    return f"[{kind}]\n{''.join(lines)}\n"


def net(width, height, **options):
    defaults = {"channels": 3, "batch": 4, "subdivisions": 2, "learning_rate": 1e-4, "decay": 0.0005}
    return section("net", width=width, height=height, **defaults | {"max_batches": 100} | options)


def conv(filters, size=1, **options):
    defaults = {"pad": 1, "batch_normalize": 1, "activation": "leaky"}
    return section("convolutional", filters=filters, size=size, **defaults | options)


def yolo(mask, **options):
    mask = ",".join(map(str, mask))
    return section("yolo", mask=mask, anchors=ANCHORS, num=6, classes=CLASSES, **options)


def head(mask, **options):
    return conv(len(mask) * (5 + CLASSES), batch_normalize=0, activation="linear") + yolo(mask, **options)


def residual_net(seed, stem=None, block=None, **options):
    """A small YOLOv3. `stem` has options for layer 1, and `block` for each block's 3 x 3 convolution."""
    random = np.random.default_rng(seed)
    narrow, wide = (2 * random.integers((3, 6), (6, 12)) + 1).tolist()
    width, height = (4 * random.choice(range(5, 11), 2, replace=False)).tolist()

    def residual(filters):
        return conv(filters // 2) + conv(filters, 3, **block or {}) + section("shortcut", from_=-3)

    return "".join([
        net(width, height, **options),
        conv(5, 3), conv(narrow, 3, stride=2, **stem or {}), residual(narrow),  # layers 0 to 4
        conv(wide, 3, stride=2), residual(wide), residual(wide), head((3, 4, 5)),
        section("route", layers=-3), conv(7), section("upsample"), section("route", layers="-1,4"),
        conv(wide, 3), head((0, 1, 2)),
    ])  # fmt: skip


def varied_net(seed, for_training=False):
    """Every block below, in a random order, on odd channel counts and an input that is not square."""
    random = np.random.default_rng(seed)
    activations = cycle(random.permutation(ACTIVATIONS).tolist())

    def pick(*choices):
        return choices[random.integers(len(choices))]

    def any_conv(filters=None, size=None, **options):
        drawn = {"activation": next(activations), "batch_normalize": pick(0, 1)}
        return conv(filters or pick(3, 5, 7, 11, 17, 33), size or pick(1, 3, 3, 5), **drawn | options)

    def shortcut(source, **options):
        return section("shortcut", from_=source, activation=next(activations), **options)

    # C's backward pass applies alpha to channels that the forward pass left alone.
    alpha = {} if for_training else {"alpha": 0.6}
    blocks = [
        any_conv(9) + any_conv() + any_conv(9) + section("shortcut", from_=-3, activation="linear"),
        any_conv(7) + any_conv(7) + shortcut(-2, alpha=0.7, beta=-0.4),
        any_conv(5) + any_conv(pick(3, 9)) + shortcut(-2, beta=0.8, **alpha),
        any_conv(5) + section("upsample", stride=2) + any_conv(7, 3, stride=2) + shortcut(-2),
        any_conv(5) + section("upsample", stride=3, scale=0.5) + shortcut(-2)
        + section("upsample", stride=-3, scale=0.2),
        any_conv(15) + any_conv(15, 3, groups=15) + any_conv(9, groups=3),
        any_conv(size=2, pad=0, padding=1) + any_conv(size=4, pad=0, padding=1),
        any_conv(size=3, pad=0) + any_conv(size=3, pad=0, padding=2),
        section("upsample") + section("maxpool", size=pick(2, 3), stride=2),
        section("maxpool", size=2, stride=1) + section("maxpool", size=3, stride=1, padding=pick(0, 1, 3)),
        any_conv(3) + section("maxpool", size=5, stride=1) + section("route", layers="-1,-2,-1"),
        any_conv() + section("dropout", probability=0.3) + any_conv(),
        any_conv(7) + section("avgpool") + head((5,)) + section("route", layers=-4),
    ]  # fmt: skip
    width, height = random.choice(range(17, 30), 2, replace=False).tolist()
    start = net(width, height, channels=pick(1, 3, 3)) + any_conv(size=pick(3, 5, 7), stride=pick(2, 3))
    return start + "".join(random.permutation(blocks)) + head((0, 1, 2, 3, 4), ignore_thresh=0.3)


def fork_net(**head_options):
    """Every layer, option and activation that the fork adds, but relu6, which its CPU build lacks."""
    plain = {"batch_normalize": 0}
    return "".join([
        net(18, 14, batch=2, subdivisions=1, momentum=1, decay=0),
        conv(8, 3, activation="mish", stride_x=2),
        conv(6, 3, activation="swish", dilation=2, stride_y=2),
        section("route", layers=-1, groups=2, group_id=1),
        conv(9, 3, activation="gelu", dilation=3),
        section("route", layers="1,3", groups=3, group_id=2),
        conv(7, activation="hard_mish"),  # 5
        section("shortcut", from_="3,2,1", activation="mish"),
        section("shortcut", from_=0, activation="elu"),  # a larger map, added by flat index
        section("avgpool"), conv(7, activation="logistic", **plain), section("scale_channels", from_=7),
        conv(1, activation="logistic", **plain),  # 11
        section("scale_channels", from_=10, scale_wh=1, activation="tanh"),
        conv(7, activation="logistic"), section("sam", from_=12, activation="revleaky"),  # to 14
        section("maxpool", size=3, stride_x=3, stride_y=2),
        section("upsample"), conv(4, 3), section("reorg", stride=2),  # to 18
        section("upsample", stride=3), section("shortcut", from_="-5,-2"),  # and smaller ones
        conv(2 * (5 + CLASSES), activation="logistic", **plain),
        yolo((0, 1), new_coords=1, scale_x_y=2, **head_options),
    ])  # fmt: skip
