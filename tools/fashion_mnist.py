"""Write Fashion-MNIST (Zalando Research, MIT licence) as PNG files, in train/CLASS/ and test/CLASS/.

apt-get install dataset-fashion-mnist
python tools/fashion_mnist.py FOLDER
"""

import gzip
import sys
from pathlib import Path

import cv2
import numpy as np

SOURCE = Path("/usr/share/datasets/fashion-mnist")
CLASSES = ["top", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "boot"]


def read_idx(name: str, header: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress((SOURCE / name).read_bytes()), np.uint8, offset=header)


def write_images(folder: Path) -> None:
    for part, prefix in ("train", "train"), ("test", "t10k"):
        for name in CLASSES:
            (folder / part / name).mkdir(parents=True, exist_ok=True)
        images = read_idx(f"{prefix}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
        for number, label in enumerate(read_idx(f"{prefix}-labels-idx1-ubyte.gz", 8)):
            cv2.imwrite(str(folder / part / CLASSES[label] / f"{number}.png"), images[number])


if __name__ == "__main__":
    write_images(Path(sys.argv[1]))
