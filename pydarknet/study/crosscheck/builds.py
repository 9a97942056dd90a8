"""Find a C darknet, and tell which build it is."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from pydarknet.errors import DarknetError

FOLDERS = ("/usr/lib/darknet", "/usr/local/lib", "/usr/lib")  # Debian's comes first
HEADER_FOLDERS = ("include", ".", "../include", "../include/darknet")  # from the library's

# Functions that each program exports.
ORIGINAL = ("load_network", "network_predict", "get_network_boxes", "forward_yolo_layer", "update_network")
FORK = ("load_network_custom", "network_predict_ptr", "diounms_sort", "free_network_ptr")
HANK_AI = "darknet_load_neural_network"


class LibraryMissing(DarknetError):
    def __init__(self) -> None:
        super().__init__(
            "libdarknet.so was not found. On Debian or Ubuntu: sudo apt-get install darknet. "
            "Or build it (make; in the AlexeyAB fork, make LIBSO=1) and pass -lib path/to/libdarknet.so"
        )


class Build(NamedTuple):
    fork: bool
    gpu: bool
    cudnn: bool

    def __str__(self) -> str:
        kind = "cuDNN" if self.cudnn else "GPU" if self.gpu else "CPU"
        return f"{'the AlexeyAB fork' if self.fork else 'the original'}, {kind} build"

    @property
    def dialect(self) -> str:
        return "alexeyab" if self.fork else "pjreddie" if self.gpu else "pjreddie-cpu"

    @property
    def defines(self) -> list[str]:
        """The macros that change the structs."""
        return ["GPU"] * self.gpu + ["CUDNN"] * self.cudnn

    @property
    def suffix(self) -> str:
        """Of the struct fields that this build computes with."""
        return "_gpu" if self.gpu else ""


def identify(library: Path, exports: Callable[[str], bool]) -> Build:
    fork = exports(FORK[0])
    lacking = [name for name in (FORK if fork else ORIGINAL) if not exports(name)]
    if lacking or exports(HANK_AI):
        why = "it is Hank.ai's C++ darknet" if exports(HANK_AI) else f"it has no {lacking[0]}"
        raise DarknetError(
            f"cannot identify {library}: {why}. Give -lib a libdarknet.so of the original or of the "
            "AlexeyAB fork, or compare with its saved outputs through -against"
        )
    gpu = exports("cuda_pull_array")
    return Build(fork, gpu, cudnn=gpu and exports("cudnnCreate"))


def find_library(given: Path | None = None) -> Path:
    """`given` is the file or its folder."""
    if given:
        return _existing(given, "libdarknet.so", "-lib")
    for folder in FOLDERS:
        if Path(folder, "libdarknet.so").is_file():
            return Path(folder, "libdarknet.so")
    raise LibraryMissing


def find_header(library: Path, given: Path | None = None) -> Path:
    """`given` is the file or its folder."""
    if given:
        return _existing(given, "darknet.h", "-include")
    for folder in HEADER_FOLDERS:
        if (header := library.parent / folder / "darknet.h").is_file():
            return header.resolve()
    raise DarknetError(f"there is no darknet.h near {library}; give -include the one that it was built with")


def _existing(given: Path, name: str, flag: str) -> Path:
    path = given / name if given.is_dir() else given
    if not path.is_file():
        raise DarknetError(f"there is no file {path}; give {flag} the path of {name}, or of its folder")
    return path.resolve()
