"""Reasons to refuse a run before its first iteration."""

from pathlib import Path

from pydarknet.errors import DeviceError, TrainingError, log
from pydarknet.layers.passes import Shape
from pydarknet.network.architecture import Architecture
from pydarknet.network.memory import optimizer_bytes, subdivision_bytes
from pydarknet.network.network import Network
from pydarknet.network.settings import Settings
from pydarknet.network.trainable import require_trainable
from pydarknet.training.schedule import learning_rate

BATCHES_IN_MEMORY = 2  # of images: the one in use, and the one being loaded
UNUSED_AUGMENTATION = {"detector": "cutmix", "classifier": "gaussian_noise"}


def check_cfg(architecture: Architecture) -> None:
    settings = architecture.settings
    require_trainable(architecture)
    if settings.max_batches == 0:
        message = "training needs max_batches, the number of iterations; add for example max_batches=6000"
        raise settings.section.error(message, "max_batches")
    task = architecture.heads[-1].task if architecture.heads else None
    if task and getattr(settings, unused := UNUSED_AUGMENTATION[task]):
        log.warning(
            "%s: as in the fork, a %s trains without %s", settings.section.where(unused), task, unused
        )
    if settings.batch == 1:
        log.warning(
            "%s: batch=1 is the setting for detection, and trains badly; "
            "the stock cfgs train with batch=64 and subdivisions=16",
            settings.section.where("batch"),
        )


def check_iterations_remain(settings: Settings, weights: Path, seen: int) -> None:
    """C would save these weights as "final" and quit without a word."""
    iteration = seen // settings.batch
    if iteration < settings.max_batches:
        return
    raised = iteration + int(float(f"{max(1, iteration / 5):.0e}"))  # a round fifth more
    rate = learning_rate(settings.replace(max_batches=raised), iteration + 1)
    raise TrainingError(
        f"{weights} is at iteration {iteration} ({seen} images seen, batch={settings.batch}), and "
        f"{settings.section.where('max_batches')} has max_batches={settings.max_batches}: "
        "there is nothing left to train. Either\n"
        "  add -clear, to train these weights from iteration 0, or\n"
        f"  raise max_batches, to go on: max_batches={raised} would resume at a learning rate of {rate:g}"
    )


def check_memory(network: Network, width: int, height: int) -> None:
    """More subdivisions mean fewer images in the network at once, for the same batch."""
    settings, free = network.settings, network.ops.free_bytes()

    def bytes_for(subdivisions: int) -> int:
        loaded = BATCHES_IN_MEMORY * settings.batch * settings.channels * height * width * 4
        tensors = subdivision_bytes(network.planner, Shape(height, width, settings.channels), subdivisions)
        return optimizer_bytes(network.architecture) + tensors + loaded

    needed = bytes_for(settings.subdivisions)
    if needed <= free:
        return
    divisors = (n for n in range(settings.subdivisions + 1, settings.batch + 1) if settings.batch % n == 0)
    fitting = next((n for n in divisors if bytes_for(n) <= free), None)
    if fitting:
        remedy = f"subdivisions={fitting} would fit"
    else:
        smaller = "set random=0" if network.heads[-1].random else "lower width and height"
        remedy = f"no number of subdivisions would fit; {smaller}, or free some memory"
    raise DeviceError(
        f"{settings.section.where('subdivisions')}: training at {width} x {height} with "
        f"subdivisions={settings.subdivisions} needs {needed / 1e9:.1f} GB, "
        f"and {free / 1e9:.1f} GB are free; {remedy}"
    )
