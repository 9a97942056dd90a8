"""One module for each kind of section."""

from collections.abc import Callable

from pydarknet.formats.cfg import Section
from pydarknet.layers.avgpool import Avgpool
from pydarknet.layers.base import Context, Layer
from pydarknet.layers.connected import Connected
from pydarknet.layers.convolutional import Convolutional
from pydarknet.layers.cost import Cost
from pydarknet.layers.crop import Crop
from pydarknet.layers.dropout import Dropout
from pydarknet.layers.gaussian import GaussianYolo
from pydarknet.layers.local import Local
from pydarknet.layers.local_avgpool import LocalAvgpool
from pydarknet.layers.maxpool import Maxpool
from pydarknet.layers.product import Sam, ScaleChannels
from pydarknet.layers.region import Region
from pydarknet.layers.reorg import Reorg, Reorg3d
from pydarknet.layers.route import Route
from pydarknet.layers.shortcut import Shortcut
from pydarknet.layers.softmax import Softmax
from pydarknet.layers.upsample import Upsample
from pydarknet.layers.weighted_shortcut import WEIGHTS_TYPES, WeightedShortcut
from pydarknet.layers.yolo import Yolo
from pydarknet.layers.yolov1 import YoloV1
from pydarknet.layers.yolov4 import YoloV4
from pydarknet.layers.yolov5 import YoloV5, YoloV5Darknet

YOLO_LOSSES: dict[str, type[Yolo]] = {
    "yolov3": Yolo,
    "yolov4": YoloV4,
    "yolov5": YoloV5,
    "yolov5-darknet": YoloV5Darknet,
}


def read_yolo(section: Section, context: Context) -> Layer:
    """A [yolo] section is the head that its `loss` names, or else its dialect's."""
    head = YOLO_LOSSES[section.choice("loss", YOLO_LOSSES, context.dialect.loss)]
    for other in context.earlier:
        if other.name == head.name and type(other) is not head:
            raise section.error(
                f"its loss is not that of the [yolo] on line {other.section.line}; "
                "write the same `loss=` in every [yolo] section",
                "loss",
            )
    return head(section, context)


def read_shortcut(section: Section, context: Context) -> Layer:
    weighted = section.choice("weights_type", WEIGHTS_TYPES, "none") != "none"
    return (WeightedShortcut if weighted else Shortcut)(section, context)


# Networks that are not for single images, by a section that only they have.
REFUSED = {
    **dict.fromkeys(["rnn", "gru", "lstm", "crnn", "conv_lstm", "history"], "recurrent"),
    "contrastive": "contrastive",
}

KINDS: dict[str, Callable[[Section, Context], Layer]] = {
    "avg": Avgpool,
    "avgpool": Avgpool,
    "conn": Connected,
    "connected": Connected,
    "conv": Convolutional,
    "convolutional": Convolutional,
    "cost": Cost,
    "crop": Crop,
    "detection": YoloV1,
    "dropout": Dropout,
    "gaussian_yolo": GaussianYolo,
    "local": Local,
    "local_avg": LocalAvgpool,
    "local_avgpool": LocalAvgpool,
    "max": Maxpool,
    "maxpool": Maxpool,
    "region": Region,
    "reorg": Reorg,
    "reorg3d": Reorg3d,
    "route": Route,
    "sam": Sam,
    "scale_channels": ScaleChannels,
    "shortcut": read_shortcut,
    "soft": Softmax,
    "softmax": Softmax,
    "upsample": Upsample,
    "yolo": read_yolo,
}
