"""Darknet's command line. This package is the only code that prints or sets an exit status.

A command is a module with `add_arguments(parser)` and `run(args)`, and one line in `COMMANDS`.
It imports the library inside `run`, so that `--help` loads none of NumPy, Numba and OpenCV.
"""

import argparse
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from pydarknet.cli.arguments import Parser
from pydarknet.cli.console import copy_to, standard_streams
from pydarknet.errors import DarknetError, log
from pydarknet.interrupts import interruptible
from pydarknet.opencv import import_advice
from pydarknet.shell import pydarknet_command

# name: (module, summary)
COMMANDS = {
    "quickstart": ("quickstart", "make a small data set, train on it, and show the result"),
    "convert coco": ("convert_coco", "make labels, lists and a .data file from COCO JSON"),
    "convert voc": ("convert_voc", "make labels, lists and a .data file from VOC XML"),
    "init": ("init", "make a split, a .data file and a cfg for a folder of labelled images"),
    "detector calc_anchors": ("detector_calc_anchors", "find anchors that fit the training boxes"),
    "detector train": ("detector_train", "train a detector, or resume its training"),
    "detector check": ("detector_check", "report every problem in a data set"),
    "detector test": ("detector_test", "find objects in images, named as in a .data file"),
    "detector map": ("detector_map", "measure mean average precision on the validation images"),
    "detector valid": ("detector_valid", "write detections as VOC or COCO result files"),
    "detector recall": ("detector_recall", "measure how many labelled boxes get a proposal"),
    "detector demo": ("detector_demo", "find objects in a video, or from a camera"),
    "detect": ("detect", "find objects in images, with no .data file"),
    "classifier train": ("classifier_train", "train a classifier, or resume its training"),
    "classifier valid": ("classifier_valid", "measure top-1 and top-k accuracy on the validation images"),
    "classifier predict": ("classifier_predict", "name the most probable classes of images"),
    "yolo train": ("yolo_train", "train YOLOv1, with no .data file"),
    "yolo test": ("yolo_test", "find VOC's objects in images with YOLOv1"),
    "partial": ("partial", "keep the first layers of a weights file, as a backbone"),
    "average": ("average", "average several weights files"),
    "export": ("export", "write a network as an ONNX model"),
    "info": ("info", "tell what a cfg or a weights file holds, and whether the two fit"),
    "ops": ("ops", "count the floating-point operations of one forward pass"),
    "compare": ("compare", "draw the histories of several runs on one chart"),
    "explain": ("explain", "take the loss of one labelled image apart"),
    "speed": ("speed", "time each layer, forward and backward"),
    "crosscheck": ("crosscheck", "run C darknet beside pydarknet, and compare every layer"),
    "doctor": ("doctor", "print versions and devices, and run the GPU self-check"),
    "version": ("version", "print the version"),
}

# The commands of the original and of the AlexeyAB fork. Those that are not above are refused by name.
C_COMMANDS = """
    3d art average captcha cifar classify coco compare denormalize dice go imtest isegmenter lsd
    mkimg nightmare normalize oneoff oneoff2 ops print regressor rescale reset rgbgr rnn segmenter
    statistics super tag test vid visualize voxel writing
"""
C_GROUPS = {
    "detector": "calc_anchors demo draw map recall test train valid valid2",
    "classifier": "csv demo fout gun label test threat try valid10 validcrop validfull validmulti",
    "yolo": "demo recall valid",
}
SPELLINGS = {"calcanchors": "calc_anchors"}  # hank-ai's

USAGE_ERROR = 2


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    with standard_streams(), interruptible():
        try:
            with import_advice():
                status = _dispatch(words)
            sys.stdout.flush()
        except SystemExit as stop:  # argparse, after --help or a usage error
            return int(stop.code or 0)
        except KeyboardInterrupt as stop:
            return 128 + getattr(stop, "number", signal.SIGINT)
        except BrokenPipeError:  # as after `| head`
            return 1
        except DarknetError as error:
            log.error("%s", "\n".join([str(error), *getattr(error, "__notes__", [])]))
            return 1
        except OSError as error:
            log.error("%s", f"{error.filename}: {error.strerror}" if error.filename else error)
            return 1
        except MemoryError:
            log.error(
                "out of memory; close other programs, or in the cfg raise subdivisions or lower the size"
            )
            return 1
    return status


def _dispatch(words: list[str]) -> int:
    name, rest = _split_command(["version"] if words in (["--version"], ["-version"]) else words)
    if name is None:
        return _without_command(words)
    module_name, summary = COMMANDS[name]
    module = import_module(f"pydarknet.cli.{module_name}")
    parser = Parser(prog=f"pydarknet {name}", description=f"{summary[0].upper()}{summary[1:]}.")
    module.add_arguments(parser)
    args = parser.parse(rest)
    if args.log:
        copy_to(args.log, pydarknet_command(*words))
    try:
        return module.run(args) or 0
    except DarknetError:
        _blame_the_order(parser, args)
        raise


def _split_command(words: list[str]) -> tuple[str | None, list[str]]:
    """The command's name, and the other words. As in C, flags may come before or inside the name."""
    name = ""
    rest: list[str] = []
    for position, word in enumerate(words):
        longer = f"{name} {SPELLINGS.get(word, word)}".strip()
        if longer in COMMANDS:
            return longer, rest + words[position + 1 :]
        if any(command.startswith(f"{longer} ") for command in COMMANDS):
            name = longer
        elif word.startswith("-") or (position and words[position - 1].startswith("-")):
            rest.append(word)  # a flag, or perhaps its value
        else:
            break
    return None, words


def _without_command(words: list[str]) -> int:
    names = [word for word in words if not word.startswith("-")]
    if names in ([], ["convert"], ["help"], *([group] for group in C_GROUPS)):
        print(_overview())
        return 0 if {"-h", "-help", "--help", "help"} & set(words) else USAGE_ERROR

    first = next((name for name in names if name in C_GROUPS), None)
    group, known = (f"{first} ", C_GROUPS[first]) if first else ("", C_COMMANDS)
    names = [name for name in names if name != first] or names
    lacking = next((name for name in names if name in known.split()), None)
    if names[0] == "convert":
        problem = "`convert` needs the annotations' format first: `convert coco` or `convert voc`"
    elif lacking:
        problem = f"`{group}{lacking}` is a command of C darknet that pydarknet does not have"
    else:
        problem = f"there is no command `{group}{names[0]}`"
    log.error("%s. The commands are: %s", problem, ", ".join(COMMANDS))
    return USAGE_ERROR


def _overview() -> str:
    width = max(map(len, COMMANDS))
    rows = "\n".join(f"  {name:{width}}  {summary}" for name, (_, summary) in COMMANDS.items())
    return f"usage: pydarknet COMMAND ...\n\n{rows}\n\n`pydarknet COMMAND --help` describes a command."


def _blame_the_order(parser: Parser, args: argparse.Namespace) -> None:
    """After a failure, raise a better error if the cause was a file in another file's place."""
    from pydarknet.cli.order import misplaced_files

    if problem := misplaced_files(args):
        raise DarknetError(f"{problem}\n{parser.format_usage().strip()}")
