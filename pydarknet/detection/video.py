"""Frames from a video or a camera, and frames into a video."""

import shutil
from collections import deque
from collections.abc import Generator
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np

from pydarknet.data.images import require_channels
from pydarknet.detection.inputs import READ_AHEAD, PreparedImage, prepare
from pydarknet.detection.pictures import shows_label
from pydarknet.errors import DataError, log
from pydarknet.formats.files import exists, looks_like
from pydarknet.formats.writing import SIGNATURE, check_outputs, make_folder, temporary_name, write_errors
from pydarknet.interrupts import deferred
from pydarknet.network.settings import Settings
from pydarknet.resources import ThreadPool

CODECS = {".mp4": "mp4v", ".mov": "mp4v", ".mkv": "mp4v", ".avi": "DIVX", ".webm": "VP80"}
# How each container begins a block of padding, in which a video's signature follows its last frame.
_SIZE = len(SIGNATURE)
_FREE, _JUNK, _VOID = (
    (_SIZE + 8).to_bytes(4) + b"free",
    b"JUNK" + _SIZE.to_bytes(4, "little"),
    bytes([0xEC, 0x80 + _SIZE]),
)
PADDING = {".mp4": _FREE, ".mov": _FREE, ".mkv": _VOID, ".avi": _JUNK, ".webm": _VOID}
OPENCV_CODECS = (b"FMP4", b"mp4v", b"DIVX", b"VP80")  # as OpenCV names ours when it reads them
FRAMES_SEARCHED = 30  # for a label, in a video that has no signature
USUAL_RATE = 25.0  # frames a second, where the source does not tell


class Video:
    """A file, a stream's URL, a GStreamer pipeline, or a camera's number.

    A camera is asked for the size and the rate, and gives the nearest that it has.
    """

    def __init__(
        self, source: str | int, width: int | None = None, height: int | None = None, rate: int | None = None
    ) -> None:
        is_pipeline = isinstance(source, str) and " ! " in source and not exists(source)
        if is_pipeline and not cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
            raise DataError(
                "this OpenCV is built without GStreamer, as those from pip are; give the camera as -c N or "
                "the stream as its URL, or use a build that has GStreamer, such as the system's"
            )
        self.is_file = isinstance(source, str) and "://" not in source and not is_pipeline
        self.name = source if isinstance(source, str) else f"camera {source}"
        if self.is_file and not exists(self.name):
            raise DataError(f"cannot find the video {source}")
        self._capture = cv2.VideoCapture(source, cv2.CAP_GSTREAMER if is_pipeline else cv2.CAP_ANY)
        if not self._capture.isOpened():
            why = f"it looks like {looks_like(self.name)}" if self.is_file else "it does not answer"
            raise DataError(f"cannot open {self.name} as a video: {why}")
        wishes = {cv2.CAP_PROP_FRAME_WIDTH: width, cv2.CAP_PROP_FRAME_HEIGHT: height, cv2.CAP_PROP_FPS: rate}
        granted = [self._capture.set(key, value) for key, value in wishes.items() if value]
        if not all(granted):
            log.warning("%s keeps its own size or rate", self.name)
        self.shape = _shape(self._capture)
        stated = self._capture.get(cv2.CAP_PROP_FPS)
        self.rate = stated if 0 < stated <= 1000 else USUAL_RATE

    def close(self) -> None:
        self._capture.release()

    def is_recording(self, source: "Video") -> bool:
        """Whether a `Recording` wrote this file.

        The first release did not sign its videos. They are known by their codec, along with either a label
        or the length, size and first frame of their source.
        """
        with Path(self.name).open("rb") as file:
            file.seek(max(file.seek(0, 2) - len(SIGNATURE), 0))
            if file.read() == SIGNATURE:
                return True
        if (
            int(self._capture.get(cv2.CAP_PROP_FOURCC)).to_bytes(4, "little", signed=True)
            not in OPENCV_CODECS
        ):
            return False
        first = frame = self._capture.read()[1]
        for _ in range(FRAMES_SEARCHED):
            if frame is not None and shows_label(frame):
                return True
            frame = self._capture.read()[1]
        if first is None or not source.is_file or self.shape != source.shape:
            return False
        with closing(Video(source.name)) as again:
            original = again._capture.read()[1]
        return original is not None and bool(np.median(cv2.absdiff(first, original)) < 4)

    def pictures(self, settings: Settings, letterbox: bool) -> Generator[PreparedImage, None, None]:
        """Each frame in RGB. A thread decodes ahead: by one frame only, if the source is live."""
        require_channels(settings.channels)
        count, announced = 0, self._capture.get(cv2.CAP_PROP_FRAME_COUNT)
        with ThreadPool(1, "pydarknet-decoder") as pool:
            ahead = READ_AHEAD if self.is_file else 1
            waiting = deque(pool.submit(self._next, settings, letterbox) for _ in range(ahead))
            while prepared := waiting.popleft().result():
                waiting.append(pool.submit(self._next, settings, letterbox))
                count += 1
                yield prepared
        if count == 0:
            raise DataError(f"{self.name} gave no frame; it is damaged, or OpenCV has no decoder for it")
        if self.is_file and count < 0.9 * announced:  # some formats only estimate their length
            log.warning(
                "%s ended after %d of its %d frames; it may be cut short", self.name, count, announced
            )

    def _next(self, settings: Settings, letterbox: bool) -> PreparedImage | None:
        done, frame = self._capture.read()
        if not done:
            return None
        rgb = cv2.cvtColor(frame, cv2.COLOR_BGR2RGB, dst=frame)
        seen = rgb if settings.channels == 3 else cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
        return prepare(seen, settings, letterbox)._replace(image=rgb)


