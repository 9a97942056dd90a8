"""Compare what comes before the network and after it: decoding, resizing and detections."""

import math
import shutil
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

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
BOX_TOLERANCE = 1e-3  # after a whole pass. It bounds the worst box, where TOLERANCE bounds a tensor's norm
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
    check = Check.within(PREPROCESSING, "decoding", {"error": _pixel_error(planes, theirs)}, TOLERANCE)
    if check.differs and (cause := _why_decoders_differ(path, planes, theirs)):
        check.verdict, check.note = Verdict.KNOWN, cause
    return check, theirs


def _pixel_error(ours: np.ndarray, theirs: np.ndarray) -> float:
    return relative_error(ours, theirs) if ours.shape == theirs.shape else math.inf


def _why_decoders_differ(path: Path, ours: np.ndarray, theirs: np.ndarray) -> str | None:
    """Our pixels must equal Pillow's. C's must be near them, before or after the EXIF rotation."""
    try:
        with Image.open(path) as image:
            is_jpeg, was_grey = image.format in ("JPEG", "MPO"), image.mode == "L"
            mode = "L" if len(ours) == 1 else "RGB"
            image.draft(mode, None)  # a JPEG's grey is its Y plane
            stored, upright = (
                np.atleast_3d(np.array(each.convert(mode))).transpose(2, 0, 1) / np.float32(255)
                for each in (image, ImageOps.exif_transpose(image))
            )
    except OSError:
        return None
    if ours.shape != upright.shape or np.abs(ours - upright).max() > 1.5 / 255:
        return None
    limit = DECODER_TOLERANCE if is_jpeg or (mode == "L" and not was_grey) else TOLERANCE
    if _pixel_error(ours, theirs) <= limit:
        return "C has another JPEG decoder" if is_jpeg else "C rounds in another way as it makes grey"
    is_turned = not np.array_equal(stored, upright)
    return "C ignores the EXIF orientation" if is_turned and _pixel_error(stored, theirs) <= limit else None


def compare_resizing(case: Case, decoded: np.ndarray, theirs: np.ndarray, letterbox: bool) -> Check:
    """Both sides start from C's pixels."""
    ours = prepare(decoded.transpose(1, 2, 0), case.architecture.settings, letterbox).input[0]
    subject = "letterboxing" if letterbox else "stretching"
    return Check.within(PREPROCESSING, subject, {"error": relative_error(ours, theirs)}, TOLERANCE)


def compare_detections(
    case: Case,
    darknet: Darknet,
    ours: PreparedImage,
    theirs: PreparedImage,
    outputs: Arrays,
    thresh: float | None,
    decoding: Check,
) -> list[Check]:
    """From C's heads, which tests box decoding and NMS alone; then from the same pixels."""
    network, shapes = case.inference_network(), case.shapes()
    heads = [outputs[head.index].reshape(1, *shapes[head.index]) for head in case.heads]
    if thresh is None:
        thresh = _widest_gap(_scores(case, heads))
    height, width = theirs.image.shape[:2]
    wanted = darknet.c.detect(width, height, thresh, NMS_THRESH, theirs.letterbox)
    lower = thresh * (1 - BOX_TOLERANCE)

    found = _rows(objects_in(network, heads, theirs, thresh))
    alone, unmatched = _compare("from C's heads", found, wanted, thresh, TOLERANCE)
    if alone.differs:
        candidates = darknet.c.detect(width, height, thresh, NO_NMS, theirs.letterbox)
        if _only_ties_differ(unmatched, found, candidates):
            alone.verdict = Verdict.KNOWN
            alone.note += "; of boxes with equal scores, NMS may keep either"

    same_pixels = decoding.verdict == Verdict.AGREES
    prepared = ours if same_pixels else prepare(theirs.image, network.settings, theirs.letterbox)
    found = _rows(find_objects(network, prepared, thresh))
    whole, unmatched = _compare(
        "from the file" if same_pixels else "from C's pixels", found, wanted, thresh, BOX_TOLERANCE
    )
    if len(unmatched) and not alone.differs:
        our_candidates = _rows(find_objects(network, prepared, lower, NO_NMS))
        candidates = darknet.c.detect(width, height, lower, NO_NMS, theirs.letterbox)
        pairs = (our_candidates, candidates), (candidates, our_candidates)
        if all(_are_among(some[some[:, 1] > thresh], others, BOX_TOLERANCE) for some, others in pairs):
            whole.verdict = Verdict.KNOWN
            whole.note += "; all boxes agree before NMS, so rounding decided which were kept"
    if same_pixels:
        return [alone, whole]

    from_file, _ = _compare(
        "from the file", _rows(find_objects(network, ours, thresh)), wanted, thresh, SAME_OBJECT
    )
    if from_file.differs:
        from_file.verdict = Verdict.MEASURED
        from_file.note += f"; the inputs differ by {relative_error(ours.input, theirs.input):.1e}"
    return [alone, whole, from_file]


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
    free, unmatched, worst = np.ones(len(ours), bool), [], 0.0
    for row in theirs:
        gaps = np.where(free, _gaps(ours, row), math.inf)
        if gaps.min(initial=math.inf) <= reach:
            free[gaps.argmin()], worst = False, max(worst, float(gaps.min()))
        else:
            unmatched.append(row)
    unmatched += list(ours[free])

    check = Check.within(DETECTIONS, subject, {"error": worst}, min(reach, BOX_TOLERANCE))
    check.note = f"{len(ours)} here and {len(theirs)} in C above {thresh:.3g}"
    if unmatched:
        check.verdict = Verdict.DIFFERS
        check.note += f", {len(unmatched)} unmatched"
    return check, np.reshape(unmatched, (-1, 6))


def _are_among(rows: np.ndarray, others: np.ndarray, limit: float) -> bool:
    return all(_gaps(others, row).min(initial=math.inf) <= limit for row in rows)


def _only_ties_differ(unmatched: np.ndarray, ours: np.ndarray, candidates: np.ndarray) -> bool:
    """Whether ours are all among C's candidates, and in each class the best unmatched box is tied.

    A letterbox's grey bars give such ties. Unmatched boxes with lower scores may follow from the first.
    """
    if not _are_among(ours, candidates, TOLERANCE):
        return False
    for kind in np.unique(unmatched[:, 0]):
        best, scores = unmatched[unmatched[:, 0] == kind, 1].max(), candidates[candidates[:, 0] == kind, 1]
        if np.isclose(scores, best, rtol=1e-6, atol=0).sum() < 2:
            return False
    return True
