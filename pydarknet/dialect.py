"""Where the programs that we follow disagree: one frozen record for each."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from pydarknet.errors import DarknetError
from pydarknet.formats.cfg import Section


class BatchNorm(NamedTuple):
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
    batch_norm: BatchNorm = BatchNorm()  # noqa: RUF009
    loss: str = "yolov3"  # the default of [yolo] loss
    letterbox: bool = True  # keep a picture's aspect at detection; otherwise stretch it
    thresh: float = 0.5  # the default of -thresh
    valid_thresh: float = 0.005  # the least score that `detector valid` writes
    valid_nms: float = 0.45  # and the overlap above which it suppresses
    dropout: float = 0.5  # the default of [dropout] probability
    backup_suffix: str = ".backup"  # the checkpoint that training keeps replacing
    random_sides: range | None = range(320, 608 + 1, 32)  # random=1's squares; None scales the cfg's size
    largest_for: int = 200  # random=1 ends with this many iterations at the largest size
    early_saves: bool = True  # NAME_N.weights every 100 iterations below 1000; else every 1000 in a short run
    crops: bool = False  # training stretches a jittered crop; otherwise it places the whole picture on grey
    uniform_init: bool = False  # weights start as √(2 / fan-in) × U(−1, 1); otherwise × N(0, 1)
    adam_eps: float = 1e-7  # the default of [net] eps
    flat_shortcut: bool = False  # [shortcut] adds by flat index, and has no alpha or beta
    timed_stop: bool = False  # stopbackward=N ends at iteration N, and stopbackward=1 freezes what is below
    early_region: bool = False  # [region] is the one of 2016: see `loss/region.py`


PJREDDIE = Dialect("pjreddie")
PJREDDIE_CPU = replace(PJREDDIE, name="pjreddie-cpu", batch_norm=BatchNorm(inside=0.0, outside=1e-6))
YOLOV5 = replace(
    PJREDDIE,
    name="yolov5",
    batch_norm=BatchNorm(inside=1e-3, backward_inside=1e-3, rolling_rate=0.03),
    thresh=0.25,
)
ALEXEYAB = Dialect(
    "alexeyab",
    version=(0, 2, 5),
    batch_norm=BatchNorm(unbiased=False),
    loss="yolov4",
    letterbox=False,
    thresh=0.25,
    valid_thresh=0.001,
    valid_nms=0.6,
    dropout=0.2,
    backup_suffix="_last.weights",
    random_sides=None,
    largest_for=100,
    early_saves=False,
    crops=True,
    uniform_init=True,
    adam_eps=1e-6,
    flat_shortcut=True,
    timed_stop=True,
    early_region=True,
)

DIALECTS = {dialect.name: dialect for dialect in (PJREDDIE, PJREDDIE_CPU, ALEXEYAB, YOLOV5)}

# What the fork reads and the original does not.
FORK_SECTIONS = ("sam", "scale_channels", "gaussian_yolo", "reorg3d", "local_avgpool")
FORK_KEYS = re.compile(
    r"""mosaic | mosaic_bound | letter_box | flip | resize_step | ema_alpha | learning_rate_min | sgdr_\w+
    | stride_[xy] | dilation | group_id | resize | scale_x_y | new_coords | iou_loss | iou_thresh(_kind)?
    | (iou|obj|cls|delta)_normalizer | max_delta | objectness_smooth | label_smooth_eps | focal_loss
    | counters_per_class | nms_kind | beta_nms | show_details | embedding_layer
    | share_index | antialiasing | weights_type | blur | gaussian_noise | mixup | cutmix""",
    re.VERBOSE,
)
FORK_LINES = re.compile(  # as "kind key=value"
    r"""\w+\ activation=(mish|hard_mish|swish|relu6|gelu|revleaky) | \w+\ policy=sgdr | yolo\ loss=yolov4
    | route\ groups=.* | shortcut\ from=.*,.*
    | \w+\ stopbackward=([2-9]|\d\d+) | \w+\ random=\d*\.\d*[1-9]\d*""",
    re.VERBOSE,
)


def _selects_yolov5(section: Section) -> str | None:
    if section.kind == "yolo" and section.text("loss", "").lower() == "yolov5":
        return f"{section.where('loss')} has loss=yolov5"
    return None


def _needs_the_fork(section: Section) -> str | None:
    if section.kind in FORK_SECTIONS:
        return f"only the fork reads {section.where()}"
    for key, option in section.options.items():
        line = f"{key}={option.value.rstrip(', ').lower()}"
        if FORK_KEYS.fullmatch(key) or FORK_LINES.fullmatch(f"{section.kind} {line}"):
            return f"{section.where(key)} has {line}, which only the fork reads"
    return None


def choose_dialect(
    wanted: str | Dialect, sections: Sequence[Section] = (), version: tuple[int, int, int] | None = None
) -> tuple[Dialect, str]:
    """The dialect to use for `-dialect wanted`, and the reason to give the user.

    `version` is the header of weights that fill the whole net. A backbone file never decides.
    """
    dialect, reason = _choose(wanted, sections, version)
    if sections and sections[0].integer("letter_box", 0):
        dialect = replace(dialect, letterbox=True)
    elif any(section.kind == "detection" for section in sections):  # C's `yolo` commands always stretch
        dialect = replace(dialect, letterbox=False, crops=True)
    return dialect, reason


def _choose(
    wanted: str | Dialect, sections: Sequence[Section], version: tuple[int, int, int] | None
) -> tuple[Dialect, str]:
    if isinstance(wanted, Dialect):
        return wanted, "asked for"
    if wanted in DIALECTS:
        return DIALECTS[wanted], "asked for"
    if wanted != "auto":
        raise DarknetError(f"there is no dialect {wanted!r}; choose from auto, {', '.join(DIALECTS)}")
    for dialect, find_reason in (YOLOV5, _selects_yolov5), (ALEXEYAB, _needs_the_fork):
        if reason := next(filter(None, map(find_reason, sections)), None):
            return dialect, reason
    if version == ALEXEYAB.version:
        return ALEXEYAB, "the weights have its header, 0.2.5"
    return PJREDDIE, "the default"
