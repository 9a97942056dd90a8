"""Compare what comes before the network and after it: decoding, resizing and detections."""

import math
import shutil
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from pydarknet.data.images import letterbox_size
from pydarknet.detection.find import Detections, find_objects, objects_in
from pydarknet.detection.inputs import PreparedImage, prepare
from pydarknet.detection.nms import NMS_THRESH
from pydarknet.layers.detection_head import detection_heads
from pydarknet.study.crosscheck.case import Case
from pydarknet.study.crosscheck.child import Darknet
from pydarknet.study.crosscheck.feeding import Arrays
from pydarknet.study.crosscheck.report import TOLERANCE, Check, Verdict, relative_error

PREPROCESSING, DETECTIONS = "Preprocessing", "Detections"
DECODER_TOLERANCE = 0.03  # JPEG decoders differ in rounding, and in how they enlarge the colour planes
BLACK = 0.01
RANKS = slice(100, 200)  # without a threshold, one is put among the candidates of these ranks
NO_NMS = 2.0  # no overlap is above this
SAME_OBJECT = 0.02  # two detections of a class are one object if they differ by less than this


def compare_decoding(case: Case, darknet: Darknet, path: Path, ours: np.ndarray) -> tuple[Check, np.ndarray]:
    """Ours is (H, W, C) uint8. Also returns the pixels for C to go on with: (C, H, W) in 0..1."""
    planes = ours.transpose(2, 0, 1) / np.float32(255)
    copy = shutil.copyfile(path, case.folder / "picture")  # C may pass the name to a shell
    theirs = darknet.c.read_image(copy, len(planes))
    if theirs is None:
        note = "this build cannot read grey pictures, so it is given our pixels"
        return Check(PREPROCESSING, "decoding", {}, Verdict.KNOWN, note), planes
    error = relative_error(planes, theirs) if planes.shape == theirs.shape else math.inf
    check = Check.within(PREPROCESSING, "decoding", {"error": error}, TOLERANCE)
    if check.departs and (cause := _why_decoders_differ(path, error, len(planes))):
        check.verdict, check.note = Verdict.KNOWN, cause
    return check, theirs


def _why_decoders_differ(path: Path, error: float, channels: int) -> str | None:
    try:
        with Image.open(path) as image:
            kind, mode, turn = image.format, image.mode, image.getexif().get(ExifTags.Base.Orientation, 1)
    except UnidentifiedImageError:
        return None
    if error > DECODER_TOLERANCE:
        return "C ignores the EXIF orientation" if turn != 1 else None
    if kind in ("JPEG", "MPO"):
        return "C has another JPEG decoder"
    return "C rounds in another way as it makes grey" if channels == 1 and mode != "L" else None


def compare_resizing(case: Case, decoded: np.ndarray, theirs: np.ndarray, letterbox: bool) -> Check:
    """Both sides start from C's pixels."""
    net = case.architecture.settings
    ours = prepare(decoded.transpose(1, 2, 0), net, letterbox).input[0]
    subject = "letterboxing" if letterbox else "stretching"
    check = Check.within(PREPROCESSING, subject, {"error": relative_error(ours, theirs)}, TOLERANCE)

    w, h = net.width, net.height
    if letterbox:
        w, h = letterbox_size(decoded.shape[2], decoded.shape[1], w, h)
    left, top = (net.width - w) // 2, (net.height - h) // 2
    last_row = np.s_[:, top + h - 1, left : left + w]
    ours[last_row] = theirs[last_row]
    if (
        check.departs
        and theirs[last_row].max() < BLACK
        and (rest := relative_error(ours, theirs)) <= TOLERANCE
    ):
        check.verdict = Verdict.KNOWN
        check.note = f"C blackens the picture's last row; the other rows differ by {rest:.1e}"
    return check


