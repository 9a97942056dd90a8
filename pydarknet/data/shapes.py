"""A generated training job in Darknet's layout: find circles, squares and triangles."""

import colorsys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from pydarknet.data.images import write_image

NAMES = ("circle", "square", "triangle")
SIDE = 192  # of an image, in pixels
SMALLEST, LARGEST = 40, 84  # of a shape
TRIES = 6  # places tried per image; a shape that would touch another is left out

NET = """\
[net]
batch=16
subdivisions=1
width=64
height=64
channels=3
momentum=0.9
decay=0.0005
saturation=1.5
exposure=1.2
hue=.1

learning_rate=0.005
burn_in=50
max_batches=600
policy=steps
steps=500
scales=.1
"""
CONVOLUTION = """
[convolutional]
batch_normalize=1
filters={}
size=3
stride={}
pad=1
activation=leaky
"""
BODY = ((16, 2), (32, 2), (32, 1), (64, 2), (64, 1))  # filters, stride
HEAD = """
# 2 anchors x (x, y, w, h, objectness and 3 classes)
[convolutional]
filters=16
size=1
activation=linear

[yolo]
mask=0,1
anchors=16,16, 24,24
classes=3
num=2
jitter=.1
ignore_thresh=.5
truth_thresh=1
"""


def write_job(folder: Path, seed: int, train: int = 600, valid: int = 100) -> None:
    """Write shapes.data, shapes.cfg, shapes.names, the two lists, images/ and labels/ in an empty folder."""
    random = np.random.default_rng(seed)
    (folder / "images").mkdir()
    (folder / "labels").mkdir()
    for part, count in (("train", train), ("valid", valid)):
        stems = [f"{part}_{index:03}" for index in range(count)]
        for stem in stems:
            image, labels = draw_shapes(random)
            write_image(folder / "images" / f"{stem}.jpg", image)
            (folder / "labels" / f"{stem}.txt").write_text(labels)
        (folder / f"{part}.txt").write_text("".join(f"{folder}/images/{stem}.jpg\n" for stem in stems))

    (folder / "shapes.names").write_text("".join(f"{name}\n" for name in NAMES))
    (folder / "shapes.cfg").write_text(NET + "".join(CONVOLUTION.format(*layer) for layer in BODY) + HEAD)
    (folder / "shapes.data").write_text(
        f"classes = {len(NAMES)}\n"
        f"train = {folder}/train.txt\n"
        f"valid = {folder}/valid.txt\n"
        f"names = {folder}/shapes.names\n"
        f"backup = {folder}/backup\n"
    )


def draw_shapes(random: np.random.Generator) -> tuple[np.ndarray, str]:
    """An image of bright shapes on a mottled ground, and its label file. Colour says nothing of class."""
    blotches = random.integers(10, 110, (5, 5, 3), np.uint8)
    image = Image.fromarray(blotches).resize((SIDE, SIDE), Image.Resampling.BICUBIC)
    pen = ImageDraw.Draw(image)
    placed: list[tuple[int, int, int]] = []
    labels = ""
    for _ in range(TRIES):
        size = int(random.integers(SMALLEST, LARGEST))
        left, top = random.integers(0, SIDE - size, 2).tolist()
        if any(-size <= left - x <= other and -size <= top - y <= other for x, y, other in placed):
            continue
        placed.append((left, top, size))

        class_id = int(random.integers(len(NAMES)))
        colour = tuple(round(255 * value) for value in colorsys.hsv_to_rgb(random.random(), 0.6, 0.95))
        right, bottom = left + size - 1, top + size - 1
        if NAMES[class_id] == "circle":
            pen.ellipse((left, top, right, bottom), colour)
        elif NAMES[class_id] == "square":
            pen.rectangle((left, top, right, bottom), colour)
        else:
            pen.polygon([(left, bottom), (right, bottom), ((left + right) / 2, top)], colour)
        box = np.array([left + size / 2, top + size / 2, size, size]) / SIDE
        labels += f"{class_id} {' '.join(f'{value:.6f}' for value in box)}\n"
    return np.asarray(image), labels
