"""The flags of the three C programs that a command does not define under that spelling."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from pydarknet.errors import log

# hank-ai's Darknet disregards case, dashes and underscores, so these names are written without them.
ALIASES = {
    "noshow": "dontshow",
    "camera": "c",
    "threshold": "thresh",
    "nmsthresh": "nms",
    "showdetails": "verbose",
    "w": "camerawidth",
}

# C reads every flag of `detector` for each of its commands, and most commands use few. Each of these is
# dropped with a warning, along with so many values.
WITHOUT_EFFECT = {
    **dict.fromkeys(("clear", "map", "show", "showimgs", "letterbox", "extoutput", "savelabels"), 0),
    **dict.fromkeys(("benchmark", "dontdrawbbox", "fullscreen", "cudadebugsync", "random", "trace"), 0),
    **dict.fromkeys(("thresh", "iouthresh", "hier", "points", "mapepochs", "chart", "numofclusters"), 1),
    **dict.fromkeys(("out", "outfilename", "prefix", "jsonfileoutput", "jsonport", "mjpegport"), 1),
    **dict.fromkeys(("c", "s", "avg", "avgframes", "fps", "timelimitsec", "width", "height"), 1),
    **dict.fromkeys(("gpus", "saveweights"), 1),
}

# Any command may be given these, which could not change its result. They are dropped in silence.
HARMLESS = {
    **dict.fromkeys(("dontshow", "nogpu", "verbose", "colour", "color", "nocolour", "nocolor", "fuse"), 0),
    "i": 1,
}

# What to type instead.
REFUSED = {
    "benchmarklayers": "`pydarknet speed CFG` times each layer",
    "httpposthost": "`detector demo` serves its detections with -json_port, or saves them with "
    "-json_file_output",
    **dict.fromkeys(("heatmap", "heatmaps"), "`pydarknet explain` draws each head's objectness"),
    **dict.fromkeys(("dontfuse", "nofuse"), "leave it out; folding batch norm in changes no detection"),
}

NUMBER = re.compile(r"-?\d*\.?\d+")
# Tutorials give these two a number, which C skips.
STRAY_NUMBERS = {"-clear": "", "-map": "; -iou_thresh sets the overlap of a match"}


class RefusedFlagError(Exception):
    """The message says what to type instead."""


def translate(words: Sequence[str], flags: Collection[str], *, of_detector: bool) -> list[str]:
    """The words in the spelling of a command that has these `flags`. Unknown ones stay, to be reported."""
    spellings = {_plain(flag): flag for flag in flags}
    waiting = list(words)
    result: list[str] = []
    while waiting:
        word = waiting.pop(0)
        if word == "--":
            return [*result, word, *waiting]
        if not re.match(r"--?[A-Za-z]", word):
            result.append(word)
            continue
        typed, equals, value = word.partition("=")
        before_number = bool(waiting and NUMBER.fullmatch(waiting[0]))
        name = "cameraheight" if word == "-h" and before_number else _plain(typed)
        name = name if name in spellings else ALIASES.get(name, name)
        if name in spellings:
            flag = typed if typed in flags and name == _plain(typed) else spellings[name]
            result.append(flag + equals + value)
            if flag in STRAY_NUMBERS and before_number and not Path(waiting[0]).exists():
                log.warning(
                    "as in C, the %s after %s is skipped%s", waiting.pop(0), flag, STRAY_NUMBERS[flag]
                )
        elif name in REFUSED:
            raise RefusedFlagError(f"pydarknet does not have {typed}: {REFUSED[name]}")
        elif of_detector and name in WITHOUT_EFFECT:
            del waiting[: 0 if equals else WITHOUT_EFFECT[name]]
            log.warning("%s has no effect on this command", typed)
        elif name == "cameraheight":
            raise RefusedFlagError("-h with a number is the camera's height in `detector demo`; try -height")
        elif name in HARMLESS:
            del waiting[: 0 if equals else HARMLESS[name]]
        else:
            result.append(word)
    return result


def _plain(flag: str) -> str:
    return re.sub(r"[-_]", "", flag).lower()
