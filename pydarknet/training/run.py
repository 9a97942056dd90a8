"""From a user's files to a run that is ready for its first iteration."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from pydarknet.data.cache import ImageCache
from pydarknet.data.dataset import Dataset
from pydarknet.errors import DarknetError, TrainingError, WeightsError, log
from pydarknet.formats.data import DataFile
from pydarknet.formats.files import StrPath
from pydarknet.formats.weights import read_header
from pydarknet.network.architecture import Architecture
from pydarknet.network.network import Network
from pydarknet.network.parameters import Parameters
from pydarknet.training.checkpoints import Checkpoints
from pydarknet.training.checks import check_cfg, check_iterations_remain, check_memory
from pydarknet.training.classifier import ClassifierTask
from pydarknet.training.detector import DetectorTask
from pydarknet.training.history import History
from pydarknet.training.ranks import ALONE, Ranks
from pydarknet.training.resume import Setup, describe_setup, report_changes, report_jump
from pydarknet.training.schedule import Sizes, training_sizes
from pydarknet.training.state import WITHOUT_STATE, State, digest, find_state, read_state
from pydarknet.training.task import Task
from pydarknet.training.validation import Validating, Validator

TASKS = {"detector": DetectorTask, "classifier": ClassifierTask}  # by the cfg, unless a command asks for one


@dataclass(frozen=True)
class Run:
    network: Network
    task: Task
    dataset: Dataset
    sizes: Sizes
    history: History
    checkpoints: Checkpoints
    ranks: Ranks
    validator: Validator | None  # the leader's, with -map
    setup: Setup
    images: ImageCache

    def save(self, *suffixes: str) -> None:
        """Write the checkpoints NAME + suffix, as `Checkpoints.save` does."""
        self.checkpoints.save(suffixes, self.network, self.history, self.setup)


@contextmanager
def open_run(
    data: DataFile,
    cfg: Path,
    weights: Path | None = None,
    *,
    task_type: type[Task] | None = None,
    clear: bool = False,
    seed: int | None = None,
    dialect: str = "auto",
    device: str = "auto",
    threads: int | None = None,
    precision: str = "tf32",
    loss: StrPath | None = None,
    overrides: Mapping[str, object] | None = None,
    gpus: Sequence[int] = (),
    ranks: Ranks = ALONE,
    validating: Validating | None = None,
) -> Iterator[Run]:
    """Check everything, the quickest checks first, and hold the run's name in the backup folder.

    The run starts at the weights' iteration, or with `clear` at 0. A checkpoint's state supplies the
    momentum and the history, and the seed and dialect unless they are given.

    Several `ranks` call this inside `ranks.together()`. Those on one machine take its `gpus` in turn.
    """
    seen = read_header(weights)[0].seen if weights and not clear else 0
    origin = weights if seen else None
    state_file = find_state(origin) if origin else None
    state = read_state(state_file) if state_file else None

    resumed = state.dialect if state else None
    architecture = Architecture(cfg, dialect, weights, overrides=overrides, loss=loss, resumed=resumed)
    architecture.announce()
    architecture.announce_loss()
    check_cfg(architecture)
    ranks.subdivisions(architecture.settings)
    task = (task_type or TASKS[architecture.last_head.task])(architecture, data)
    seed = ranks.gather(_choose_seed(seed, state))[0]
    parameters = Parameters(architecture, seed)
    if weights:
        parameters.load(weights, complete=False)
        check_iterations_remain(architecture.settings, weights, seen)
    parameters.seen = seen

    sizes = training_sizes(architecture, seed)
    ops = ranks.open_device(device, gpus, threads, precision, parameters)
    network = Network(architecture, parameters, device=ops, seed=seed)
    check_memory(network, *sizes.largest)
    log.info("%s\nDevice: %s", architecture.describe(), network.device)
    if state:
        try:
            network.restore_optimizer(state.optimizer)
        except DarknetError as error:
            raise WeightsError(f"{state_file}: {error}; {WITHOUT_STATE}") from None
        log.info("Resuming after iteration %d, with the momentum in %s", network.iteration, state_file)
    elif origin:
        log.info(
            "Resuming after iteration %d as C does, with no momentum: %s has no .state file beside it",
            network.iteration,
            origin,
        )
    history, earlier_setup = (state.history, state.setup) if state else (History(), {})
    del state, parameters  # this frame lives as long as the run

    name = cfg.name.partition(".")[0] or cfg.stem  # C's `basecfg` stops at the first dot
    checkpoints = Checkpoints(data.backup, name, origin, task.final_suffix)
    with checkpoints.claim() if ranks.leads else nullcontext():
        dataset = task.training_set()
        log.info("%s", dataset.summary(task.names))
        validator = (
            Validator.of(network, task, len(dataset), validating) if validating and ranks.leads else None
        )
        if add_up := ranks.adder(network.ops):
            _require_same_start(ranks, architecture, weights, state_file, dataset)
            network.device_parameters.share_batches(add_up, ranks.leads)
        setup = describe_setup(network, task, dataset, validator)
        checkpoints.changed = report_changes(earlier_setup, setup)
        if report_jump(history, network):
            history, checkpoints.changed = History(), True
        images = ImageCache(dataset, network.settings.channels, task.largest_image(), share=1 / ranks.count)
        yield Run(network, task, dataset, sizes, history, checkpoints, ranks, validator, setup, images)


def _require_same_start(
    ranks: Ranks, architecture: Architecture, weights: Path | None, state_file: Path | None, dataset: Dataset
) -> None:
    """Each rank reads its own machine's files."""
    mine = {
        "cfg": digest(architecture.path),
        "loss file": [head.loss_digest for head in architecture.heads],
        "weights": weights and digest(weights),
        ".state file beside the weights": state_file and digest(state_file),
        "training images or labels": [len(dataset.truths(i)) for i in range(len(dataset))],
    }
    leaders, *others = ranks.gather(mine)
    for rank, theirs in enumerate(others, 1):
        if differing := [what for what in mine if theirs[what] != leaders[what]]:
            raise TrainingError(
                f"processes 0 and {rank} do not have the same {' or '.join(differing)}; "
                "give every machine the same files"
            )


def _choose_seed(seed: int | None, state: State | None) -> int:
    if seed is not None:
        log.info("Seed: %d", seed)
    elif state:
        seed = state.seed
        log.info("Seed: %d (that of the run being resumed)", seed)
    else:
        seed = secrets.randbelow(1_000_000)
        log.info("Seed: %d (picked at random; -seed %d repeats this run)", seed, seed)
    return seed
