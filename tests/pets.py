"""A tiny classifier's job, the same every time: three classes that differ in colour."""

from pathlib import Path

import numpy as np

from pydarknet.data.images import write_image
from pydarknet.network.architecture import Architecture
from pydarknet.network.parameters import Parameters

DATA, CFG, WEIGHTS = "pets.data", "pets.cfg", "random.weights"
LABELS = "bird", "cat", "dog"
SIZES = (23, 17), (14, 30), (12, 12)  # width, height

TINY = """\
[net]
batch=6
subdivisions=1
width=12
height=12
channels=3
max_crop=16
angle=7
learning_rate=0.1
max_batches=12

[convolutional]
batch_normalize=1
filters=8
size=3
stride=2
pad=1
activation=leaky

[connected]
output=3
activation=linear

[softmax]
"""


def make_pets():
    """Write the job in the working folder, with weights that have not been trained."""
    random, paths = np.random.default_rng(0), []
    for channel, label in enumerate(LABELS):
        Path("pets", label).mkdir(parents=True)
        for number, (w, h) in enumerate(SIZES):
            image = random.integers(150, size=(h, w, 3), dtype=np.uint8)
            image[:, :, channel] += 100
            paths.append(f"pets/{label}/{number}.png")
            write_image(paths[-1], image)
    Path("list.txt").write_text("\n".join(paths) + "\n")
    Path("labels.txt").write_text("\n".join(LABELS) + "\n")
    Path(DATA).write_text(
        "classes=3\ntrain=list.txt\nvalid=list.txt\nlabels=labels.txt\nbackup=backup\ntop=2\n"
    )
    Path(CFG).write_text(TINY)
    parameters = Parameters(Architecture(Path(CFG)))
    for layer in 0, 1:
        values = parameters[layer]["weights"]
        values[...] = random.uniform(-0.3, 0.3, values.shape)
    parameters[0]["rolling_variance"][:] = 1
    parameters.save(WEIGHTS)
