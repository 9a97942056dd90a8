"""The whole of the `crosscheck` command, but for printing."""

import filecmp
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from pydarknet.data.loader import Loader
from pydarknet.detection.inputs import prepare
from pydarknet.devices import open_device
from pydarknet.dialect import DIALECTS
from pydarknet.errors import DarknetError, DataError, log
from pydarknet.formats.data import read_data
from pydarknet.formats.files import find_file
from pydarknet.formats.writing import atomic_write, check_outputs
from pydarknet.network.architecture import Architecture
from pydarknet.study.crosscheck import training
from pydarknet.study.crosscheck.builds import LibraryMissing
from pydarknet.study.crosscheck.case import Case
from pydarknet.study.crosscheck.child import Darknet
from pydarknet.study.crosscheck.dumps import Dump, compare_dump, dump_input, read_dump, write_dump
from pydarknet.study.crosscheck.forward import our_outputs
from pydarknet.study.crosscheck.inference import compare_inference, generated_picture
from pydarknet.study.crosscheck.report import Comparison
from pydarknet.study.crosscheck.samples import Batch, random_batches
from pydarknet.training.detector import DetectorTask


@dataclass(frozen=True)
class Request:
    """The command's arguments."""

    cfg: Path
    weights: Path | None = None
    image: Path | None = None
    lib: Path | None = None
    include: Path | None = None
    against: Path | None = None
    dump: Path | None = None
    save_weights: Path | None = None
    train: int | None = None
    data: Path | None = None
    batch: int | None = None
    subdivisions: int | None = None
    width: int | None = None
    height: int | None = None
    thresh: float | None = None
    seed: int = 0
    dialect: str = "auto"
    device: str = "auto"
    threads: int | None = None


def crosscheck(request: Request) -> Comparison:
    with TemporaryDirectory(prefix="pydarknet-") as name:
        folder = Path(name)
        if request.against:
            return _against_file(request, request.against, folder)
        try:
            darknet = Darknet(request.lib, request.include)
        except LibraryMissing as error:
            if request.dump:
                case = _open_case(request, Comparison(), folder, None, "")
                _write_files(request, case, _our_input(request, case))
                error.add_note(f"{request.dump} was written, but nothing was compared.")
            raise
        with darknet:
            return _against_c(request, darknet, folder)


def _against_file(request: Request, path: Path, folder: Path) -> Comparison:
    dump, report = read_dump(path), Comparison({"against": str(path)})
    if request.image and dump.input is not None:
        raise DataError(f"{path} holds its own input; leave {request.image} out")
    if not request.image and dump.input is None:
        raise DataError(f"{path} has no array named input; add it, or give the IMAGE that was used")
    case = _open_case(request, report, folder, dump.dialect, "named in the file")
    images = _our_input(request, case) if request.image else dump_input(case, dump)
    report.setup["input"] = f"{request.image or 'from the file'}, {images.shape[3]} x {images.shape[2]}"
    report.checks += compare_dump(case, dump, images)
    _write_files(request, case, images)
    if not report.agrees:
        report.hint = _dialect_hint(case, dump, images)
    return report


def _dialect_hint(case: Case, dump: Dump, images: np.ndarray) -> str:
    """Names the first other dialect in which the same weights agree with the file."""
    for name in DIALECTS:
        if name != case.architecture.dialect.name:
            with suppress(DarknetError):  # this dialect does not take the cfg
                other = Case(Architecture(case.architecture.path, name), case.weights, case.ops, case.folder)
                other.change(width=images.shape[3], height=images.shape[2])
                if Comparison(checks=compare_dump(other, dump, images)).agrees:
                    return f"All agree in the dialect {name}: add -dialect {name}."
    return ""


def _against_c(request: Request, darknet: Darknet, folder: Path) -> Comparison:
    report = Comparison({"library": f"{darknet.library} ({darknet.build})", "header": str(darknet.header)})
    case = _open_case(request, report, folder, darknet.build.dialect, "to match the library")
    batches = _batches(request, case, darknet, request.train) if request.train else []
    net = case.architecture.settings
    report.setup["input"] = f"{request.image or 'generated'}, at {net.width} x {net.height}"

    log.info("Comparing inference")
    image = request.image or generated_picture(case)
    report.checks, images = compare_inference(case, darknet, image, request.thresh)
    _write_files(request, case, images)
    if batches and not report.agrees:
        report.setup["training"] = "not compared, since inference differs"
    elif batches:
        start = net.burn_in  # before that, the rate is too small to move a float32
        report.setup["training"] = (
            f"from iteration {start}, batch={net.batch}, subdivisions={net.subdivisions}, no dropout, "
            f"images and labels {f'from {request.data}' if request.data else 'generated'}"
        )
        log.info("Comparing training, in which C takes %d images", (2 * len(batches) + 1) * net.batch)
        report.checks += training.compare_training(case, darknet, batches, start)
    return report


def _open_case(request: Request, report: Comparison, folder: Path, dialect: str | None, reason: str) -> Case:
    """`dialect` is the other side's, if that is known."""
    follows = dialect if request.dialect == "auto" else None
    architecture = Architecture(find_file(request.cfg), follows or request.dialect, request.weights)
    case = Case(
        architecture, request.weights, open_device(request.device, request.threads), folder, request.seed
    )
    check_outputs(
        [request.save_weights],
        own=lambda path: filecmp.cmp(path, case.weights, shallow=False),
        remedy="give -save_weights another name",
    )
    net = architecture.settings
    case.change(width=request.width or net.width, height=request.height or net.height)

    weights = [str(request.weights)] * bool(request.weights) + [
        f"random (seed {request.seed})"
    ] * case.is_random
    report.setup |= {
        "dialect": f"{architecture.dialect.name} ({reason if follows else architecture.dialect_reason})",
        "device": case.ops.description,
        "cfg": str(architecture.path),
        "weights": ", and the rest ".join(weights),
    }
    return case


def _our_input(request: Request, case: Case) -> np.ndarray:
    architecture = case.architecture
    image = request.image or generated_picture(case)
    return prepare(image, architecture.settings, architecture.dialect.letterbox).input


def _write_files(request: Request, case: Case, images: np.ndarray) -> None:
    if request.dump:
        write_dump(request.dump, case, images, our_outputs(case, images))
        log.info("Saved %s", request.dump)
    if request.save_weights:
        with case.weights.open("rb") as source, atomic_write(request.save_weights) as copy:
            shutil.copyfileobj(source, copy)
        log.info("Saved %s", request.save_weights)


def _batches(request: Request, case: Case, darknet: Darknet, iterations: int) -> list[Batch]:
    """Small ones unless asked, since C takes many seconds for each image of a large net."""
    training.require_comparable(case, darknet)
    subdivisions = request.subdivisions or min(case.architecture.settings.subdivisions, 2)
    batch = request.batch or 2 * subdivisions
    if batch % subdivisions:
        if request.subdivisions:
            raise DarknetError(f"-batch {batch} is not a multiple of -subdivisions {subdivisions}")
        subdivisions = 1
    case.change(batch=batch, subdivisions=subdivisions)
    if not request.data:
        return random_batches(case.architecture, iterations, request.seed)

    task, net = (
        DetectorTask(case.architecture, read_data(request.data)),
        case.architecture.settings,
    )
    with Loader(
        task.training_set(),
        task.sampler(),
        batch=batch,
        channels=net.channels,
        seed=request.seed,
        size=lambda _: (net.width, net.height),
        start=0,
        stop=iterations,
    ) as loader:
        return list(loader)
