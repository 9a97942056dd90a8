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
from pydarknet.layers.maxpool import Maxpool
from pydarknet.layers.product import Sam, ScaleChannels
from pydarknet.layers.region import Region
from pydarknet.layers.reorg import Reorg
from pydarknet.layers.route import Route
from pydarknet.layers.shortcut import Shortcut
from pydarknet.layers.softmax import Softmax
from pydarknet.layers.upsample import Upsample
from pydarknet.layers.yolo import Yolo
from pydarknet.layers.yolov4 import YoloV4
from pydarknet.layers.yolov5 import YoloV5

YOLO_LOSSES: dict[str, type[Yolo]] = {"yolov3": Yolo, "yolov4": YoloV4, "yolov5": YoloV5}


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


KINDS: dict[str, Callable[[Section, Context], Layer]] = {
    "avg": Avgpool,
    "avgpool": Avgpool,
    "conn": Connected,
    "connected": Connected,
    "conv": Convolutional,
    "convolutional": Convolutional,
    "cost": Cost,
    "crop": Crop,
    "dropout": Dropout,
    "max": Maxpool,
    "maxpool": Maxpool,
    "region": Region,
    "reorg": Reorg,
    "route": Route,
    "sam": Sam,
    "scale_channels": ScaleChannels,
    "shortcut": Shortcut,
    "soft": Softmax,
    "softmax": Softmax,
    "upsample": Upsample,
    "yolo": read_yolo,
}
