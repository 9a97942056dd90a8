"""`-show_imgs`: the images that a run is about to train on, as the network gets them, with their truths."""

import math
from itertools import count, islice
from pathlib import Path

import numpy as np

from pydarknet.detection.draw import draw_detections
from pydarknet.detection.find import Detections
from pydarknet.detection.names import numbered
from pydarknet.detection.pictures import write_picture
from pydarknet.training.loop import open_loader
from pydarknet.training.run import Run

SAMPLES = 32
LEAST_SIDE = 400  # pixels. A smaller input is enlarged, or the labels would hide it


def save_samples(run: Run) -> Path:
    """Write them in the backup folder, as aug_NAME/ITERATION_POSITION.jpg. The run is unaffected."""
    folder = run.checkpoints.folder / f"aug_{run.checkpoints.name}"
    folder.mkdir(exist_ok=True)
    with open_loader(run, range(run.network.settings.subdivisions)) as loader:
        samples = (
            (f"{iteration}_{position}.jpg", image, truths)
            for iteration, (images, labels) in zip(count(run.network.iteration + 1), loader)
            for position, (image, truths) in enumerate(
                zip(run.network.ops.to_host(images), labels, strict=True)
            )
        )
        for name, image, truths in islice(samples, SAMPLES):
            zoom = math.ceil(LEAST_SIDE / max(image.shape))
            image = image.repeat(zoom, axis=1).repeat(zoom, axis=2)
            _, height, width = image.shape
            if run.network.architecture.last_head.task == "classifier":  # a frame for each class
                truths = truths[truths[:, 0] >= 0]
                rows = [(0.5, 0.5, 1 - inset / 6, 1 - inset / 6) for inset in range(len(truths))]
                truths = np.column_stack([truths[:, 0], rows])
            found = Detections(truths[:, 1:], truths[:, 0].astype(int), np.ones(len(truths)), width, height)
            boxes = found.detections(run.task.names or numbered(run.dataset.classes))
            write_picture(folder / name, draw_detections(image.transpose(1, 2, 0), boxes, confidences=False))
    return folder
