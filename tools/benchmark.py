"""Time pydarknet beside its peers: the same network, weights and threads, in alternation, in one run.

    python tools/benchmark.py infer yolov3.cfg@416 yolov3-tiny.cfg@352x608
    python tools/benchmark.py train yolov3.cfg@416 -peers eager compiled
    python tools/benchmark.py memory yolov3.cfg@416

Before anything is timed, each float32 peer's outputs must agree with ours. Run nothing else meanwhile.
"""

import argparse
import re
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent))

from pydarknet.formats.files import find_file
from pydarknet.network.architecture import Architecture
from pydarknet.network.network import Network
from pydarknet.resources import usable_cores
from pydarknet.study.crosscheck.samples import lively_parameters, random_batches

Work = Callable[[], Any]

PEERS = {
    "infer": ["onnxruntime", "openvino", "ncnn", "mnn", "openvino-int8"],
    "train": ["eager"],
    "memory": ["eager"],
}
AGREEMENT = 1e-4  # relative L2, at the heads


class Case:
    """A cfg at one size, with random weights that keep activations alive, and a random batch."""

    def __init__(self, name: str, args: argparse.Namespace, folder: Path) -> None:
        cfg, _, size = name.partition("@")
        self.training, self.threads, self.folder = args.work != "infer", args.threads, folder
        self.subdivisions = args.subdivisions if self.training else 1
        images = args.images or (4 if self.training else 1)
        changes = {"batch": images * self.subdivisions, "subdivisions": self.subdivisions}
        if size:
            changes |= {"width": size.split("x")[0], "height": size.split("x")[-1]}
        text = find_file(cfg).read_text()
        for key, value in changes.items():
            text = re.sub(rf"(?m)^\s*{key}\s*=.*", f"{key}={value}", text, count=1)
        self.cfg = folder / "net.cfg"
        self.cfg.write_text(text)
        self.architecture = Architecture(self.cfg)
        self.parameters = lively_parameters(self.architecture, 0)
        ((self.images, self.truths),) = random_batches(self.architecture, 1, 0)
        self.title = (
            f"{args.work} {Path(cfg).stem}, {images} x {self.images.shape[3]} x {self.images.shape[2]}"
        )

    def network(self) -> Network:
        return Network(self.architecture, self.parameters, device="cpu", threads=self.threads)

    def ours(self) -> Work:
        network = self.network()
        if self.training:
            return lambda: (network.accumulate(self.images, self.truths), network.update(1e-9))
        return lambda: network.forward(self.images)

    def check(self, peer: str, logits: Any) -> None:
        """Against our inference, on the first image."""
        heads = self.network().loss(self.images[:1], self.truths[:1], training=False)
        for head, theirs in zip(heads, logits, strict=True):
            error = np.linalg.norm(np.ravel(theirs[:1]) - head.logits.ravel()) / np.linalg.norm(head.logits)
            if not error < AGREEMENT:
                raise SystemExit(f"{self.title}: {peer} differs from pydarknet by {error:.1e}")

    def peer(self, name: str, check: bool = True) -> Iterator[tuple[str, Work]]:
        if name == "darknet":
            from peers import darknet

            yield name, darknet.worker(self.cfg, self.parameters, (self.images, self.truths), self.training)
            return

        import torch
        from peers import pytorch

        torch.set_num_threads(self.threads)
        images, layouts = torch.from_numpy(self.images), {"NHWC": torch.channels_last}
        if name in ("eager", "compiled"):
            for label, layout in (
                layouts | {"NCHW": torch.contiguous_format} if name == "eager" else layouts
            ).items():
                model = pytorch.Darknet(self.parameters)
                if check:
                    self.check(name, pytorch.predictor(model, images[:1], layout)())
                if self.training:
                    work = pytorch.trainer(model, images, self.subdivisions, layout, name == "compiled")
                else:
                    work = pytorch.predictor(model, images, layout)
                yield f"PyTorch {name} {label}", work
            return

        from peers import runtimes

        path = self.folder / "net.onnx"
        if not path.exists():
            runtimes.export(pytorch.Darknet(self.parameters), self.images, path)
        work = runtimes.RUNTIMES[name](path, self.images, self.threads)
        if not name.endswith("int8"):
            self.check(name, work())
        yield name, work


def burst(work: Work, seconds: float) -> float:
    """The median time of some calls. The pause lets the last contender's threads stop spinning."""
    time.sleep(0.3)
    times: list[float] = []
    while sum(times) < seconds:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def compare_times(case: Case, args: argparse.Namespace) -> None:
    works = dict(contender for name in args.peers for contender in case.peer(name))
    print_times(case.title, {"pydarknet": case.ours(), **works}, args.rounds, len(case.images))


def print_times(title: str, works: dict[str, Work], count: int, images: int = 1) -> None:
    for work in works.values():
        work()
    rounds = [{name: burst(work, 1.0) for name, work in works.items()} for _ in range(count)]
    print(f"{title}: ms per image (least to most), and that time / ours")
    for name in works:
        times = [1e3 * each[name] / images for each in rounds]
        ratio = statistics.median(each[name] / each["pydarknet"] for each in rounds)
        spread = f"({min(times):.2f} to {max(times):.2f})"
        print(f"  {name:24} {statistics.median(times):10.2f} {spread:>24} {ratio:6.2f}", flush=True)


def peak_memory(name: str, args: argparse.Namespace, contender: str) -> float:
    """In GB, of a process that takes three training steps."""
    with tempfile.TemporaryDirectory() as folder:
        case = Case(name, args, Path(folder))
        if contender == "pydarknet":
            work = case.ours()
        else:
            _, work = next(case.peer(contender, check=False))
            del case.parameters  # the peer has its own copy
        for _ in range(3):
            work()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("work", choices=PEERS)
    parser.add_argument("cases", nargs="+", metavar="CFG[@SIZE]")
    parser.add_argument("-peers", nargs="*", choices=[*PEERS["infer"], "eager", "compiled", "darknet"])
    parser.add_argument("-images", type=int, help="in a pass (default: 1 to infer, 4 to train)")
    parser.add_argument("-subdivisions", type=int, default=1, help="passes for each update (default: 1)")
    parser.add_argument("-threads", type=int, default=usable_cores())
    parser.add_argument("-rounds", type=int, default=5)
    args = parser.parse_args()
    args.peers = PEERS[args.work] if args.peers is None else args.peers

    for name in args.cases:
        if args.work == "memory":
            for contender in "pydarknet", *args.peers:
                with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                    peak = pool.submit(peak_memory, name, args, contender).result()
                print(f"{name} {contender}: {peak:.2f} GB")
        else:
            with tempfile.TemporaryDirectory() as folder:
                compare_times(Case(name, args, Path(folder)), args)


if __name__ == "__main__":
    main()
