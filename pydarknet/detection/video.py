"""Frames from a video or a camera, and frames into a video."""

from collections import deque
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np

from pydarknet.data.images import require_channels
from pydarknet.detection.inputs import READ_AHEAD, PreparedImage, prepare
from pydarknet.errors import DataError, log
from pydarknet.formats.files import exists, looks_like
from pydarknet.network.settings import Settings

CODECS = {".mp4": "mp4v", ".mov": "mp4v", ".mkv": "mp4v", ".avi": "DIVX", ".webm": "VP80"}
USUAL_RATE = 25.0  # frames a second, where the source does not tell


class Video:
    """A file, a stream's URL, or a camera's number."""

    def __init__(self, source: str | int) -> None:
        self.is_file = isinstance(source, str) and "://" not in source
        self.name = source if isinstance(source, str) else f"camera {source}"
        if self.is_file and not exists(self.name):
            raise DataError(f"cannot find the video {source}")
        self._capture = cv2.VideoCapture(source)
        if not self._capture.isOpened():
            why = f"it looks like {looks_like(self.name)}" if self.is_file else "it does not answer"
            raise DataError(f"cannot open {self.name} as a video: {why}")
        rate = self._capture.get(cv2.CAP_PROP_FPS)
        self.rate = rate if 0 < rate <= 1000 else USUAL_RATE

    def close(self) -> None:
        self._capture.release()

    def pictures(self, settings: Settings, letterbox: bool) -> Generator[PreparedImage, None, None]:
        """Each frame in RGB. A thread decodes ahead: by one frame only, if the source is live."""
        require_channels(settings.channels)
        count, announced = 0, self._capture.get(cv2.CAP_PROP_FRAME_COUNT)
        with ThreadPoolExecutor(1, "pydarknet-decoder") as pool:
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


class Recording:
    """A video file that takes its size from the first frame."""

    def __init__(self, path: Path, rate: float) -> None:
        if path.suffix.lower() not in CODECS:
            raise DataError(f"cannot write the video {path}: its name must end in one of {', '.join(CODECS)}")
        self.path, self.rate = path, rate
        self._writer = cv2.VideoWriter()

    def add(self, rgb: np.ndarray) -> None:
        if not self._writer.isOpened():
            codec = cv2.VideoWriter.fourcc(*CODECS[self.path.suffix.lower()])
            if not self._writer.open(str(self.path), cv2.CAP_FFMPEG, codec, self.rate, rgb.shape[1::-1]):
                raise DataError(
                    f"cannot write the video {self.path}; check the folder, or try a name in .avi"
                )
        self._writer.write(cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))

    def close(self) -> None:
        self._writer.release()
