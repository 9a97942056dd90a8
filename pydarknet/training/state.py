"""The file beside a checkpoint that holds what a .weights file has no room for.

It is a NumPy .npz archive without pickles, named WEIGHTS.HASH.state. It is found by the hash of the
weights alone, so it can never be paired with other weights, and survives their being renamed.

    version          the format, 1
    seed, dialect    of the run
    setup            JSON: what `resume.describe_setup` said of the run. It may be absent
    optimizer/NAME   momentum, or Adam's moments
    history/NAME     one column of the history; `average` carries on the printed running average
"""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from pydarknet.errors import WeightsError
from pydarknet.formats.writing import atomic_write
from pydarknet.training.history import History

VERSION = 1
SUFFIX = ".state"
EARLIER = ".earlier-"  # NAME.earlier-N/ is where an earlier run's files are moved
WITHOUT_STATE = "delete that file to go on from the weights alone, without their momentum"


@dataclass(frozen=True)
class State:
    seed: int
    dialect: str
    optimizer: dict[str, np.ndarray]
    history: History
    setup: dict[str, str]


def state_name(weights: Path) -> str:
    return f"{weights.name}.{digest(weights)}{SUFFIX}"


def write_state(path: Path, state: State) -> None:
    arrays: dict[str, Any] = {"version": VERSION, "seed": state.seed, "dialect": state.dialect}
    arrays["setup"] = json.dumps(state.setup)
    arrays |= {f"optimizer/{name}": values for name, values in state.optimizer.items()}
    arrays |= {f"history/{name}": values for name, values in state.history.columns().items()}
    with atomic_write(path) as file:
        np.savez(file, **arrays)


def find_state(weights: Path) -> Path | None:
    """A kill while files were being moved aside may have left the state one folder down."""
    folder = weights.resolve().parent
    states = [*sorted(folder.glob(f"*{SUFFIX}")), *sorted(folder.glob(f"*{EARLIER}*/*{SUFFIX}"))]
    if not states:
        return None
    ending = f".{digest(weights)}{SUFFIX}"
    return next((path for path in states if path.name.endswith(ending)), None)


def read_state(path: Path) -> State:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            if archive["version"] != VERSION:
                raise WeightsError(
                    f"{path} has format version {archive['version']}, and this pydarknet reads {VERSION}; "
                    f"upgrade pydarknet, or {WITHOUT_STATE}"
                )
            history = History(_group(archive, "history/"))
            setup = json.loads(str(archive["setup"])) if "setup" in archive else {}
            return State(
                int(archive["seed"]), str(archive["dialect"]), _group(archive, "optimizer/"), history, setup
            )
    except (BadZipFile, EOFError, KeyError, ValueError) as error:
        raise WeightsError(f"{path} is damaged; restore it, or {WITHOUT_STATE}") from error


def _group(archive: Any, prefix: str) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): archive[name] for name in archive.files if name.startswith(prefix)}


def digest(weights: Path) -> str:
    with weights.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
