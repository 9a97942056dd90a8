"""One run's files in the backup folder. A kill or a full disk at any moment loses none of them.

NAME.backup, NAME_100.weights, NAME_final.weights    plain weights, under C's names
NAME.backup.HASH.state, ...                          what else an exact resume needs
NAME.earlier-1/                                      files that an earlier run left under this name
.NAME.lock, .NAME.saving/                            held by a live run; a save in progress
"""

import re
import shutil
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from pydarknet.errors import DarknetError, TrainingError, WeightsError, log
from pydarknet.formats.files import reason
from pydarknet.formats.weights import read_header, read_weights
from pydarknet.formats.writing import sync_folder
from pydarknet.network.network import Network
from pydarknet.network.parameters import Parameters
from pydarknet.resources import ThreadPool
from pydarknet.training.history import History
from pydarknet.training.resume import Setup
from pydarknet.training.state import EARLIER, SUFFIX, State, state_name, write_state
from pydarknet.training.step import Diverged
from pydarknet.training.task import FINAL

BEST, EMA = "_best.weights", "_ema.weights"
HELD_SECONDS = 5.0  # how long a save waits for another program to close a file


class _Averaged(Parameters):
    """The moving average of `ema_alpha`. As in the fork, batch norm's statistics are the live ones."""

    def __init__(self, live: Parameters, state: State) -> None:
        super().__init__(live.architecture)
        self.live, self.optimizer, self.seen = live, state.optimizer, live.seen

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        live = self.live[index].items()
        return {name: self.optimizer.get(f"{index}.{name}.ema", values) for name, values in live}


