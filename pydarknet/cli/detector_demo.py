"""`detector demo DATA CFG WEIGHTS [VIDEO]`."""

import argparse
import re
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

from pydarknet.cli import detect
from pydarknet.cli.arguments import Parser, at_least, typed_path
from pydarknet.errors import log

if TYPE_CHECKING:
    import numpy as np

    from pydarknet.detection.find import Detection
    from pydarknet.detection.video import Recording, Video


def add_arguments(parser: Parser) -> None:
    for kind in ("data", "cfg", "weights"):
        parser.add_file(kind)
    flag = parser.add_argument
    flag(
        "video",
        type=typed_path,
        metavar="VIDEO",
        nargs="?",
        help="a file, or a stream's URL; without it, a camera",
    )
    flag("-c", dest="camera", type=at_least(0), default=0, metavar="N", help="the camera (default: 0)")
    flag("-out_filename", type=Path, metavar="FILE", help="write a video with the boxes, such as out.mp4")
    flag("-prefix", type=typed_path, metavar="NAME", help="write the frames as NAME_00000001.jpg and so on")
    detect.add_detection_flags(parser)


def run(args: argparse.Namespace) -> None:
    from pydarknet.cli.loading import load_detector
    from pydarknet.detection.find import find_objects
    from pydarknet.detection.inputs import write_behind
    from pydarknet.detection.video import Video
    from pydarknet.formats.data import read_data

    network, names = load_detector(args, read_data(args.data))
    thresh, letterbox = detect.thresh_and_letterbox(args, network)
    with ExitStack() as stack:  # after a signal too, the frames so far are written and the video is closed
        video = stack.enter_context(closing(Video(args.video or args.camera)))
        recording = _prepare_outputs(args, video)
        if recording:
            stack.callback(recording.close)
        later = stack.enter_context(write_behind())
        pictures = stack.enter_context(closing(video.pictures(network.settings, letterbox)))
        started = before = time.perf_counter()
        for number, prepared in enumerate(pictures, 1):
            found = find_objects(network, prepared, thresh)
            if recording or args.prefix:
                still = args.prefix and f"{args.prefix}_{number:08}.jpg"
                later(_save, prepared.image, found.detections(names), recording, still)
            now = time.perf_counter()
            rates = f"FPS:{1 / (now - before):.1f} \t AVG_FPS:{number / (now - started):.1f}"
            print(
                "\n".join(
                    [f"\nFrame {number} \t {rates}", *detect.object_lines(found, names, args.ext_output)]
                )
            )
            before = now


def _prepare_outputs(args: argparse.Namespace, video: "Video") -> "Recording | None":
    from pydarknet.detection.pictures import is_drawn, is_from_opencv
    from pydarknet.detection.video import Recording
    from pydarknet.formats.writing import check_outputs, make_folder

    if args.prefix:
        start = Path(f"{args.prefix}_")
        make_folder(start.parent)
        name = re.compile(re.escape(start.name) + r"\d{8}\.jpg")
        stills = sorted(path for path in start.parent.iterdir() if name.fullmatch(path.name))
        is_series = any(map(is_drawn, stills))  # an unsigned frame without boxes is known by the others
        check_outputs(
            stills,
            own=lambda path: is_drawn(path) or (is_series and is_from_opencv(path)),
            inputs=[args.video],
            remedy="give -prefix another name",
        )
    elif not args.out_filename:
        log.info("No window is opened: -out_filename FILE or -prefix NAME saves the frames with their boxes")
    return Recording(args.out_filename, video) if args.out_filename else None


def _save(
    frame: "np.ndarray", detections: "list[Detection]", recording: "Recording | None", still: str | None
) -> None:
    from pydarknet.detection.draw import draw_detections
    from pydarknet.detection.pictures import write_picture

    drawn = draw_detections(frame, detections)
    if recording:
        recording.add(drawn)
    if still:
        write_picture(Path(still), drawn)
