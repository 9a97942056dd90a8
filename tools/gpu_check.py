"""Everything that only a GPU can show, in under ten minutes, as one table.

    python tools/gpu_check.py BCCD_FOLDER [-only tests speed ...] [-logs FOLDER]

tests      the backends' tests, at the CPU's tolerances
sanitizer  compute-sanitizer's memcheck and racecheck, on our kernels
bccd       mAP@0.5 of the BCCD job in each precision, beside three seeds on the CPU
speed      yolov3 beside PyTorch (channels-last, cudnn.benchmark, the same precision)
feed       `detector train` from JPEG files, beside the bare step

BCCD_FOLDER has bccd.data, bccd.cfg and backbone.conv.57; it is copied, and not changed. Each part
runs in processes of its own, so one's failure does not stop the others. `-rehearse` tries this
script itself without a GPU: on the CPU, with toy sizes, and with no verdicts.
"""

import argparse
import gc
import json
import os
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

PYDARKNET = (sys.executable, "-m", "pydarknet")
PYTEST = (sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider")

# name: images, subdivisions (0 to infer), and the speed that we must reach, in multiples of PyTorch's
WORKS = {"train 64/16": (64, 16, 2.0), "train 64/1": (64, 1, 1.1), "infer 1": (1, 0, 2.0)}
AGREEMENT = {"tf32": 1e-2, "bf16": 1e-1}  # with PyTorch's logits, in relative L2: ten roundings' worth
FEED_SHARE = 0.8
GRACE = 5  # seconds for a process that is out of time to say why
CHECKS_SHARE = 0.4  # of the time allowed, for the parts that run side by side. Timings then run alone


class Row(NamedTuple):
    what: str
    found: str
    passed: bool | None  # None if it did not run, or is only for information


class Failed(Exception):
    pass


class Checker:
    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        self.args, self.folder = args, folder
        self.device = "cpu" if args.rehearse else "cuda"
        self.deadline = 0.0

    def run(self, name: str, *words: Any, folder: Path = ROOT) -> str:
        """The command's output, which is also the log NAME.log."""
        log, left = self.args.logs / f"{name}.log", self.deadline - time.monotonic()
        if left <= 0:
            raise Failed("no time was left; use -only")
        paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        with log.open("w") as file:
            process = subprocess.Popen(
                list(map(str, words)),
                cwd=folder,
                env=os.environ | {"PYTHONPATH": paths, "PYTHONUNBUFFERED": "1"},
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        try:
            process.wait(left)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGINT)  # pytest then prints its failures so far
            with suppress(subprocess.TimeoutExpired):
                process.wait(GRACE)
            raise Failed(f"out of time; see {log}") from None
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
        output = log.read_text(errors="replace")
        if process.returncode:
            raise Failed(f"{output.strip().splitlines()[-1:]}; see {log}")
        return output

    def copy_bccd(self, name: str) -> Path:
        folder = Path(shutil.copytree(self.args.bccd, self.folder / name, copy_function=shutil.copyfile))
        for path in folder, *filter(Path.is_dir, folder.rglob("*")):
            path.chmod(0o755)
        return folder

    # The parts

    def tests(self) -> Iterator[Row]:
        chosen = "test_translate and on-host" if self.args.rehearse else "on-gpu or test_convolutions"
        summary = self.run("tests", *PYTEST, "tests/backends", "-k", chosen).strip().splitlines()[-1]
        yield Row("tests", summary, "passed" in summary and "skipped" not in summary)

    def sanitizer(self, tool: str) -> Iterator[Row]:
        sources = "".join(path.read_text() for path in ROOT.glob("pydarknet/backends/cuda/kernels/*.cu"))
        names = ["each", *re.findall(r"(?m)^KERNEL (\w+)", sources)]
        program = shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"
        words = [program, "--tool", tool, "--error-exitcode", 1, "--report-api-errors", "no"]
        words += [word for name in names for word in ("--kernel-name", f"kne={name}")]
        chosen = "on-gpu and not (convolution or precision or nccl or cards_arrays or one_at_a_time)"
        output = self.run(tool, *words, *PYTEST, "tests/backends", "-k", chosen)
        yield Row(tool, output.strip().splitlines()[-1], "passed" in output and "skipped" not in output)

    def bccd(self) -> Iterator[Row]:
        """A precision passes unless it is further below the CPU's mean than the CPU's seeds are apart."""
        with ThreadPoolExecutor(6) as pool:
            on_cpu = [pool.submit(self._train_bccd, "cpu", "fp32", seed) for seed in (1, 2, 3)]
            ours = {
                name: pool.submit(self._train_bccd, self.device, name, 0) for name in ("fp32", "tf32", "bf16")
            }
        least = None
        try:
            scores = [job.result() for job in on_cpu]
            least = statistics.mean(scores) - (max(scores) - min(scores))
            yield Row("bccd cpu", f"mAP {', '.join(map(str, scores))}; a pass is {least:.1f}", None)
        except Failed as error:
            yield Row("bccd cpu", str(error), False)
        for name, job in ours.items():
            if failure := job.exception():
                yield Row(f"bccd {name}", str(failure), False)
            else:
                yield Row(
                    f"bccd {name}", f"mAP {job.result()}", None if least is None else job.result() >= least
                )

    def _train_bccd(self, device: str, precision: str, seed: int) -> float:
        name = f"bccd-{device}-{precision}-{seed}"
        folder = self.copy_bccd(name)
        if self.args.rehearse:
            edit_cfg(folder / "bccd.cfg", folder / "bccd.cfg", max_batches=2, width=64, height=64)
        files, flags = ("bccd.data", "bccd.cfg"), ("-device", device, "-precision", precision, "-threads", 3)
        run = partial(self.run, folder=folder)
        run(name, *PYDARKNET, "detector", "train", *files, "backbone.conv.57", "-seed", seed, *flags)
        output = run(
            f"{name}-map", *PYDARKNET, "detector", "map", *files, "backup/bccd_final.weights", *flags
        )
        return float(re.findall(r"mAP@0.50.*or ([\d.]+) %", output)[0])

    def speed(self, precision: str, side: int) -> Iterator[Row]:
        name, failure = f"speed-{precision}-{side}", "not reached"
        try:
            self._measure(name, precision, side, list(WORKS), peer=True)
        except Failed as error:
            failure = str(error)
        found = self._results(name)
        for work, (images, _, must) in WORKS.items():
            title, times = f"{work} at {side}, {precision}", found.get(work, {"error": failure})
            text = [f"{who} {images / times[who]:.1f}/s" for who in ("ours", "PyTorch") if who in times]
            if "error" in times:
                yield Row(title, ", ".join([*text, times["error"]]), False)
            else:
                ratio = times["PyTorch"] / times["ours"]
                yield Row(title, f"{', '.join(text)}: {ratio:.2f}x, must be {must}x", ratio >= must)

    def feed(self) -> Iterator[Row]:
        """By the clock between two checkpoints, so that logging and saving count too.

        The list is repeated until the loader no longer keeps decoded images.
        """
        self._measure("feed-bare", "tf32", 416, ["train 64/16"], peer=False)
        bare = self._results("feed-bare")["train 64/16"]
        if "error" in bare:
            raise Failed(bare["error"])
        folder = self.copy_bccd("feed")
        (folder / "many.txt").write_text(((folder / "train.txt").read_text().strip() + "\n") * 20)
        (folder / "feed.data").write_text("classes = 80\ntrain = many.txt\nbackup = backup\n")
        write_yolov3(folder / "feed.cfg", 416, 64, 16, self.args.rehearse, max_batches=201, random=0)
        words = "detector", "train", "feed.data", "feed.cfg", "-device", self.device
        self.run("feed", *PYDARKNET, *words, folder=folder)
        first, second = ((folder / f"backup/feed_{n}.weights").stat().st_mtime for n in (100, 200))
        real = (second - first) / 100
        found = f"{64 / real:.1f}/s, {bare['ours'] / real:.0%} of the bare step; must be {FEED_SHARE:.0%}"
        yield Row("train from JPEG files", found, bare["ours"] / real >= FEED_SHARE)

    def _measure(self, name: str, precision: str, side: int, works: list[str], peer: bool) -> None:
        request = json.dumps(
            [str(self.folder / f"{name}.cfg"), precision, side, works, peer, self.args.rehearse]
        )
        self.run(name, sys.executable, __file__, "-measure", request)

    def _results(self, name: str) -> dict[str, Any]:
        """What `measure` printed, even if it was then cut short."""
        log = self.args.logs / f"{name}.log"
        lines = log.read_text(errors="replace").splitlines() if log.exists() else []
        return dict(json.loads(line) for line in lines if line.startswith('["'))


def edit_cfg(source: Path, target: Path, **values: int) -> None:
    text = source.read_text()
    for key, value in values.items():
        text = re.sub(rf"(?m)^{key} *=.*", f"{key}={value}", text)
    target.write_text(text)


def write_yolov3(path: Path, side: int, batch: int, subdivisions: int, toy: bool, **more: int) -> None:
    source, side = ROOT / "cfg" / ("yolov3-tiny.cfg" if toy else "yolov3.cfg"), 32 if toy else side
    edit_cfg(source, path, width=side, height=side, batch=batch, subdivisions=subdivisions, **more)


# Timing, in a process of its own


def median_seconds(work: Callable[[], Any], seconds: float) -> float:
    """`work` waits for the GPU. Its first calls tune convolutions and record graphs."""
    times: list[float] = []
    while len(times) < 6 or sum(times[3:]) < seconds:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times[3:])


