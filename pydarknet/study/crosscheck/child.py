"""A C darknet in a child process."""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Self, cast

from pydarknet.errors import DarknetError
from pydarknet.study.crosscheck.builds import find_header, find_library

if TYPE_CHECKING:
    from pydarknet.study.crosscheck.library import Library

LAST_LINES = 6  # of C's output, in the report of a crash


class Crashed(DarknetError):
    """The child process has ended."""


class Darknet:
    """`darknet.c` has the methods of `Library`, and runs them in the child. Use it in a `with` block."""

    def __init__(self, library: Path | None = None, header: Path | None = None) -> None:
        self.library = find_library(library)
        self._folder = TemporaryDirectory(prefix="pydarknet-")  # C writes files such as bad.list
        self._log, self._read_upto = Path(self._folder.name, "output"), 0
        self._start()
        self.c = cast("Library", _Remote(self._call))
        try:
            self.build = self.c.open(self.library)
            self.header = find_header(self.library, header)
            self._declare()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.process.kill()
        with suppress(OSError), self.process:  # closes the pipes, and waits
            pass
        self._folder.cleanup()

    def printed(self) -> list[str]:
        """The lines that C has printed since the last call of this."""
        with self._log.open("rb") as log:
            log.seek(self._read_upto)
            text = log.read()
        self._read_upto += len(text)
        return text.decode(errors="replace").splitlines()

    def _start(self) -> None:
        search_path = os.pathsep.join(str(Path(folder).resolve()) for folder in sys.path)
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", f"{__package__}.library"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=self._folder.name,
                env=os.environ | {"PYTHONPATH": search_path},
            )

    def _declare(self) -> None:
        misfit = DarknetError(
            f"{self.header} does not describe the structs of {self.library} ({self.build}); "
            "give -include the darknet.h that it was built with"
        )
        try:
            fits = self.c.declare(self.header)
        except Crashed as crash:
            crash.add_note(f"That was on a net of two layers, so perhaps {misfit}")
            raise
        if not fits:
            raise misfit
        self.printed()

    def _call(self, method: str, *arguments: Any) -> Any:
        assert self.process.stdin and self.process.stdout
        try:
            pickle.dump((method, arguments), self.process.stdin)
            self.process.stdin.flush()
            answer = pickle.load(self.process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            status = self.process.wait()
            how = f"crashed ({signal.strsignal(-status)})" if status < 0 else f"exited with status {status}"
            lines = [f"  {line}" for line in self.printed()[-LAST_LINES:]]
            words = ["Its last output:", *lines] if lines else []
            raise Crashed("\n".join([f"C darknet {how} during `{method}`.", *words])) from None
        if isinstance(answer, DarknetError):
            raise answer
        return answer


class _Remote:
    def __init__(self, call: Callable[..., Any]) -> None:
        self._call = call

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._call, method)
