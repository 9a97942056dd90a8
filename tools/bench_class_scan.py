"""CPU time and peak memory of a classifier's scan, on lists like ImageNet's: 1000 classes in their folders.

    python tools/bench_class_scan.py 13000 130000 1300000

Each folder has a few hard links to one image, and the list names them over and over. With --flat there is
one folder, and the labels are in the files' names.
"""

import argparse
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from bench_scan import peak_megabytes

from pydarknet.classification.dataset import Labels, scan_classes
from pydarknet.data.images import write_image

LABELS = [f"n{1440764 + 11_717 * index:08}" for index in range(1000)]
LINKS = 13  # for each class


def measure(list_path: Path) -> str:
    before, start = peak_megabytes(), time.process_time()
    count = len(scan_classes(list_path, Labels(Path("labels.txt"), LABELS)))
    return f"{count:9,} images {time.process_time() - start:6.2f} s {peak_megabytes() - before:6.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("counts", nargs="+", type=int)
    parser.add_argument("--flat", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        image, list_path = Path(folder, "image.jpg"), Path(folder, "train.txt")
        write_image(image, np.zeros((375, 500, 3), np.uint8))
        paths = [
            Path(folder, "train", "" if args.flat else label, f"{label}_{number}.JPEG")
            for number in range(LINKS)
            for label in LABELS
        ]
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.hardlink_to(image)
        for count in args.counts:
            with list_path.open("w") as file:
                file.writelines(f"{paths[index % len(paths)]}\n" for index in range(count))
            with ProcessPoolExecutor(1) as pool:  # so that each size has a peak of its own
                print(pool.submit(measure, list_path).result())


if __name__ == "__main__":
    main()