def time_ours(
    parameters: Any, batch: Any, precision: str, training: bool, toy: bool
) -> tuple[float, list[Any]]:
    """To figures or outputs on the host; also the first image's logits. Training's images are on the GPU."""
    from pydarknet.network.network import Network

    network = Network(
        parameters.architecture, parameters, device="cpu" if toy else "cuda", precision=precision
    )
    images, truths = network.ops.from_host(batch[0]) if training else batch[0], batch[1]
    logits = [] if training else [head.logits for head in network.loss(images, truths, training=False)]

    def step() -> None:
        network.accumulate(images, truths)
        network.update(1e-9)
        network.ops.wait()

    return median_seconds(step if training else partial(network.forward, images), 0 if toy else 1), logits


def time_pytorch(parameters: Any, batch: Any, precision: str, logits: list[Any], toy: bool) -> float:
    """Its loss is a bare sum of squares, and its image for inference is pinned: both to its advantage."""
    import torch
    from peers import pytorch

    device, layout = "cpu" if toy else "cuda", torch.channels_last
    torch.backends.cudnn.benchmark = torch.backends.cudnn.allow_tf32 = True
    model, images = pytorch.Darknet(parameters).to(device), torch.from_numpy(batch[0])
    if not logits:
        train = pytorch.trainer(
            model, images.to(device), parameters.architecture.settings.subdivisions, layout
        )

        def step() -> None:
            with torch.autocast(device, torch.bfloat16, enabled=precision == "bf16" and not toy):
                train()
            next(model.parameters()).sum().item()

        return median_seconds(step, 0 if toy else 1)

    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    folded, images = (
        model.folded().to(dtype=dtype, memory_format=layout),
        images if toy else images.pin_memory(),
    )

    @torch.inference_mode()
    def infer() -> list[torch.Tensor]:
        return [head.float().cpu() for head in folded(images.to(device).to(dtype, memory_format=layout))]

    for theirs, ours in zip(infer(), map(torch.from_numpy, logits), strict=True):
        if not (error := float((theirs - ours).norm() / ours.norm())) < AGREEMENT[precision]:
            raise Failed(f"PyTorch's logits differ by {error:.1e}")
    return median_seconds(infer, 0 if toy else 1)


