"""Everything that only a GPU can show, the most valuable first, in parts of at most three minutes.

    python tools/gpu_check.py BCCD_FOLDER [-only doctor speed-416 ...] [-logs FOLDER]

doctor     the self-check, in each precision
bccd       mAP@0.5 of the BCCD job in each precision, beside three seeds on the CPU
speed-*    yolov3 beside PyTorch (channels-last, cudnn.benchmark, the same precision)
tests-*    the backends' tests, at the CPU's tolerances
feed       `detector train` from JPEG files, beside the bare step
sanitizer-*  compute-sanitizer on our kernels; `pip install nvidia-cuda-sanitizer-api` provides it

Each part prints its verdicts as it ends, and runs in processes of its own, so a failure does not stop
the others. Kernels and cuDNN's tuning are kept on disk: a part that ran out of time gets further when
it is run again. BCCD_FOLDER has bccd.data, bccd.cfg and backbone.conv.57; it is copied, and not
changed. `-rehearse` tries this script without a GPU: on the CPU, with toy sizes, and with no verdicts.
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
from importlib import metadata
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
SECONDS = 180  # for each part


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
            raise Failed("out of time")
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
        if "fails the self-check at full speed" in output:  # what followed says nothing of the fast path
            raise Failed(f"it stepped down; see {log}")
        return output

    def copy_bccd(self, name: str) -> Path:
        folder = Path(shutil.copytree(self.args.bccd, self.folder / name, copy_function=shutil.copyfile))
        for path in folder, *filter(Path.is_dir, folder.rglob("*")):
            path.chmod(0o755)
        return folder

    # The parts

    def doctor(self) -> Iterator[Row]:
        """Its log also has the versions."""
        failure = None
        try:
            self.run("doctor", *PYDARKNET, "doctor", *([] if self.args.rehearse else ["-i", 0]))
        except Failed as error:
            failure = error
        output = (self.args.logs / "doctor.log").read_text(errors="replace")
        for precision, verdict in re.findall(r"(?m)^GPU 0, (\w+): (.*)", output):
            yield Row(
                f"self-check {precision}", verdict, None if "no bf16" in verdict else "passes" in verdict
            )
        if failure:
            raise failure

    def tests(self, name: str, path: str) -> Iterator[Row]:
        chosen = "on-host and (test_bias_gradient or gpus_arrays)" if self.args.rehearse else "on-gpu"
        summary = self.run(name, *PYTEST, path, "-k", chosen).strip().splitlines()[-1]
        yield Row(name, summary, "passed" in summary)

    def sanitizer(self, tool: str) -> Iterator[Row]:
        """It sees only whole allocations. So it runs the tests that use no arena, without CuPy's pool."""
        sources = "".join(path.read_text() for path in ROOT.glob("pydarknet/backends/cuda/kernels/*.cu"))
        names = ["each", *re.findall(r"(?m)^KERNEL (\w+)", sources)]
        words = [find_sanitizer(), "--tool", tool, "--error-exitcode", 1, "--report-api-errors", "no"]
        words += [word for name in names for word in ("--kernel-name", f"kne={name}")]
        script = "import cupy, pytest; cupy.cuda.set_allocator(None); raise SystemExit(pytest.main())"
        words += [sys.executable, "-c", script, *PYTEST[3:], "-k", "on-gpu and not convolution"]
        output = self.run(tool, *words, "tests/backends/test_ops.py", "tests/backends/cuda/test_translate.py")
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
            if "stepped down" in (failure := str(error)):
                raise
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
        (self.args.logs / f"{name}.log").unlink(missing_ok=True)
        self.run(name, sys.executable, __file__, "-measure", request)

    def _results(self, name: str) -> dict[str, Any]:
        """What `measure` printed, even if it was then cut short."""
        log = self.args.logs / f"{name}.log"
        lines = log.read_text(errors="replace").splitlines() if log.exists() else []
        return dict(json.loads(line) for line in lines if line.startswith('["'))


def find_sanitizer() -> str:
    for package in metadata.distributions(name="nvidia-cuda-sanitizer-api"):
        for file in package.files or ():
            if file.match("compute-sanitizer/compute-sanitizer"):
                return str(file.locate())
    if found := shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer"):
        return found
    raise Failed("compute-sanitizer is missing; pip install nvidia-cuda-sanitizer-api")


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
    from pydarknet.devices import open_device
    from pydarknet.network.network import Network

    ops = open_device("cpu" if toy else "cuda", precision=precision)
    network = Network(parameters.architecture, parameters, device=ops)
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
    """The two do not fit on a GPU at once."""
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


def parts_of(checker: Checker) -> dict[str, Callable[[], Iterator[Row]]]:
    """In the order in which they run: whether results are right, then how fast, then the rarer faults."""
    return {
        "doctor": checker.doctor,
        "bccd": checker.bccd,
        "speed-416-tf32": partial(checker.speed, "tf32", 416),
        "tests-networks": partial(checker.tests, "tests-networks", "tests/backends/cuda"),
        "tests-ops": partial(checker.tests, "tests-ops", "tests/backends/test_ops.py"),
        "feed": checker.feed,
        "speed-416-bf16": partial(checker.speed, "bf16", 416),
        "speed-608-tf32": partial(checker.speed, "tf32", 608),
        "speed-608-bf16": partial(checker.speed, "bf16", 608),
        "sanitizer-memcheck": partial(checker.sanitizer, "memcheck"),
        "sanitizer-racecheck": partial(checker.sanitizer, "racecheck"),
    }


def rows_of(name: str, part: Callable[[], Iterator[Row]]) -> Iterator[Row]:
    try:
        yield from part()
    except Exception as error:
        yield Row(name, str(error) if isinstance(error, Failed) else repr(error), False)


def main() -> int:
    if sys.argv[1:2] == ["-measure"]:
        measure(*json.loads(sys.argv[2]))
        return 0
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("bccd", type=Path, metavar="BCCD_FOLDER")
    parser.add_argument("-only", nargs="+", default=[""], metavar="PART", help="names, or their beginnings")
    parser.add_argument("-logs", type=Path, help="a folder for each command's output (default: a new one)")
    parser.add_argument("-seconds", type=int, default=SECONDS, help=f"for each part (default: {SECONDS})")
    parser.add_argument("-rehearse", action="store_true")
    args = parser.parse_args()
    args.logs = (args.logs or Path(tempfile.mkdtemp(prefix="gpu-check-"))).resolve()
    args.logs.mkdir(parents=True, exist_ok=True)

    failed = False
    with tempfile.TemporaryDirectory() as folder:
        checker = Checker(args, Path(folder))
        parts = parts_of(checker)
        for start in args.only:
            if not any(name.startswith(start) for name in parts):
                parser.error(f"there is no part {start}; choose from {', '.join(parts)}")
        print(f"{'A rehearsal on the CPU. ' * args.rehearse}Logs are in {args.logs}", flush=True)
        for name in (name for name in parts if name.startswith(tuple(args.only))):
            started = time.monotonic()
            checker.deadline = started + args.seconds - GRACE
            for row in rows_of(name, parts[name]):
                verdict = "" if args.rehearse else {True: "pass", False: "FAIL", None: ""}[row.passed]
                print(f"{verdict:4}  {row.what:26}  {row.found}", flush=True)
                failed |= row.passed is False
            print(f"{'':4}  {name} took {time.monotonic() - started:.0f} s\n", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
