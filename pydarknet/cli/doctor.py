"""`doctor`: what a bug report needs to know about this machine, and the self-check of each GPU."""

import argparse
import platform
import sys
from collections.abc import Mapping
from importlib import metadata
from importlib.util import find_spec
from typing import TYPE_CHECKING

from pydarknet.cli.arguments import Parser, at_least
from pydarknet.errors import DeviceError

if TYPE_CHECKING:
    from pydarknet.backends.cuda.device import Device

# How the names of the distributions that matter begin
PACKAGES = (
    "pydarknet",
    "numpy",
    "numba",
    "llvmlite",
    "opencv",
    "cupy",
    "nvidia-",
    "ml-dtypes",
    "mpi",
    "onnx",
)


def add_arguments(parser: Parser) -> None:
    parser.add_argument("-i", type=at_least(0), metavar="N", help="check only this GPU")
    parser.add_argument("-precision", metavar="NAME", help="check only fp32, tf32 or bf16")


def run(args: argparse.Namespace) -> int:
    """Exits with 1 if CuPy is installed and a GPU cannot be used at full speed."""
    from pydarknet.backends import PRECISIONS, cuda, require_precision
    from pydarknet.devices import unused_driver

    precisions = [require_precision(args.precision)] if args.precision else PRECISIONS
    _section("Machine", _machine())
    _section("Packages", _packages())
    _section("Caches", _caches())
    if not find_spec("cupy") and args.i is None:
        print(f"No GPU was checked: {unused_driver() or 'this machine has no NVIDIA driver'}")
        return 0

    passed = True
    for index in range(cuda.count_gpus()) if args.i is None else [args.i]:
        for precision in precisions:
            try:
                passed &= _check(cuda.open_gpu(index, precision))
            except DeviceError as error:
                print(f"GPU {index}, {precision}: {error}\n")
                passed &= isinstance(error, cuda.UnsupportedPrecision)
    return int(not passed)


def _section(title: str, rows: Mapping[str, object]) -> None:
    width = max(map(len, rows), default=0)
    print(title, *(f"  {name:{width}}  {value}" for name, value in rows.items()), "", sep="\n", flush=True)


def _machine() -> dict[str, str]:
    from llvmlite.binding import get_host_cpu_name

    from pydarknet.backends.cuda.driver import describe_driver
    from pydarknet.resources import free_memory, usable_cores

    return {
        "system": platform.platform(),
        "Python": f"{platform.python_version()} ({sys.executable})",
        "CPU": f"{get_host_cpu_name()}, {usable_cores()} usable cores, {free_memory() / 1e9:.1f} GB free",
        "NVIDIA driver": describe_driver(),
    }


def _packages() -> dict[str, str]:
    found = ((str(x.name).lower().replace("_", "-"), x.version) for x in metadata.distributions())
    return {name: version for name, version in sorted(found) if name.startswith(PACKAGES)}


def _caches() -> dict[str, str]:
    from pydarknet import jit
    from pydarknet.backends.cuda import cache

    places = [("code for the CPU", folder, "*.jit") for folder in jit.cache_folders()]
    places += [("GPU self-checks", cache.folder() / "self-checks", "*")]
    places += [("cuDNN's engines", cache.folder() / "engines", "*")]
    return {str(folder): f"{what}: {len(list(folder.glob(files)))} files" for what, folder, files in places}


def _check(device: "Device") -> bool:
    """Whether the fastest mode passes."""
    from pydarknet.devices.fallback import check_afresh

    title = f"GPU {device.index}, {device.precision}"
    _section(
        title, {"name": device.name, "memory": f"{device.free_bytes() / 1e9:.1f} GB free", **device.versions}
    )
    passed = True
    for mode, errors, failure in check_afresh(device):
        rows = {name: f"{error.found:8.1e}  {error.limit:g}" for name, error in errors.items()}
        verdict = f"FAILS: {failure}" if failure else "passes"
        _section(f"{title}: {mode.value} {verdict}", {"operation": "   error  limit", **rows})
        passed &= not failure
    return passed