def release_memory() -> None:
    """The two do not fit on a card at once."""
    gc.collect()
    if cupy := sys.modules.get("cupy"):
        cupy.get_default_memory_pool().free_all_blocks()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()


def measure(cfg: str, precision: str, side: int, works: list[str], peer: bool, toy: bool) -> None:
    """Print a line of JSON for each work, with the seconds that each contender takes."""
    import traceback

    from pydarknet.network.architecture import Architecture
    from pydarknet.study.crosscheck.samples import lively_parameters, random_batches

    for work in works:
        images, subdivisions, _ = WORKS[work]
        write_yolov3(Path(cfg), side, images, max(subdivisions, 1), toy)
        architecture = Architecture(Path(cfg))
        given = lively_parameters(architecture, 0), random_batches(architecture, 1, 0)[0], precision
        found: dict[str, Any] = {}
        try:
            found["ours"], logits = time_ours(*given, subdivisions > 0, toy)
            release_memory()
            if peer:
                found["PyTorch"] = time_pytorch(*given, logits, toy)
        except Exception as error:
            traceback.print_exc()
            found["error"] = f"{type(error).__name__}: {error}".splitlines()[0][:100]
        release_memory()
        print(json.dumps([work, found]), flush=True)


def rows_of(name: str, part: Callable[[], Iterator[Row]]) -> list[Row]:
    started, rows = time.monotonic(), []
    try:
        for row in part():
            rows.append(row)
    except Exception as error:
        rows.append(Row(name, str(error) if isinstance(error, Failed) else repr(error), False))
    found = "".join(f"\n  {row.what}: {row.found}" for row in rows)  # in case the table is never reached
    print(f"{name} took {time.monotonic() - started:.0f} s{found}", flush=True)
    return rows


