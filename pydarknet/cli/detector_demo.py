"""`detector demo DATA CFG WEIGHTS [VIDEO]`."""

import argparse
import math
import re
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING

from pydarknet.cli import serve
from pydarknet.cli.arguments import Parser, at_least, typed_path
from pydarknet.cli.finder import Finder, add_detection_flags
from pydarknet.cli.window import Window, can_show
from pydarknet.errors import log

if TYPE_CHECKING:
    import numpy as np

    from pydarknet.detection.find import Detections
    from pydarknet.detection.video import Video


def add_arguments(parser: Parser) -> None:
    for kind in ("data", "cfg", "weights"):
        parser.add_file(kind)
    flag = parser.add_argument
    about = "a file, a stream's URL or a GStreamer pipeline; without it, a camera"
    flag("video", type=video_source, metavar="VIDEO", nargs="?", help=about)
    flag("-c", dest="camera", type=at_least(0), default=0, metavar="N", help="the camera (default: 0)")
    flag("-camera_width", type=at_least(0), metavar="N", help="to ask the camera for; -w N for short")
    flag("-camera_height", type=at_least(0), metavar="N", help="likewise; -h N for short")
    flag("-fps", type=at_least(0), metavar="N", help="the rate to ask the camera for")
    flag("-out_filename", type=Path, metavar="FILE", help="write a video with the boxes, such as out.mp4")
    flag("-prefix", type=typed_path, metavar="NAME", help="write the frames as NAME_00000001.jpg and so on")
    flag("-json_file_output", type=Path, metavar="FILE", help="write every frame's objects as JSON")
    flag("-json_port", type=serve.address, metavar="PORT", help=f"serve that JSON {serve.ADDRESS_HELP}")
    flag("-mjpeg_port", type=serve.address, metavar="PORT", help="serve the frames likewise")
    flag("-dontdraw_bbox", action="store_true", help="leave the frames as they are")
    flag("-time_limit_sec", type=at_least(0), metavar="N", help="stop after so many seconds")
    flag("-benchmark", action="store_true", help="repeat the first frame, and print only the rate")
    add_detection_flags(parser)


def video_source(text: str) -> str:
    return text if " ! " in text else typed_path(text)


def run(args: argparse.Namespace) -> None:
    from pydarknet.detection.inputs import write_behind
    from pydarknet.detection.outputs import shown, without
    from pydarknet.detection.video import Video
    from pydarknet.formats.data import read_data

    finder = Finder(args, read_data(args.data))
    names, wishes = finder.names, (args.camera_width, args.camera_height, args.fps)
    with ExitStack() as stack:  # after a signal too, the frames so far are written and the video is closed
        video = stack.enter_context(closing(Video(args.video or args.camera, *wishes)))
        outputs = _Outputs(args, video, names, stack)
        later = stack.enter_context(write_behind())
        pictures = stack.enter_context(closing(video.pictures(finder.network.settings, finder.letterbox)))
        frames = repeat(next(pictures)) if args.benchmark else pictures
        finder.warm_up()
        started = before = time.perf_counter()
        for number, prepared in enumerate(frames, 1):
            found = shown(finder.find(prepared)[0], names)
            later(outputs.add, number, prepared.image, found)
            now = time.perf_counter()
            rates = f"FPS:{1 / (now - before):.1f} \t AVG_FPS:{number / (now - started):.1f}"
            listed = without(found, range(len(names))) if args.benchmark else found
            print("\n".join(finder.lines.frame_lines(number, rates, listed, names, args.ext_output)))
            before = now
            if now - started > (args.time_limit_sec or math.inf) or outputs.dismissed():
                break


class _Outputs:
    """Where the frames and their objects go. `stack` closes each."""

    def __init__(
        self, args: argparse.Namespace, video: "Video", names: Sequence[str], stack: ExitStack
    ) -> None:
        from pydarknet.detection.json_output import JSON_START, JsonFile
        from pydarknet.detection.video import Recording
        from pydarknet.formats.writing import check_outputs, make_folder

        self.names, self.prefix = names, args.prefix
        self.draws = not (args.dontdraw_bbox or args.benchmark)
        self.window: Window | None = None
        self.take_picture: list[Callable[[np.ndarray], None]] = []
        self.take_json: list[Callable[[str], None]] = []
        if args.prefix:
            _check_stills(args.prefix, args.video)
        if args.out_filename:
            self.take_picture.append(stack.enter_context(closing(Recording(args.out_filename, video))).add)
        if path := args.json_file_output:
            remedy = "give -json_file_output another name"
            check_outputs([path], own=JSON_START, inputs=[args.video], remedy=remedy)
            make_folder(path.parent)
            self.take_json.append(stack.enter_context(closing(JsonFile(path))).add)
        if args.json_port:
            self.take_json.append(stack.enter_context(serve.JsonStream(args.json_port)).show)
        if args.mjpeg_port:
            self.take_picture.append(stack.enter_context(serve.MjpegStream(args.mjpeg_port)).show)
        if args.dont_show or args.benchmark or args.prefix:
            return
        if can_show():
            self.window = stack.enter_context(Window("Demo", fullscreen=args.fullscreen))
            self.take_picture.append(self.window.show)
        elif not self.take_picture:
            log.info("No window without a terminal and a display; -out_filename FILE saves the frames")

    def dismissed(self) -> bool:
        return bool(self.window and self.window.dismissed)

    def add(self, number: int, frame: "np.ndarray", found: "Detections") -> None:
        from pydarknet.detection.draw import draw_detections
        from pydarknet.detection.json_output import json_entry
        from pydarknet.detection.pictures import write_picture

        for take_json in self.take_json:
            take_json(json_entry(number, None, found, self.names))
        if self.draws and (self.take_picture or self.prefix):
            frame = draw_detections(frame, found.detections(self.names))
        for take_picture in self.take_picture:
            take_picture(frame)
        if self.prefix:
            write_picture(Path(f"{self.prefix}_{number:08}.jpg"), frame)


def _check_stills(prefix: str, video: str | None) -> None:
    from pydarknet.detection.pictures import is_drawn, is_from_opencv
    from pydarknet.formats.writing import check_outputs, make_folder

    start = Path(f"{prefix}_")
    make_folder(start.parent)
    name = re.compile(re.escape(start.name) + r"\d{8}\.jpg")
    stills = sorted(path for path in start.parent.iterdir() if name.fullmatch(path.name))
    is_series = any(map(is_drawn, stills))  # an unsigned frame without boxes is known by the others
    check_outputs(
        stills,
        own=lambda path: is_drawn(path) or (is_series and is_from_opencv(path)),
        inputs=[video],
        remedy="give -prefix another name",
    )
