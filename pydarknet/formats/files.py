"""What every format needs: finding a file, decoding its text, and telling its kind."""

import os
import re
import stat
import sys
from collections.abc import Sequence
from pathlib import Path

import webencodings

from pydarknet.errors import DarknetError, log

StrPath = str | os.PathLike[str]

_PACKAGE = Path(__file__).resolve().parents[1]
BUNDLE = _PACKAGE / "cfg" if (_PACKAGE / "cfg").is_dir() else _PACKAGE.parent / "cfg"  # wheel, or checkout

MIB = 1 << 20

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".avif")
OTHER_IMAGE_SUFFIXES = (
    ".heic",
    ".heif",
    ".gif",
    ".tga",
    ".jxl",
    ".jp2",
    ".psd",
    ".dng",
    ".cr2",
    ".nef",
    ".arw",
)

HEIC_START = re.compile(rb"....ftyphe[iv][cx]", re.DOTALL)
# Three small int32 open every weights file: major, minor and revision.
WEIGHTS_START = re.compile(rb"(.[\0-\3]\0\0){3}", re.DOTALL)

_BINARY_KINDS = {
    "a .weights file": WEIGHTS_START,
    "an image": re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8|II\*\0|MM\0\*|BM....\0|RIFF....WEBP", re.DOTALL),
    "a HEIC image": HEIC_START,
    "an archive or a PyTorch checkpoint": re.compile(rb"PK\x03\x04|\x1f\x8b|\x80[\2-\5]"),
}
_TEXT_KINDS = {
    "an empty file": r"\A\s*\Z",
    "binary data (or UTF-16 without a byte-order mark)": r"\0",
    "a web page (a download gone wrong: fetch the raw file)": r"\A\s*<(!doctype|html|head|\?xml.*\s*<error)",
    "a Git LFS pointer (`git lfs pull` fetches the real file)": r"\Aversion https://git-lfs",
    "a .cfg file": r"^[ \t]*\[\s*(net|network|convolutional)\s*\]",
    "a .data file": r"^[ \t]*(train|valid|names|backup)\s*=",
    "a list of images": r"\A\s*.+\.(jpe?g|png|bmp|tiff?|webp)\W*$",
}


def decode(data: bytes, errors: str = "surrogateescape") -> str:
    """UTF-8, or what a byte-order mark says. Other bytes survive as escapes, as they do in file names."""
    return webencodings.decode(data, webencodings.UTF8, errors)[0]


def read_lines(path: StrPath, expected: str, error: type[DarknetError], limit: int) -> list[str]:
    """A text file's lines, stripped. Blank ones stay, so that line n is at index n − 1.

    `expected` names the kind of file for messages, and `limit` is its largest size in bytes.
    """
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size  # 0 for a pipe
            data = b"" if size > limit else file.read(size or limit + 1)
        text = decode(data)
    except (OSError, ValueError) as cause:
        raise error(f"cannot read {path}: {reason(cause)}") from None
    if max(size, len(data)) > limit:
        kind = looks_like(path)
        raise error(f"{path} is over the limit of {limit // MIB} MiB for {expected}; it looks like {kind}")
    if "\0" in text:
        raise error(wrong_kind(path, expected))
    text = text.replace("\ufeff", "")  # files that were joined keep their marks
    return [line.strip() for line in text.replace("\r\n", "\n").replace("\r", "\n").split("\n")]


def reason(cause: Exception) -> str:
    """Why a call failed, without the error number and path that OSError adds."""
    return str(getattr(cause, "strerror", None) or cause)


def looks_like(path: StrPath) -> str:
    """What a file seems to be from its first bytes, such as "a .cfg file". For messages."""
    try:
        if stat.S_ISFIFO(os.stat(path).st_mode):  # a pipe can be read only once
            return "text"
        with open(path, "rb") as file:
            start = file.read(4096)
    except OSError as cause:
        return f"no readable file ({reason(cause)})"
    for kind, signature in _BINARY_KINDS.items():
        if signature.match(start):
            return kind
    text = decode(start, errors="replace")
    for kind, pattern in _TEXT_KINDS.items():
        if re.search(pattern, text, re.IGNORECASE | re.MULTILINE):
            return kind
    return "text"


def wrong_kind(path: StrPath, expected: str) -> str:
    """The message for a file that was given in the place of another."""
    return f"{path} should be {expected}, but it looks like {looks_like(path)}"


def clean_path(text: str) -> str:
    """A path as someone typed or pasted it, without quotes or a shell's escapes, and with forward slashes."""
    if len(text) > 1 and text[0] + text[-1] in ('""', "''", "“”", "‘’"):
        text = text[1:-1].strip()
    if "\\ " in text or "\\)" in text:  # no Windows name starts with these
        text = re.sub(r"\\([ ()\[\]&',;!#$])", r"\1", text)
    raw = text.replace("\\", "/").encode(errors="surrogateescape")
    text = raw.decode(sys.getfilesystemencoding(), "surrogateescape")  # the same bytes on disk in any locale
    return os.path.expanduser(text) if text.startswith("~") else text


def find_file(name: StrPath) -> Path:
    """`name` if it exists. A bare name is also looked for in ./cfg/, and it or cfg/NAME in the bundle."""
    typed = os.fspath(name) if exists(name) else clean_path(os.fspath(name))
    path = Path(typed)
    searched = os.path.dirname(typed) in ("", "cfg")  # ./NAME means this folder alone
    places = [path, Path("cfg", path.name), BUNDLE / path.name] if searched else [path]
    for place in places:
        if exists(place):
            if searched:
                log.info("Using %s", place)
            return place
    elsewhere = f" in the working folder, in cfg/ or among the bundled files ({BUNDLE})" if searched else ""
    raise DarknetError(f"cannot find {name}{elsewhere}")


def files_in(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """The files with these suffixes, in any case and at any depth, sorted. Hidden ones are passed over."""
    if not folder.is_dir():
        raise DarknetError(f"{folder} should be a folder, but it looks like {looks_like(folder)}")
    found = []
    visited = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in visited:  # by way of a link
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        found += [Path(parent, name) for name in names if name.lower().endswith(suffixes) and name[0] != "."]
    return sorted(found)


def images_in(folder: Path) -> list[Path]:
    """Pictures in formats that are not taken from a folder are counted and named."""
    found = files_in(folder, IMAGE_SUFFIXES + OTHER_IMAGE_SUFFIXES)
    if others := [path for path in found if path.suffix.lower() in OTHER_IMAGE_SUFFIXES]:
        log.warning(
            "Pictures in %s that are skipped for their format (%d); convert them to JPEG or PNG:%s",
            *(folder, len(others), some_of(others)),
        )
    return [path for path in found if path.suffix.lower() in IMAGE_SUFFIXES]


def some_of(items: Sequence[object], most: int = 5) -> str:
    """The first few, each on a line of its own, to follow a message's colon."""
    rest = [f"and {len(items) - most:,} more"] if len(items) > most else []
    return "".join(f"\n  {item}" for item in [*items[:most], *rest])


def exists(path: StrPath) -> bool:
    """Unlike `Path.exists`, false for text that is too long to be a path or leads through a closed folder."""
    return os.access(path, os.F_OK)
