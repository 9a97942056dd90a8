"""An explanation as one HTML file that needs nothing else."""

import base64
import json
from importlib.resources import files
from string import Template
from typing import Any

import cv2
import numpy as np


def as_page(data: dict[str, Any], image: np.ndarray) -> str:
    """`image` is the network's input, (C, H, W). The script writes every name as text, never as markup."""
    pixels = np.rint(255 * image[::-1].transpose(1, 2, 0)).astype(np.uint8)
    jpeg = base64.b64encode(cv2.imencode(".jpg", pixels)[1].data).decode()
    embedded = json.dumps(data | {"picture": f"data:image/jpeg;base64,{jpeg}"}, separators=(",", ":"))
    html, css, js = (
        files(__package__).joinpath(f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js")
    )
    return Template(html).substitute(css=css, js=js, data=embedded.replace("<", "\\u003c"))
