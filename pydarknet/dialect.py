"""Where the programs that we follow disagree: one frozen record for each."""

from dataclasses import dataclass, replace

from pydarknet.errors import DarknetError


@dataclass(frozen=True)
class BatchNorm:
    """Batch norm divides by √(v + inside) + outside, where v is a channel's variance over N values."""

    inside: float = 1e-5
    outside: float = 0.0
    unbiased: bool = True  # v divides by N − 1. Backward always assumes N, as C does
    backward_inside: float = 1e-5  # backward divides by √(v + backward_inside), whatever forward did
    rolling_rate: float = 0.01  # each subdivision's weight in the rolling mean and variance


@dataclass(frozen=True)
class Dialect:
    """One program's conventions. The defaults are those of the original's GPU build."""

    name: str
    version: tuple[int, int, int] = (0, 2, 0)  # the header of the weights that it saves
    batch_norm: BatchNorm = BatchNorm()
    letterbox: bool = True  # keep a picture's aspect at detection; otherwise stretch it
    thresh: float = 0.5  # the default of -thresh
    dropout: float = 0.5  # the default of [dropout] probability
    backup_suffix: str = ".backup"  # the checkpoint that training keeps replacing
    random_sides: range = range(320, 608 + 1, 32)  # the squares that random=1 trains on
    largest_for: int = 200  # random=1 ends with this many iterations at the largest size


PJREDDIE = Dialect("pjreddie")
PJREDDIE_CPU = replace(PJREDDIE, name="pjreddie-cpu", batch_norm=BatchNorm(inside=0.0, outside=1e-6))

DIALECTS = {dialect.name: dialect for dialect in (PJREDDIE, PJREDDIE_CPU)}


def choose_dialect(wanted: str | Dialect) -> tuple[Dialect, str]:
    """The dialect to use for `-dialect wanted`, and the reason to give the user."""
    if isinstance(wanted, Dialect):
        return wanted, "asked for"
    if wanted == "auto":
        return PJREDDIE, "the default"
    if wanted not in DIALECTS:
        raise DarknetError(f"there is no dialect {wanted!r}; choose from auto, {', '.join(DIALECTS)}")
    return DIALECTS[wanted], "asked for"