def _shape(capture: cv2.VideoCapture) -> tuple[float, ...]:
    """Frames, height and width."""
    return tuple(
        map(capture.get, (cv2.CAP_PROP_FRAME_COUNT, cv2.CAP_PROP_FRAME_HEIGHT, cv2.CAP_PROP_FRAME_WIDTH))
    )


class Recording:
    """A video file that takes its size from the first frame, and its name once it is closed and whole."""

    def __init__(self, path: Path, source: Video) -> None:
        self.path, self.rate, self._suffix = path, source.rate, path.suffix.lower()
        if self._suffix not in CODECS:
            raise DataError(f"cannot write the video {path}: its name must end in one of {', '.join(CODECS)}")

        def is_own(path: Path) -> bool:
            try:
                with closing(Video(str(path))) as earlier:
                    return earlier.is_recording(source)
            except DataError:
                return False

        check_outputs([path], own=is_own, inputs=[source.name], remedy="give -out_filename another name")
        make_folder(path.parent)
        self._temporary = temporary_name(path, self._suffix)  # FFmpeg takes the container from the suffix
        self._writer = cv2.VideoWriter()
        self._frames = 0

    def add(self, rgb: np.ndarray) -> None:
        disk = shutil.disk_usage(self.path.parent)
        if disk.total and not disk.free:  # OpenCV would go on in silence
            raise DataError(f"cannot write {self.path}: No space left on device")
        if not self._writer.isOpened():
            codec = cv2.VideoWriter.fourcc(*CODECS[self._suffix])
            if not self._writer.open(
                str(self._temporary), cv2.CAP_FFMPEG, codec, self.rate, rgb.shape[1::-1]
            ):
                raise DataError(
                    f"cannot write the video {self.path}; check the folder, or try a name in .avi"
                )
        self._writer.write(cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))
        self._frames += 1

    def close(self) -> None:
        with deferred(), write_errors(self.path):
            self._writer.release()
            try:
                if self._frames:
                    self._finish()
            finally:
                self._temporary.unlink(missing_ok=True)

    def _finish(self) -> None:
        """OpenCV reports no failure to write. Adding the signature meets the same one, with its cause."""
        with self._temporary.open("ab") as file:
            file.write(PADDING[self._suffix] + SIGNATURE)
        capture = cv2.VideoCapture(str(self._temporary), cv2.CAP_FFMPEG)
        frames = _shape(capture)[0]
        capture.release()
        if frames < 0.99 * self._frames:  # Matroska's count is worked out from the duration
            raise DataError(f"cannot write {self.path}: frames were lost; check that the disk has room")
        self._temporary.replace(self.path)
        log.info("Saved %s", self.path)