def compare_detections(
    case: Case,
    darknet: Darknet,
    ours: PreparedImage,
    theirs: PreparedImage,
    outputs: Arrays,
    thresh: float | None,
) -> list[Check]:
    """From C's heads, which tests box decoding and NMS alone; then all the way from the file."""
    network, shapes = case.inference_network(), case.shapes()
    heads = [outputs[head.index].reshape(1, *shapes[head.index]) for head in case.heads]
    if thresh is None:
        thresh = _widest_gap(_scores(case, heads))
    height, width = theirs.image.shape[:2]
    wanted = darknet.c.detect(width, height, thresh, NMS_THRESH, theirs.letterbox)

    found = _rows(objects_in(network, heads, theirs, thresh))
    alone, strays = _compare("from C's heads", found, wanted, thresh, TOLERANCE)
    if alone.departs:
        candidates = darknet.c.detect(width, height, thresh, NO_NMS, theirs.letterbox)
        if _only_ties_differ(strays, found, candidates):
            alone.verdict = Verdict.KNOWN
            alone.note += "; of boxes with equal scores, NMS may keep either"

    whole, _ = _compare(
        "from the file", _rows(find_objects(network, ours, thresh)), wanted, thresh, SAME_OBJECT
    )
    if whole.departs:
        whole.verdict = Verdict.MEASURED  # it only inherits what the rows above show
        whole.note += f"; the inputs differ by {relative_error(ours.input, theirs.input):.1e}"
    return [alone, whole]


def _scores(case: Case, outputs: list[np.ndarray]) -> np.ndarray:
    net = case.architecture.settings
    heads = zip(detection_heads(case.heads), outputs, strict=True)
    return np.concatenate([head.decode(output[0], 0.0, net.width, net.height)[1] for head, output in heads])


def _widest_gap(scores: np.ndarray) -> float:
    """A threshold that leaves something to compare, whatever the weights, and that no score is near."""
    ranked = np.unique(scores[np.isfinite(scores)])[::-1][RANKS]
    if len(ranked) < 2:
        return 0.005
    place = np.argmin(np.diff(ranked))
    return float(ranked[place : place + 2].mean())


def _rows(found: Detections) -> np.ndarray:
    """Rows of class, confidence, x, y, w, h."""
    return np.column_stack([found.classes, found.scores, found.boxes])


def _gaps(rows: np.ndarray, row: np.ndarray) -> np.ndarray:
    """For each of the rows, its largest difference from this one. Infinite for another class."""
    gaps = (np.abs(rows - row) / np.maximum(np.abs(row), 1)).max(axis=1)
    return np.where(rows[:, 0] == row[0], gaps, math.inf)


def _compare(
    subject: str, ours: np.ndarray, theirs: np.ndarray, thresh: float, reach: float
) -> tuple[Check, np.ndarray]:
    """Pair off the detections that are within reach of each other. Also returns those left over."""
    free, strays, worst = np.ones(len(ours), bool), [], 0.0
    for row in theirs:
        gaps = np.where(free, _gaps(ours, row), math.inf)
        if gaps.min(initial=math.inf) <= reach:
            free[gaps.argmin()], worst = False, max(worst, float(gaps.min()))
        else:
            strays.append(row)
    strays += list(ours[free])

    check = Check.within(DETECTIONS, subject, {"error": worst}, TOLERANCE)
    check.note = f"{len(ours)} here and {len(theirs)} in C above {thresh:.3g}"
    if strays:
        check.verdict = Verdict.DEPARTS
        check.note += f", {len(strays)} with no partner"
    return check, np.reshape(strays, (-1, 6))


def _only_ties_differ(strays: np.ndarray, ours: np.ndarray, candidates: np.ndarray) -> bool:
    """Whether ours are all among C's candidates, and in each class the best stray has a tied score.

    A letterbox's grey bars give such ties. Strays with lower scores may follow from the first.
    """
    if any(_gaps(candidates, row).min(initial=math.inf) > TOLERANCE for row in ours):
        return False
    for kind in np.unique(strays[:, 0]):
        best, scores = strays[strays[:, 0] == kind, 1].max(), candidates[candidates[:, 0] == kind, 1]
        if np.isclose(scores, best, rtol=1e-6, atol=0).sum() < 2:
            return False
    return True
