"""What a checkpoint remembers of its run, and what a resume says about the differences."""

import hashlib
import json
import math
from typing import Any

from pydarknet.data.dataset import Dataset
from pydarknet.errors import log
from pydarknet.formats.cfg import Section
from pydarknet.network.network import Network
from pydarknet.training.history import History
from pydarknet.training.schedule import learning_rate
from pydarknet.training.task import Task
from pydarknet.training.validation import Validator

Setup = dict[str, str]
LONGEST_SHOWN = 200  # characters of a value


def describe_setup(network: Network, task: Task, dataset: Dataset, validator: Validator | None) -> Setup:
    """To remember one more thing, add a line. Keys are stored, and values survive moving the job."""
    settings, heads, layers = network.settings, network.heads, network.architecture.layers
    anchors = (", ".join(f"{w:g},{h:g}" for w, h in getattr(head, "anchors", ())) for head in heads)
    loss = next(filter(None, (head.loss_digest for head in heads)), None)
    setup = {
        "batch": str(settings.batch),
        "the size": f"{settings.width} x {settings.height}",
        "the dialect": network.dialect.name,
        "the network": f"{len(layers)} layers (hash {_hash([_options(layer.section) for layer in layers])})",
        "the anchors": " and ".join(dict.fromkeys(anchors)),
        "the loss": f"a file of your own (hash {loss[:8]})" if loss else "the built-in one",
        "the names": ", ".join(task.names or ["none"]),
        "the training set": _describe(dataset),
    }
    if validator:
        setup["the validation set"] = f"{_describe(validator.dataset)} at IoU {validator.iou_thresh:g}"
    return setup


def report_changes(before: Setup, now: Setup) -> bool:
    """Log a line for each change, and return whether there is one. What either side lacks is no change."""
    changed = [key for key in now if before.get(key, now[key]) != now[key]]
    for key in changed:
        old, new = before[key], now[key]
        values = f": {old} -> {new}" if max(len(old), len(new)) <= LONGEST_SHOWN else ""
        log.warning("%s changed since the checkpoint%s", key, values)
    return bool(changed)


def report_jump(history: History, network: Network) -> bool:
    """Log a jump in the learning rate or in the iteration, and return whether the iteration jumps."""
    iteration, rate = int(history.latest("iteration", network.iteration)), history.latest("rate", math.nan)
    new_rate = learning_rate(network.settings, max(network.iteration, 1), network.seed)
    if iteration != network.iteration:
        log.warning(
            "the checkpoint's %d images were iteration %d, and with batch=%d are iteration %d; "
            "the learning rate goes from %g to %g, and the history starts anew",
            *(network.seen, iteration, network.settings.batch, network.iteration, rate, new_rate),
        )
    elif abs(new_rate - rate) > 1e-6 * rate:
        log.info("The learning rate of iteration %d was %g, and is now %g", iteration, rate, new_rate)
    return iteration != network.iteration


def _options(section: Section) -> list[Any]:
    """Without spaces, as C reads them. The anchors have a line of their own."""
    values = {key: "".join(section.text(key).split()) for key in section.options if key != "anchors"}
    return [section.kind, sorted(values.items())]


def _describe(dataset: Dataset) -> str:
    labels = [hashlib.sha256(array.tobytes()).hexdigest() for array in (dataset.boxes, dataset.starts)]
    contents = _hash([labels, [path.name for path in dataset.paths]])
    return f"{len(dataset):,} images with {len(dataset.boxes):,} labels (hash {contents})"


def _hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:8]
