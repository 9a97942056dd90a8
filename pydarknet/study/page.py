"""An HTML file that needs nothing else: a package's body.html, page.css and page.js, with its data inside."""

import base64
import json
from importlib.resources import files
from string import Template
from typing import Any

import cv2
import numpy as np


def render(package: str, data: dict[str, Any]) -> str:
    """The shared style and script go before the package's. They write names as text, never as markup."""

    def read(name: str, *packages: str) -> str:
        return "\n".join(files(source).joinpath(name).read_text("utf-8") for source in packages)

    return Template(read("page.html", __package__)).substitute(
        name=package.rpartition(".")[2],
        body=read("body.html", package),
        css=read("page.css", __package__, package),
        js=read("page.js", __package__, package),
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )


def jpeg_url(image: np.ndarray, quality: int = 95) -> str:
    """An (H, W, C) uint8 image, RGB or grey, as a data URL."""
    jpeg = cv2.imencode(".jpg", image[:, :, ::-1], [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.data).decode()}"
