"""How well the CPU engine divides its work, on a machine with few cores.

    python tools/bench_scaling.py yolov3.cfg -size 416 -threads 8 16 32

Each launch's shares run one after the other, and the slowest counts as the launch's time. This shows
uneven shares and repeated work. It ignores memory bandwidth, so real cores will scale less well.
"""

import argparse
import ctypes
import sys
import time
from itertools import pairwise
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent))

from pydarknet.backends.cpu.kernel import Launch
from pydarknet.backends.cpu.program import aligned_zeros
from pydarknet.formats.files import find_file
from pydarknet.layers.passes import PlanKey, Shape
from pydarknet.network.architecture import Architecture
from pydarknet.network.network import Network
from pydarknet.network.plan import LEAST_CAPACITY
from pydarknet.study.crosscheck.samples import lively_parameters, random_truths

ROUNDS = 3


def share_times(launch: Launch, threads: int, scratch: np.ndarray) -> list[float]:
    words = np.array(launch.kernel.words(launch.arguments), np.int64)
    arguments, floats = (
        array.ctypes.data_as(ctypes.POINTER(np.ctypeslib.as_ctypes_type(array.dtype)))
        for array in (words, scratch)
    )
    run, times = launch.kernel.native.ctypes, []
    for first, end in pairwise(launch.tasks * thread // threads for thread in range(threads + 1)):
        started = time.thread_time()
        for task in range(first, end):
            run(arguments, task, task - 1 if task > first else -1, floats)
        times.append(time.thread_time() - started)
    return times


def replayed_seconds(architecture: Architecture, size: int, images: int, threads: int) -> float:
    """Of one pass. More than one image makes it a training pass."""
    network = Network(architecture, lively_parameters(architecture, 0), device="cpu", threads=threads)
    random, training = np.random.default_rng(0), images > 1
    key = PlanKey(images, Shape(size, size, 3), training, training, capacity=LEAST_CAPACITY * training)
    truths = [random_truths(random, 7, architecture.classes) for _ in range(images * training)]
    plan = network.load(key, random.random((images, 3, size, size), np.float32), truths)
    program = network.ops.fuse(lambda: [getattr(network.ops, name)(*each) for name, each in plan.calls])
    scratch = aligned_zeros(max(launch.scratch for launch in program.launches))
    rounds = [[share_times(launch, threads, scratch) for launch in program.launches] for _ in range(ROUNDS)]
    return float(np.min(rounds, axis=0).max(axis=1).sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cfg")
    parser.add_argument("-size", type=int, default=416)
    parser.add_argument("-threads", type=int, nargs="+", default=[8, 16, 32])
    args = parser.parse_args()
    architecture = Architecture(find_file(args.cfg))
    for work, images in ("inference", 1), ("training", 4):
        one, *others = (replayed_seconds(architecture, args.size, images, n) for n in (1, *args.threads))
        print(
            work,
            *(f"{n} threads: {one / taken:.1f}x" for n, taken in zip(args.threads, others, strict=True)),
            sep="  ",
        )


if __name__ == "__main__":
    main()
