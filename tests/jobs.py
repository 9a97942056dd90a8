"""A training job small enough for an iteration to take a millisecond, and ways to run commands on it."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pydarknet
from pydarknet.data.shapes import write_job
from pydarknet.shell import command_line

DATA, CFG = "job/shapes.data", "job/tiny.cfg"
BACKUP = Path("job/backup")
FINAL = BACKUP / "tiny_final.weights"
TRAIN = ("detector", "train", DATA, CFG)
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}  # so that a child process, too, takes the CPU

TINY = """\
[net]
batch=4
subdivisions=2
width=32
height=32
channels=3
momentum=0.9
hue=.1
saturation=1.5
learning_rate=0.001
burn_in=4
max_batches=12
policy=steps
steps=8
scales=.1

[convolutional]
batch_normalize=1
filters=4
size=3
stride=4
pad=1
activation=leaky

[dropout]
probability=.1

[convolutional]
batch_normalize=1
filters=8
size=3
stride=4
pad=1
activation=leaky

[convolutional]
filters=16
size=1
activation=linear

[yolo]
mask=0,1
anchors=8,8, 12,12
classes=3
num=2
jitter=.1
random=0
"""


def make_job():
    """Write job/ in the working folder."""
    Path("job").mkdir()
    write_job(Path("job"), seed=0, train=8, valid=4)
    Path(CFG).write_text(TINY)


def edit(path=CFG, **options):
    """Give every `key=` line of a cfg or .data file a new value."""
    text = Path(path).read_text()
    for key, value in options.items():
        text, count = re.subn(rf"(?m)^{key} ?=.*$", f"{key}={value}", text)
        assert count, f"{path} has no {key}"
    Path(path).write_text(text)


def start(*words, **options):
    """pydarknet in a process of its own, with both its outputs in `stdout`."""
    environment = os.environ | NO_GPU | {"PYTHONPATH": str(Path(pydarknet.__file__).parents[1])}
    command = [sys.executable, "-m", "pydarknet", *map(str, words)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, env=environment, **pipes | options)


def words_of(line):
    """A printed command as a program receives it, when it is pasted into sh or cmd.exe."""
    echo = command_line([sys.executable, "-c", "import json, sys; print(json.dumps(sys.argv[1:]))"])
    return json.loads(subprocess.check_output(f"{echo} {line}", shell=True))


def wait_for(process, beginning):
    for line in process.stdout:
        if line.startswith(beginning):
            return
    raise AssertionError(f"no line began with {beginning!r}")
