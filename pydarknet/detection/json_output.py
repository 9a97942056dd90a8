"""The AlexeyAB fork's JSON of detections. Its layout is kept, since some readers go by lines."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

import numpy as np

from pydarknet.detection.find import Detections
from pydarknet.errors import log
from pydarknet.formats.writing import atomic_write
from pydarknet.interrupts import deferred

JSON_START = rb'\A\[\s*(\{\s*"frame_id"|\])'


def json_entry(number: int, path: Path | None, found: Detections, names: Sequence[str]) -> str:
    """Boxes are fractions of the image, and not clipped. A video's frame has no path."""
    boxes = np.nan_to_num(found.boxes).tolist()  # JSON has no infinity
    objects = ", \n".join(
        f'  {{"class_id":{class_id}, "name":{json.dumps(names[class_id])}, "relative_coordinates":'
        f'{{"center_x":{x:f}, "center_y":{y:f}, "width":{w:f}, "height":{h:f}}}, "confidence":{score:f}}}'
        for (class_id, score, _), (x, y, w, h) in zip(found.rows(), boxes, strict=True)
    )
    filename = f' "filename":{json.dumps(str(path))}, \n' if path else ""
    return f'{{\n "frame_id":{number}, \n{filename} "objects": [ \n{objects}\n ] \n}}'


class JsonFile:
    """An array that takes its name when it is closed. One with no entry replaces no earlier file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file: BinaryIO | None = None
        self._writing = ExitStack()

    def add(self, entry: str) -> None:
        self._write(f", \n{entry}" if self._file else f"[\n{entry}")

    def close(self) -> None:
        if self._file.closed if self._file else self.path.exists():
            return
        with deferred():
            self._write("\n]\n" if self._file else "[\n\n]\n")
            self._writing.close()
        log.info("Saved %s", self.path)

    def _write(self, text: str) -> None:
        """A failure closes the file and removes it."""
        with deferred(), self._writing as writing:
            self._file = self._file or writing.enter_context(atomic_write(self.path))
            self._file.write(text.encode())
            self._writing = writing.pop_all()
