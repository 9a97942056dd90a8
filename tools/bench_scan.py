"""Time and peak memory of the scan, on a generated data set with seven boxes an image, like COCO.

    python tools/bench_scan.py 12000 120000

Images and labels are hard links to a few files, so they come from the page cache: a cold disk is slower.
"""

import argparse
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from pydarknet.data.dataset import scan
from pydarknet.data.images import write_image

BOXES = 7
LINKS = 50_000  # to one file; ext4 allows 65,000


def generate(root: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    (root / "images").mkdir()
    (root / "labels").mkdir()
    for n in range(count):
        image, labels = root / f"images/{n:012}.jpg", root / f"labels/{n:012}.txt"
        if n % LINKS == 0:
            write_image(image, rng.integers(256, size=(480, 640, 3), dtype=np.uint8))
            rows = np.column_stack([rng.integers(80, size=BOXES), rng.uniform(0.2, 0.4, (BOXES, 4))])
            np.savetxt(labels, rows, "%d %f %f %f %f")
            first_image, first_labels = image, labels
        else:
            image.hardlink_to(first_image)
            labels.hardlink_to(first_labels)


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def measure(list_path: Path, count: int) -> str:
    before, start, cpu_start = peak_megabytes(), time.perf_counter(), time.process_time()
    dataset = scan(list_path, classes=80)
    seconds, cpu = time.perf_counter() - start, time.process_time() - cpu_start
    assert (len(dataset), len(dataset.boxes), dataset.pixels) == (count, count * BOXES, count * 640 * 480)
    return f"{count:>9,} images  {seconds:6.1f} s ({cpu:.1f} s of CPU)  {peak_megabytes() - before:5.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description="Time the scan of a data set.")
    parser.add_argument("counts", nargs="+", type=int, metavar="IMAGES")
    counts = parser.parse_args().counts
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        generate(root, max(counts))
        for count in counts:
            with (root / "train.txt").open("w") as file:
                file.writelines(f"{root}/images/{n:012}.jpg\n" for n in range(count))
            with ProcessPoolExecutor(1) as fresh:  # so that each peak is its own
                print(fresh.submit(measure, root / "train.txt", count).result(), flush=True)


if __name__ == "__main__":
    main()
