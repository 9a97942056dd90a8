"""What a loss writes down for `explain`: the target, the weight and the cost behind each delta.

A record has FIELDS numbers for each entry of `l.delta`, and starts as zeros. In training it is None,
and these functions do nothing. No loss reads it.
"""

from pydarknet.jit import Floats, is_given, scalar

HAS_TARGET, TARGET, WEIGHT, COST, BOX_LOSS = range(5)
FIELDS = 5


@scalar
def record_target(record: Floats, index: int, target: float, weight: float) -> None:
    """The entry's delta was set to weight · (target − output)."""
    if is_given(record):
        at = index * FIELDS
        record[at + HAS_TARGET], record[at + TARGET], record[at + WEIGHT] = 1, target, weight


@scalar
def record_added_target(record: Floats, index: int, target: float, weight: float) -> None:
    """That was added to the delta. Two such terms equal one whose target is their weighted mean."""
    if is_given(record):
        before, total = record[index * FIELDS + TARGET], record[index * FIELDS + WEIGHT] + weight
        record_target(record, index, before + (target - before) * (weight / total if total else 1.0), total)


@scalar
def record_factor(record: Floats, index: int, factor: float) -> None:
    """The entry's delta was multiplied by this."""
    if is_given(record):
        record[index * FIELDS + WEIGHT] *= factor


@scalar
def record_term(record: Floats, index: int, field: int, term: float) -> float:
    """Add to the entry's COST, its share of the printed cost; or to its BOX_LOSS, a loss on IoU.

    Returns the term.
    """
    if is_given(record):
        record[index * FIELDS + field] += term
    return term
