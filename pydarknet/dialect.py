"""Where the programs that we follow disagree: one frozen record for each."""

import os
import re
from collections.abc import Iterator, Sequence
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
VARIABLE = "PYDARKNET_DIALECT"  # a user's default


class Choice(NamedTuple):
    dialect: Dialect
    reason: str
    warning: str | None = None  # what else changes, if little decided the guess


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


def choose_dialect(
    wanted: str | Dialect,
    sections: Sequence[Section],
    version: tuple[int, int, int] | None = None,
    resumed: str | None = None,
) -> Choice:
    """The dialect to use for `-dialect wanted`.

    version  the header of weights that fill the whole net. A backbone file never decides
    resumed  the dialect of the run that a checkpoint belongs to
    """
    choice = _stated(wanted, sections[0], resumed) or _guess(sections, version)
    return choice._replace(dialect=_adapted(choice.dialect, sections))


def _stated(wanted: str | Dialect, net: Section, resumed: str | None) -> Choice | None:
    in_cfg = net.choice("dialect", ("auto", *DIALECTS), "auto")
    if isinstance(wanted, Dialect):
        return Choice(wanted, "asked for")
    if wanted != "auto":
        return Choice(_named(wanted), "asked for")
    if in_cfg != "auto":
        return Choice(DIALECTS[in_cfg], f"{net.where('dialect')} has dialect={in_cfg}")
    return Choice(_named(resumed), "that of the run being resumed") if resumed else None


def _guess(sections: Sequence[Section], version: tuple[int, int, int] | None) -> Choice:
    """The user's default gives way to files that need another program."""
    default = Choice(PJREDDIE, "the default")
    if (name := os.environ.get(VARIABLE, "").strip().lower()) not in ("", "auto"):
        default = Choice(_named(name, f"{VARIABLE}: "), f"{VARIABLE} names it")
    for section in sections:
        if section.kind == "yolo" and section.text("loss", "").lower() == "yolov5":
            return Choice(YOLOV5, f"{section.where('loss')} has loss=yolov5")
    if signs := list(_signs_of_the_fork(sections)):
        reason = signs[0][1]
        # A key or two may have been added to a cfg of the original's, in ignorance of what follows.
        in_doubt = version != ALEXEYAB.version if version else len(dict(signs)) == 1
        if in_doubt and default.dialect != ALEXEYAB and dict(signs).keys().isdisjoint(FORK_SECTIONS):
            return Choice(ALEXEYAB, reason, _side_effects(reason, default.dialect, sections))
        return Choice(ALEXEYAB, reason)
    if version == ALEXEYAB.version:
        return Choice(ALEXEYAB, "the weights have its header, 0.2.5")
    return default


def _named(name: str, place: str = "") -> Dialect:
    if name not in DIALECTS:
        raise DarknetError(f"{place}there is no dialect {name!r}; choose from auto, {', '.join(DIALECTS)}")
    return DIALECTS[name]


def _adapted(dialect: Dialect, sections: Sequence[Section]) -> Dialect:
    if sections[0].integer("letter_box", 0):
        return replace(dialect, letterbox=True)
    if any(section.kind == "detection" for section in sections):  # C's `yolo` commands always stretch
        return replace(dialect, letterbox=False, crops=True)
    return dialect


def _signs_of_the_fork(sections: Sequence[Section]) -> Iterator[tuple[str, str]]:
    """Each section's kind or key that only the fork reads, with a sentence on where it stands."""
    for section in sections:
        if section.kind in FORK_SECTIONS:
            yield section.kind, f"only the fork reads {section.where()}"
        for key, option in section.options.items():
            line = f"{key}={option.value.rstrip(', ').lower()}"
            if (section.kind, key) == ("crop", "flip"):  # the original reads it there
                continue
            if FORK_KEYS.fullmatch(key) or FORK_LINES.fullmatch(f"{section.kind} {line}"):
                yield key, f"{section.where(key)} has {line}, which only the fork reads"


def _side_effects(reason: str, otherwise: Dialect, sections: Sequence[Section]) -> str:
    old, new = _adapted(otherwise, sections), _adapted(ALEXEYAB, sections)
    changes = {
        "loss": f"[yolo] has the loss of {new.loss}",
        "letterbox": "images are stretched instead of letterboxed",
        "thresh": f"the threshold is {new.thresh} instead of {old.thresh}",
        "crops": "training crops its images",
        "backup_suffix": f"the checkpoint is NAME{new.backup_suffix}",
    }
    if not any(section.kind == "yolo" for section in sections):
        del changes["loss"]
    differing = [text for field, text in changes.items() if getattr(old, field) != getattr(new, field)]
    return (
        f"{reason}, so the dialect is {new.name} instead of {old.name}. With that, {', '.join(differing)}. "
        f"To settle it, add dialect={old.name} or dialect={new.name} to [net]"
    )
