"""Fashion-MNIST from image files to a validated classifier, beside the same job in PyTorch.

    python tools/bench_classifier.py [--iterations N] [--workers 0 1 2] [--python PYTHON] [--images FOLDER]

Each job is a process of its own, timed from its start to its end. Both take the cfg that `init` writes:
the same net, batch, learning rates and number of images, drawn with replacement and not augmented. Both end
by measuring top-1 on the 10,000 test images. PyTorch runs once for each number of DataLoader workers, and
its best time counts. An untimed short run comes first, so that our kernels are already compiled.
"""

import argparse
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

from fashion_mnist import write_images

from pydarknet.prepare.classifier_job import classifier_job
from pydarknet.prepare.job import write_new
from pydarknet.prepare.recipe import Overrides

TOOLS = Path(__file__).absolute().parent
TRAIN = [sys.executable, "-m", "pydarknet", "classifier", "train", "-topk", "-device", "cpu", "-dont_show"]


def timed(name: str, command: list[str]) -> float:
    """Print the job's row, and return its seconds."""
    path = os.pathsep.join([str(TOOLS), str(TOOLS.parent), *filter(None, [os.environ.get("PYTHONPATH")])])
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    seconds, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode:
        raise SystemExit(f"{name} failed:\n{done.stderr}")
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    top1 = float(re.findall(r"top1 = ([\d.]+)", done.stdout)[-1])
    print(f"{name:28} {seconds:7.1f} s {cpu:7.1f} s of CPU   top-1 {top1:.2%}", flush=True)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--iterations", type=int, help="instead of what `init` chooses")
    parser.add_argument("--workers", nargs="+", default=["0", "1", "2"], help="of the DataLoader")
    parser.add_argument("--python", default=sys.executable, help="one that has torch and torchvision")
    parser.add_argument("--images", type=Path, help="what fashion_mnist.py wrote, if you have that")
    args = parser.parse_args()
    images = args.images.absolute() if args.images else Path("fashion")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        if not args.images:
            write_images(images)
        for name, iterations in ("short", 20), ("job", args.iterations):
            write_new(classifier_job(images, name, overrides=Overrides(max_batches=iterations)), "")
        timed("warm-up", [*TRAIN, "short.data", "short.cfg"])
        ours = timed("pydarknet", [*TRAIN, "job.data", "job.cfg", "-seed", "0"])
        peer = [args.python, "-m", "peers.pytorch_classifier", "job.data", "job.cfg"]
        best = min(timed(f"PyTorch, {workers} workers", [*peer, workers]) for workers in args.workers)
    print(f"pydarknet is {best / ours:.2f} times as fast")


if __name__ == "__main__":
    main()
