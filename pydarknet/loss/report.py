"""What a loss writes down for the training log. No delta depends on it."""

from typing import NamedTuple

from pydarknet.jit import Floats, Ints, scalar

# The role of a slot.
BACKGROUND = 0  # overlaps no truth well: its objectness is pushed towards 0
IGNORED = 1  # overlaps a truth by more than ignore_thresh: left alone
PROMOTED = 2  # overlaps a truth by more than truth_thresh: trained on that truth
RESPONSIBLE = 3  # a truth chose it, by cell and anchor: trained on that truth


class Match(NamedTuple):
    """A truth, the slot that is responsible for it, and what that slot predicted."""

    truth: int
    anchor: int  # among all of the cfg's anchors
    location: int  # the slot, as `entry_index` counts it
    iou: float
    objectness: float
    class_probability: float

    @classmethod
    def from_row(cls, row: Floats) -> "Match":
        truth, anchor, location, *predicted = row.tolist()
        return cls(int(truth), int(anchor), int(location), *predicted)


MATCH_FIELDS = len(Match._fields)


class Report(NamedTuple):
    roles: Ints  # (image, slot)
    matches: Floats  # (image, capacity, MATCH_FIELDS)
    match_counts: Ints  # (image,)
    costs: Floats  # (image,)
    objectness: Floats  # (image,): summed over all slots
    capacity: int


@scalar
def log_match(report: Report, b: int, match: Match) -> None:
    """Append a match to those of image b."""
    row = (b * report.capacity + report.match_counts[b]) * MATCH_FIELDS
    report.matches[row + 0] = match.truth
    report.matches[row + 1] = match.anchor
    report.matches[row + 2] = match.location
    report.matches[row + 3] = match.iou
    report.matches[row + 4] = match.objectness
    report.matches[row + 5] = match.class_probability
    report.match_counts[b] += 1