class Checkpoints:
    """The files called `name` in `folder`. `origin` is the checkpoint that this run resumes, if any."""

    def __init__(self, folder: Path, name: str, origin: Path | None = None, final: str = FINAL) -> None:
        self.changed = False  # the setup differs from the origin's, so no existing file is this run's own
        self.folder, self.name = folder, name
        self.latest = origin  # the last good checkpoint
        self._staging = folder / f".{name}.saving"
        self._final = self.path(final)
        suffixes = rf"\.backup|_(\d+|final|last|best|ema)\.weights|{re.escape(final)}"
        self._weights_name = re.compile(f"{re.escape(name)}({suffixes})")
        self._tidied = False
        self._writer = ThreadPool(1, "checkpoints")
        self._writing: Future[None] | None = None

    def path(self, suffix: str) -> Path:
        return self.folder / (self.name + suffix)

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Create the folder, prove that it can be written, and keep other runs off this name."""
        lock = FileLock(self.folder / f".{self.name}.lock", timeout=0)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            lock.acquire()
            with self._staged():
                (self._staging / "trial").write_bytes(b"trial")
        except Timeout:
            raise TrainingError(
                f"another run is training {self.name} in {self.folder}; stop it, or give this run "
                "another `backup` folder in its .data file, or another cfg name"
            ) from None
        except OSError as error:
            lock.release()
            raise TrainingError(
                f"cannot write in the backup folder {self.folder}: {reason(error)}; "
                "set `backup` in the .data file to a folder that you can write"
            ) from error
        try:
            yield
        finally:
            lock.release()

    def save(self, suffixes: Sequence[str], network: Network, history: History, setup: Setup) -> None:
        """Write NAME + each suffix in turn, with its state. A moving average is saved with the backup.

        What comes from a GPU is a copy, so a thread writes it while training goes on. Then `wait`
        raises what went wrong. Saves never overlap.
        """
        self.wait()
        state = State(
            network.seed, network.dialect.name, network.optimizer_state(), History(history.columns()), setup
        )
        parameters, iteration = network.parameters(), network.iteration
        backs_up = network.dialect.backup_suffix in suffixes

        def write() -> None:
            for suffix in suffixes:
                if not self._write(self.path(suffix), parameters, state, iteration):
                    self._write(self.path(f"_{iteration}.weights"), parameters, state, iteration)
            if backs_up and state.optimizer["averaging"]:
                self._write(self.path(EMA), _Averaged(parameters, state), state, iteration)

        if network.ops.on_host:
            write()
        else:
            self._writing = self._writer.submit(write)

    def wait(self) -> None:
        """Return once all that was given to `save` is on the disk."""
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    close = wait

    def best_seen(self) -> int | None:
        """The images that this run's best weights have seen, if it has such a file."""
        self.wait()
        best = self.path(BEST)
        if best.exists() and (self._tidied or self._is_own_past(best)):
            return read_header(best)[0].seen
        return None

    def raise_if_failed(self) -> None:
        if self._writing and self._writing.done():
            self.wait()

    def _write(self, target: Path, parameters: Parameters, state: State, iteration: int) -> bool:
        """Returns False if the target exists and cannot be replaced.

        Two files cannot be replaced at once. So the new state, whose name holds the new weights' hash,
        arrives first; then the weights are replaced; then the old state goes.
        """
        try:
            with self._staged():
                weights = self._staging / target.name
                parameters.save(weights)
                if not all(map(_finite, [read_weights(weights)[1], *state.optimizer.values()])):
                    raise Diverged("the weights are", iteration)
                side = state_name(weights)
                write_state(self._staging / side, state)

                if not self._tidied:
                    self._move_earlier_files_aside()
                for name in (side, target.name):
                    _move(self._staging / name, self.folder / name)
                    sync_folder(self.folder)
            if target != self.path(EMA):
                self.latest = target
            for stale in self._states(target):
                if stale.name != side:
                    with suppress(PermissionError):  # a later save removes it
                        stale.unlink()
        except (OSError, DarknetError) as error:
            cause = error if isinstance(error, OSError) else error.__cause__
            if not isinstance(cause, OSError):
                raise
            if isinstance(cause, PermissionError) and cause.filename2 == str(target) and target.exists():
                log.warning("cannot replace %s; another program may have it open", target)
                return False
            raise TrainingError(f"cannot save {target}: {reason(cause)}") from error
        log.info("Saving weights to %s", target)
        return True

    @contextmanager
    def _staged(self) -> Iterator[None]:
        """An empty folder to write in, whatever a killed run left there."""
        shutil.rmtree(self._staging, ignore_errors=True)
        self._staging.mkdir()
        try:
            yield
        finally:
            shutil.rmtree(self._staging, ignore_errors=True)

    def _states(self, weights: Path) -> list[Path]:
        pattern = re.compile(re.escape(weights.name) + r"\.[0-9a-f]+" + re.escape(SUFFIX))
        return [path for path in self.folder.iterdir() if pattern.fullmatch(path.name)]

    def earlier_files(self) -> list[Path]:
        """The weights under this name that the run's first save will move aside."""
        existing = sorted(path for path in self.folder.glob("*") if self._weights_name.fullmatch(path.name))
        return [path for path in existing if not self._is_own_past(path)]

    def _move_earlier_files_aside(self) -> None:
        """This waits for the first save, so that a run which fails before it disturbs nothing."""
        if earlier := self.earlier_files():
            folders = (self.folder / f"{self.name}{EARLIER}{number}" for number in count(1))
            aside = next(folder for folder in folders if not folder.exists())
            aside.mkdir()
            for weights in earlier:
                for path in [*self._states(weights), weights]:
                    _move(path, aside / path.name)
                if self.latest and self.latest.absolute() == weights.absolute():
                    self.latest = aside / weights.name
            log.warning("moved an earlier run's %s to %s", ", ".join(path.name for path in earlier), aside)
        self._tidied = True

    def _is_own_past(self, weights: Path) -> bool:
        """Whether the run being resumed saved this file, no later than the point that it resumes from."""
        origin = self.latest
        if self.changed or origin is None or not origin.exists() or not origin.parent.samefile(self.folder):
            return False
        if weights == self._final or not (self._states(origin) and self._states(weights)):
            return False
        with suppress(WeightsError):
            same_name = self._weights_name.fullmatch(origin.name) is not None
            return same_name and read_header(weights)[0].seen <= read_header(origin)[0].seen
        return False


def _move(source: Path, target: Path) -> None:
    """Windows refuses while either file is open elsewhere. A virus scanner soon closes it."""
    deadline = time.monotonic() + HELD_SECONDS
    while time.monotonic() < deadline:
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(0.1)
    source.replace(target)


def _finite(values: np.ndarray) -> bool:
    return bool(np.isfinite(values).all())
