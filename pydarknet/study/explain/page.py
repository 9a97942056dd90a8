"""An explanation as one HTML file that needs nothing else."""

from typing import Any

import numpy as np

from pydarknet.study.page import jpeg_url, render


def as_page(data: dict[str, Any], image: np.ndarray) -> str:
    """`image` is the network's input, (C, H, W)."""
    pixels = np.rint(255 * image.transpose(1, 2, 0)).astype(np.uint8)
    return render(__package__, data | {"picture": jpeg_url(pixels)})
