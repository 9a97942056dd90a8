"""Where the programs that we follow disagree: one frozen record for each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from pydarknet.errors import DarknetError
from pydarknet.formats.cfg import Section


@dataclass(frozen=True)
class BatchNorm:
    """Batch norm divides by √(v + inside) + outside, where v is a channel's variance over N values."""

    inside: float = 1e-5
    outside: float = 0.0
    unbiased: bool = True  # v divides by N − 1. Backward always assumes N, as C does
    backward_inside: float = 1e-5  # backward divides by √(v + backward_inside), whatever forward did
    rolling_rate: float = 0.01  # each subdivision's weight in the rolling mean and variance


@dataclass(frozen=True)
class Dialect:
    """One program's conventions. The defaults are those of the original's GPU build."""

    name: str
    version: tuple[int, int, int] = (0, 2, 0)  # the header of the weights that it saves
    batch_norm: BatchNorm = BatchNorm()
    loss: str = "yolov3"  # the default of [yolo] loss
    letterbox: bool = True  # keep a picture's aspect at detection; otherwise stretch it
    thresh: float = 0.5  # the default of -thresh
    dropout: float = 0.5  # the default of [dropout] probability
    backup_suffix: str = ".backup"  # the checkpoint that training keeps replacing
    random_sides: range = range(320, 608 + 1, 32)  # the squares that random=1 trains on
    largest_for: int = 200  # random=1 ends with this many iterations at the largest size


PJREDDIE = Dialect("pjreddie")
PJREDDIE_CPU = replace(PJREDDIE, name="pjreddie-cpu", batch_norm=BatchNorm(inside=0.0, outside=1e-6))
YOLOV5 = replace(
    PJREDDIE,
    name="yolov5",
    batch_norm=BatchNorm(inside=1e-3, backward_inside=1e-3, rolling_rate=0.03),
    thresh=0.25,
)

DIALECTS = {dialect.name: dialect for dialect in (PJREDDIE, PJREDDIE_CPU, YOLOV5)}


def _selects_yolov5(section: Section) -> str | None:
    if section.kind == "yolo" and section.text("loss", "").lower() == "yolov5":
        return f"{section.where('loss')} has loss=yolov5"
    return None


# The rules of `-dialect auto`, in order. A sign in the cfg is a function that gives its reason, or None.
CFG_SIGNS: list[tuple[Dialect, Callable[[Section], str | None]]] = [(YOLOV5, _selects_yolov5)]
HEADER_SIGNS: dict[tuple[int, int, int], Dialect] = {}


def choose_dialect(
    wanted: str | Dialect, sections: Sequence[Section] = (), version: tuple[int, int, int] | None = None
) -> tuple[Dialect, str]:
    """The dialect to use for `-dialect wanted`, and the reason to give the user.

    `version` is the header of weights that fill the whole net. A backbone file never decides.
    """
    if isinstance(wanted, Dialect):
        return wanted, "asked for"
    if wanted in DIALECTS:
        return DIALECTS[wanted], "asked for"
    if wanted != "auto":
        raise DarknetError(f"there is no dialect {wanted!r}; choose from auto, {', '.join(DIALECTS)}")
    for dialect, sign in CFG_SIGNS:
        for section in sections:
            if reason := sign(section):
                return dialect, reason
    if version in HEADER_SIGNS:
        return HEADER_SIGNS[version], f"the weights have its header, {'.'.join(map(str, version))}"
    return PJREDDIE, "the default"
