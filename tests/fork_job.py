"""The tiny job in the fork's dialect. cli/recorded/ has what the fork's CPU build printed for it."""

import shutil
from pathlib import Path

import cv2
import numpy as np
from jobs import CFG, DATA, TINY, edit

from pydarknet.network.architecture import Architecture
from pydarknet.network.parameters import Parameters

WEIGHTS = "random.weights"
FILES = (DATA, CFG, WEIGHTS)


def to_the_fork():
    """After `make_job`. It adds weights, two PNGs, which both programs decode alike, and a video."""
    Path(CFG).write_text(TINY + "scale_x_y=1.05\niou_loss=ciou\nobj_normalizer=.9\n")
    parameters = Parameters(Architecture(Path(CFG)))
    for layer in 0, 2:
        parameters[layer]["rolling_variance"][:] = 0.3
    parameters.save(WEIGHTS)
    for label in Path("job/labels").glob("*.txt"):  # the fork looks for them beside the images
        shutil.copy(label, "job/images")
    video = cv2.VideoWriter("in.avi", cv2.VideoWriter.fourcc(*"MJPG"), 10, (320, 240))
    for seed, name in enumerate(["a.png", "b.png"]):
        blocks = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
        image = blocks.repeat(40, axis=0).repeat(40, axis=1)
        cv2.imwrite(name, image)
        video.write(image)
        video.write(image)
    video.release()


def without_chance(head="yolo"):
    """Make the first iteration the same in both programs: one image of the net's size, as it is."""
    cv2.imwrite("one.png", cv2.imread("a.png")[::7, ::10][:32])
    Path("one.txt").write_text("0 .3 .3 .3 .25\n2 .7 .6 .4 .35\n")
    Path("job/train.txt").write_text("one.png\n")
    edit(max_batches=1, jitter=0, hue=0, saturation="1\nflip=0", probability=0)
    edit(batch_normalize=0)  # the fork's CPU build has another variance than its GPU build, which we follow
    text = Path(CFG).read_text().replace("[yolo]", f"[{head}]")
    if head == "Gaussian_yolo":  # with an IoU loss, the fork's `Avg IOU` would be GIoU
        text = text.replace("filters=16", "filters=24").replace("ciou", "mse")
    Path(CFG).write_text(text)
    Parameters(Architecture(Path(CFG))).save(WEIGHTS)