def describe_machine() -> str:
    from importlib import metadata

    wanted = ("cupy", "nvidia-cudnn", "nvidia-nccl", "torch", "numba", "numpy")
    names = sorted({f"{x.name} {x.version}" for x in metadata.distributions() if x.name.startswith(wanted)})
    card = "no nvidia-smi"
    with suppress(OSError):
        words = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
        card = subprocess.run(words, capture_output=True, text=True).stdout.strip()
    return f"{card}; {os.cpu_count()} CPU cores; {', '.join(names)}"


def main() -> int:
    if sys.argv[1:2] == ["-measure"]:
        measure(*json.loads(sys.argv[2]))
        return 0
    parts = ["tests", "sanitizer", "bccd", "speed", "feed"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("bccd", type=Path, metavar="BCCD_FOLDER")
    parser.add_argument("-only", nargs="+", choices=parts, default=parts)
    parser.add_argument("-logs", type=Path, help="a folder for each command's output (default: a new one)")
    parser.add_argument("-seconds", type=int, default=550, help="for everything (default: 550)")
    parser.add_argument("-rehearse", action="store_true")
    args = parser.parse_args()
    args.logs = (args.logs or Path(tempfile.mkdtemp(prefix="gpu-check-"))).resolve()
    args.logs.mkdir(parents=True, exist_ok=True)
    for stale in args.logs.glob("speed-*.log"):
        stale.unlink()

    with tempfile.TemporaryDirectory() as folder:
        checker, started = Checker(args, Path(folder)), time.monotonic()
        checks: dict[str, Any] = {"tests": checker.tests, "bccd": checker.bccd}
        checks |= {
            f"sanitizer {tool}": partial(checker.sanitizer, tool) for tool in ("memcheck", "racecheck")
        }
        timings: dict[str, Any] = {"feed": checker.feed}
        for side in 416, 608:
            timings |= {f"speed {side} {name}": partial(checker.speed, name, side) for name in AGREEMENT}
        checks, timings = (
            {name: part for name, part in some.items() if name.split()[0] in args.only}
            for some in (checks, timings)
        )

        checker.deadline = started + args.seconds * (CHECKS_SHARE if timings else 1)
        with ThreadPoolExecutor(4) as pool:
            rows = [row for some in pool.map(rows_of, checks, checks.values()) for row in some]
        checker.deadline = started + args.seconds
        rows += [row for name, part in timings.items() for row in rows_of(name, part)]

    print(f"\n{'A rehearsal on the CPU. ' * args.rehearse}{describe_machine()}\nLogs are in {args.logs}\n")
    for row in rows:
        verdict = "" if args.rehearse else {True: "pass", False: "FAIL", None: ""}[row.passed]
        print(f"{verdict:4}  {row.what:26}  {row.found}")
    return int(any(row.passed is False for row in rows))


if __name__ == "__main__":
    sys.exit(main())
