"""The result of a comparison, and the measure of error."""

import math
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any, Self

import numpy as np

from pydarknet.layers.base import Layer

FORMAT_VERSION = 1
TOLERANCE = 1e-4  # of a layer
LOSS_TOLERANCE = 1e-5  # of a head that is given the same logits


class Verdict(StrEnum):
    AGREES = "ok"
    KNOWN = "known"  # a difference whose cause has been shown. It is no failure
    MEASURED = "measured"  # a figure with no limit
    DIFFERS = "DEPARTS"


def relative_error(ours: Any, theirs: Any, floor: float = 0.0) -> float:
    """‖ours − theirs‖ / max(‖theirs‖, floor). Infinite if a value is not finite."""
    with np.errstate(all="ignore"):
        gap = norm(np.ravel(ours) - np.ravel(theirs))
        error = gap and gap / np.float64(max(norm(theirs), floor))
    return float(error) if math.isfinite(error) else math.inf


def norm(values: Any) -> float:
    return math.sqrt(np.square(values, dtype=np.float64).sum())


@dataclass
class Check:
    """One row of a table."""

    table: str
    subject: str
    errors: dict[str, float]  # by column
    verdict: Verdict
    note: str = ""
    layer: int | None = None

    @classmethod
    def within(cls, table: str, subject: str | Layer, errors: dict[str, float], limit: float) -> Self:
        verdict = Verdict.AGREES if all(error <= limit for error in errors.values()) else Verdict.DIFFERS
        if isinstance(subject, str):
            return cls(table, subject, errors, verdict)
        name = f"{subject.index:3} {subject.name} {subject.details()}".rstrip()
        return cls(table, name, errors, verdict, layer=subject.index)

    @property
    def differs(self) -> bool:
        return self.verdict == Verdict.DIFFERS


@dataclass
class Comparison:
    setup: dict[str, str] = field(default_factory=dict)  # what was compared with what
    checks: list[Check] = field(default_factory=list)
    hint: str = ""  # what would make the two sides agree

    @property
    def first_difference(self) -> Check | None:
        return next((check for check in self.checks if check.differs), None)

    @property
    def layers_that_differ_alone(self) -> list[int | None]:
        return [check.layer for check in self.checks if check.errors.get("alone", 0) > TOLERANCE]

    @property
    def agrees(self) -> bool:
        return bool(self.checks) and self.first_difference is None

    def to_json(self) -> dict[str, Any]:
        first = self.first_difference
        return {
            "format_version": FORMAT_VERSION,
            "setup": self.setup,
            "agrees": self.agrees,
            "first_departure": first and _to_json(first),
            "hint": self.hint,
            "checks": [_to_json(check) for check in self.checks],
        }


def _to_json(check: Check) -> dict[str, Any]:
    errors = {name: error if math.isfinite(error) else None for name, error in check.errors.items()}
    return asdict(check) | {"subject": check.subject.strip(), "errors": errors}
