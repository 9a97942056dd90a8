"""Darknet's way with flags, and the arguments that several commands share."""

import argparse
import math
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NoReturn

from pydarknet.cli import c_flags
from pydarknet.cli.console import printable
from pydarknet.errors import DarknetError, log
from pydarknet.shell import install_command

FILES = {
    "data": "the .data file, which names the image lists and the classes",
    "cfg": "the network; a bare name is looked for in ./, in ./cfg/, then among the bundled cfgs",
    "weights": "the .weights file",
    "image": "an image or a folder of them; without it, names are read from standard input, one to a line",
}


class Parser(argparse.ArgumentParser):
    """Flags have one dash, and are never abbreviated. Every `type=Path` goes through `typed_path`."""

    def __init__(self, prog: str, description: str) -> None:
        super().__init__(prog=prog, description=description, allow_abbrev=False, add_help=False)
        self.register("type", Path, lambda text: Path(typed_path(text)))
        self.add_argument("-h", "-help", "--help", action="help", help="show this help")
        self.add_argument("-log", type=Path, metavar="FILE", help="also add all that is printed to this file")

    def parse(self, words: Sequence[str]) -> argparse.Namespace:
        """Flags may stand anywhere, in the spelling of any of the C programs."""
        of_detector = self.prog.removeprefix("pydarknet ").startswith(("detect", "yolo"))
        try:
            words = c_flags.translate(words, self._option_string_actions, of_detector=of_detector)
        except c_flags.RefusedFlagError as refusal:
            self.error(str(refusal))
        return self.parse_intermixed_args(words)

    def _get_option_tuples(self, option_string: str) -> list[Any]:
        """Even without abbreviations, argparse would read -thr as -thresh and -iou as -i ou."""
        return []

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {printable(message)}\n{self.format_usage()}")

    def add_file(self, kind: str, *, optional: bool = False, help: str | None = None) -> None:
        nargs = "?" if optional else None
        self.add_argument(kind, metavar=kind.upper(), type=Path, nargs=nargs, help=help or FILES[kind])

    def add_dialect_flag(self) -> None:
        self.add_argument("-dialect", default="auto", metavar="NAME", help="the Darknet to agree with")

    def add_loss_flag(self) -> None:
        about = "your copy of the loss, if it decodes boxes in its own way"
        self.add_argument("-loss", type=Path, metavar="FILE.py", help=about)

    def add_job_name_flag(self, default: str) -> None:
        about = f"write NAME.data, NAME_train.txt and so on (default: {default})"
        self.add_argument(
            "-out", type=lambda name: typed_path(name).removesuffix(".data"), metavar="NAME", help=about
        )

    def add_network_flags(self) -> None:
        """These set `dialect`, `device` and `threads`."""
        self.add_dialect_flag()
        flag = self.add_argument
        flag("-device", default="auto", metavar="NAME", help="auto (default), cpu, cuda, cuda:N or reference")
        flag(
            "-i",
            dest="device",
            type=gpu_index,
            metavar="N",
            help="GPU N; the CPU if no CUDA extra is installed",
        )
        flag("-nogpu", dest="device", action="store_const", const="cpu", help="the same as -device cpu")
        flag("-threads", type=at_least(1), metavar="N", help="CPU threads (default: every core available)")
        flag("-dont_show", action="store_true", help="open no window")

    def add_input_flags(self) -> None:
        """The network's size, and how images are fitted to it. `loading.architecture_of` applies them."""
        for side in "width", "height":
            self.add_argument(f"-{side}", type=at_least(1), metavar="N", help="instead of the cfg's")
        flag = self.add_mutually_exclusive_group().add_argument
        flag("-letter_box", action="store_const", const=True, help="keep the images' aspect, in any dialect")
        flag("-stretch", dest="letter_box", action="store_const", const=False, help="stretch them instead")

    def add_nms_flag(self, default: float | None = 0.45) -> None:
        about = "boxes of one class that overlap by more are suppressed; 0 suppresses none"
        about += f" (default: {default})" if default else ""
        self.add_argument("-nms", type=nms_thresh, default=default, metavar="IOU", help=about)

    def add_detector_flags(self, nms: float | None = 0.45) -> None:
        """For a command that runs a trained detector on images."""
        self.add_input_flags()
        self.add_nms_flag(nms)
        self.add_loss_flag()
        self.add_network_flags()
        about = "the same as -i with the first of these"
        self.add_argument("-gpus", dest="device", type=first_gpu, metavar="0,1", help=about)
        self.add_precision_flag()

    def add_precision_flag(self, default: str = "fp32") -> None:
        about = f"on a GPU: fp32, or the faster tf32 or bf16 (default: {default})"
        self.add_argument("-precision", default=default, metavar="NAME", help=about)


def typed_path(text: str) -> str:
    """A path as it stands if it exists, and otherwise as a .data file would read it."""
    from pydarknet.formats.files import clean_path, exists

    return text if exists(text) or "://" in text else clean_path(text)


def gpu_index(text: str) -> str:
    """As in C, a negative index means no GPU."""
    index = at_least(-1)(text)
    if index < 0:
        return "cpu"
    return f"cuda:{index}" if has_cuda_extra(f"GPU {index}") else "auto"


def first_gpu(text: str) -> str:
    return gpu_index(text.partition(",")[0])


def has_cuda_extra(wanted: str) -> bool:
    """Without one, C's flags for GPUs lead to the CPU, as in C's CPU build."""
    if find_spec("cupy"):
        return True
    log.warning("using the CPU instead of %s, since pydarknet is installed without a CUDA extra", wanted)
    return False


def nms_thresh(text: str) -> float:
    """As in C, 0 turns suppression off."""
    return fraction(text) or math.inf


def at_least(low: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if not low <= int(text) < 2**63:
            raise argparse.ArgumentTypeError(f"expected a whole number from {low} up, got {text}")
        return int(text)

    return integer


def fraction(text: str) -> float:
    value = float(text.replace(",", "."))
    if not 0 <= value <= 1:
        raise argparse.ArgumentTypeError(f"expected a number from 0 to 1, such as 0.25, got {text}")
    return value


def require_extra(extra: str, module: str, purpose: str) -> None:
    if find_spec(module) is None:
        raise DarknetError(f"{purpose} needs an extra; to install it:\n  {install_command(extra)}")
