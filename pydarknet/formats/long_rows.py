"""Label rows of more than five numbers: polygons, boxes with keypoints, or boxes with something else.

One row often fits more than one of these. So each row gets a guess, and `decide` weighs the
guesses of a whole data set.
"""

from collections import Counter
from enum import Enum, auto

MAJORITY = 4  # a layout wins with more than this many rows for each row against it
REACH = 0.6  # how far a point may lie from a centre, in widths and heights, and count as inside


class Layout(Enum):
    POLYGON = auto()  # class x1 y1 x2 y2 x3 y3 ...
    KEYPOINTS = auto()  # class x y w h, and then x y or x y visibility for each
    EITHER = auto()
    TRACKED = auto()  # class x y w h, and then a confidence, a track id or both
    JOINED = auto()  # several rows on one line


Guess = tuple[int, Layout]  # with the row's length


def guess_layout(row: list[float]) -> Layout:
    """What this row looks like on its own."""
    rest = row[5:]
    if len(rest) == 1 or (len(rest) == 2 and _is_tracked(*row[1:])):
        return Layout.TRACKED
    if len(row) % 5 == 0 and all(map(float.is_integer, row[::5])) and min(row[3::5] + row[4::5]) > 0:
        return Layout.JOINED

    in_triples = len(rest) % 3 == 0 and _in_box(row, rest[::3], rest[1::3])
    if len(rest) % 3 == 0 and set(rest[2::3]) <= {0, 1, 2} and (in_triples or 2 in rest[2::3]):
        return Layout.KEYPOINTS
    if len(rest) % 2:
        return Layout.KEYPOINTS if in_triples else Layout.EITHER

    xs, ys = row[1::2], row[2::2]
    strays = _second_point_strays(xs, ys)
    if not (in_triples or _in_box(row, rest[::2], rest[1::2])):
        return Layout.POLYGON if not strays or _is_convex(xs, ys) else Layout.EITHER
    if strays:
        return Layout.KEYPOINTS
    return Layout.POLYGON if len(xs) > 3 and _is_convex(xs, ys) else Layout.EITHER


def decide(guesses: Counter[Guess]) -> dict[Guess, Layout]:
    """What the rows of each guess are taken for. Rows with keypoints have one length; polygons vary."""
    total: Counter[Layout] = Counter()
    for (_, layout), count in guesses.items():
        total[layout] += count
    lengths_vary = len({length for length, _ in guesses}) > 1

    def taken_for(length: int, layout: Layout) -> Layout:
        keypoints, polygons = guesses[length, Layout.KEYPOINTS], guesses[length, Layout.POLYGON]
        if layout in (Layout.TRACKED, Layout.JOINED):  # or else a point lies on the image's edge
            if keypoints > MAJORITY * guesses[length, layout]:
                return Layout.KEYPOINTS
            is_rare = total[Layout.POLYGON] > MAJORITY * total[layout]
            return Layout.POLYGON if is_rare and length % 2 else layout
        mostly_polygons = total[Layout.POLYGON] > MAJORITY * total[Layout.KEYPOINTS]
        if keypoints > MAJORITY * polygons and (keypoints > MAJORITY or not mostly_polygons):
            return Layout.KEYPOINTS
        if mostly_polygons or polygons > MAJORITY * keypoints:
            return Layout.POLYGON
        return Layout.POLYGON if lengths_vary and not total[Layout.KEYPOINTS] else Layout.EITHER

    return {guess: taken_for(*guess) for guess in guesses}


def _is_tracked(x: float, y: float, w: float, h: float, first: float, second: float) -> bool:
    """A box in the image, and then a confidence and a track id, in either order."""
    if max(abs(x - 0.5) + w / 2, abs(y - 0.5) + h / 2) > REACH:
        return False
    return (0 < first <= 1 and second.is_integer()) or (first.is_integer() and 0 < second <= 1)


def _in_box(row: list[float], xs: list[float], ys: list[float]) -> bool:
    """Whether the points lie in the box that the row would begin with. 0 0 marks an absent keypoint."""
    x, y, w, h = row[1:5]
    return all(
        (abs(px - x) <= REACH * w and abs(py - y) <= REACH * h) or px == py == 0
        for px, py in zip(xs, ys, strict=True)
    )


def _second_point_strays(xs: list[float], ys: list[float]) -> bool:
    """A box's w and h, read as a vertex, usually lie further from the others than those spread."""
    spread = gap = 0.0
    for first, second, *rest in (xs, ys):
        low, high = min(first, *rest), max(first, *rest)
        spread, gap = max(spread, high - low), max(gap, low - second, second - high)
    return gap > spread


def _is_convex(xs: list[float], ys: list[float]) -> bool:
    turns = [
        (xs[i - 1] - xs[i - 2]) * (ys[i] - ys[i - 1]) - (ys[i - 1] - ys[i - 2]) * (xs[i] - xs[i - 1])
        for i in range(len(xs))
    ]
    return min(turns) > 0 or max(turns) < 0
