"""One module for each kind of section."""

from pydarknet.layers.avgpool import Avgpool
from pydarknet.layers.base import Layer
from pydarknet.layers.convolutional import Convolutional
from pydarknet.layers.dropout import Dropout
from pydarknet.layers.maxpool import Maxpool
from pydarknet.layers.route import Route
from pydarknet.layers.shortcut import Shortcut
from pydarknet.layers.upsample import Upsample
from pydarknet.layers.yolo import Yolo

KINDS: dict[str, type[Layer]] = {
    "avg": Avgpool,
    "avgpool": Avgpool,
    "conv": Convolutional,
    "convolutional": Convolutional,
    "dropout": Dropout,
    "max": Maxpool,
    "maxpool": Maxpool,
    "route": Route,
    "shortcut": Shortcut,
    "upsample": Upsample,
    "yolo": Yolo,
}
