"""Darknet's .cfg: `[section]` headers, each followed by its `key=value` lines.

Values stay text until a layer asks for one by type. A section remembers what was asked, so that
it can report the keys that nobody read, and where each key stood, so that errors name a line.
"""

import difflib
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import pyparsing as pp

from pydarknet.errors import CfgError, DarknetError, log
from pydarknet.formats.files import MIB, StrPath, looks_like, read_lines, wrong_kind

MAX_BYTES = 1 * MIB
MAX_LAYERS = 5000
MAX_INTEGER = 2**31 - 1
MAX_NUMBER = 3.4028235e38  # float32

REQUIRED: Any = object()

# The grammar of one line. C deletes every space, so names may hold them.
NAME = pp.Regex(r"\w[\w\s.-]*").set_parse_action(lambda found: "".join(found[0].split()).lower())
COMMENT = pp.Regex(r"[#;].*")
HEADER = pp.Suppress("[") + NAME("kind") + pp.Suppress("]")
OPTION = NAME("key") + pp.Suppress("=") + pp.Regex(r"[^#;]*")("value")
LINE = pp.Opt(HEADER | OPTION) + pp.Opt(COMMENT)

NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)


class Option(NamedTuple):
    value: str
    line: int


class Section:
    """One `[kind]` and its options. Kinds and keys are in lower case."""

    error_type: type[DarknetError] = CfgError

    def __init__(self, kind: str, path: Path, line: int) -> None:
        self.kind = kind
        self.path = path
        self.line = line
        self.options: dict[str, Option] = {}
        self._asked: set[str] = set()

    def add(self, key: str, value: str, line: int) -> None:
        """Record an option. Of two with one key the first wins, as in C."""
        if key in self.options:
            used = f"{key}={self.options[key].value}"
            log.warning(
                "%s: %s is used, and %s=%s on line %d is not", self.where(key), used, key, value, line
            )
        else:
            self.options[key] = Option(value, line)

    def override(self, values: Mapping[str, object]) -> None:
        for key, value in values.items():
            if value is not None:
                self.options[key] = Option(str(value), self.options[key].line if key in self else self.line)

    def __contains__(self, key: str) -> bool:
        return key in self.options

    def where(self, key: str | None = None) -> str:
        """Such as "net.cfg:84 [yolo]": the key's line if it is present, or else the header's."""
        line = self.options[key].line if key in self.options else self.line
        return f"{self.path}:{line} [{self.kind}]"

    def error(self, message: str, key: str | None = None) -> DarknetError:
        return self.error_type(f"{self.where(key)}: {message}")

    def text(self, key: str, default: Any = REQUIRED) -> str:
        if not self._present(key, default):
            return default
        return self.options[key].value.rstrip(", \t").strip("\"'")

    def choice(self, key: str, options: Collection[str], default: Any = REQUIRED) -> str:
        if not self._present(key, default):
            return default
        value = self.text(key).lower()
        if value not in options:
            hint = _nearest(value, options)
            raise self._bad_value(key, f"is not supported{hint}; choose from {', '.join(options)}")
        return value

    def numbers(self, key: str, default: Any = REQUIRED) -> tuple[float, ...]:
        if not self._present(key, default):
            return default
        return tuple(self._parse_number(key, item.strip()) for item in self.text(key).split(","))

    def integers(self, key: str, default: Any = REQUIRED) -> tuple[int, ...]:
        if not self._present(key, default):
            return default
        return tuple(self._whole(key, value) for value in self.numbers(key))

    def number(
        self, key: str, default: Any = REQUIRED, *, low: float | None = None, high: float | None = None
    ) -> float:
        if not self._present(key, default):
            return default
        value, *surplus = self.numbers(key)
        if surplus:
            raise self._bad_value(key, "should be one number, with no comma; decimals take a point")
        if low is not None and value < low:
            raise self._bad_value(key, f"is too small; the least is {low}")
        if high is not None and value > high:
            raise self._bad_value(key, f"is too large; the most is {high}")
        return value

    def integer(
        self, key: str, default: Any = REQUIRED, *, low: int | None = None, high: int | None = None
    ) -> int:
        if not self._present(key, default):
            return default
        return self._whole(key, self.number(key, low=low, high=high))

    def ignore(self, *keys: str) -> None:
        """These keys are known, and have no effect."""
        self._asked.update(keys)

    def refuse(self, **harmless: float | None) -> None:
        """C acts on these keys and we cannot. Each may only be absent or have its harmless value, if any."""
        for key, value in harmless.items():
            if self._present(key, None) and (value is None or self.number(key) != value):
                remedy = "remove the line" if value is None else f"remove the line or set {key}={value}"
                raise self._bad_value(key, f"changes what Darknet computes, and is not supported; {remedy}")

    def require_read(self, keys: Iterable[str]) -> None:
        """Raise for the first of these keys that was never asked for."""
        for key in keys:
            if key not in self._asked:
                raise self.error(f"there is no key {key} to set{_nearest(key, self._asked)}")

    def warn_unread(self) -> None:
        """Warn of each key that was never asked for, which is most often a typing error."""
        for key in [key for key in self.options if key not in self._asked]:
            log.warning("%s: unknown key %s is ignored%s", self.where(key), key, _nearest(key, self._asked))

    def _present(self, key: str, default: Any) -> bool:
        self._asked.add(key)
        if key not in self.options and default is REQUIRED:
            typos = difflib.get_close_matches(key, self.options.keys() - self._asked, n=1, cutoff=0.75)
            hint = f" (line {self.options[typos[0]].line} has {typos[0]})" if typos else ""
            raise self.error(f"{key} is missing{hint}; add a line {key}=...")
        return key in self.options

    def _parse_number(self, key: str, item: str) -> float:
        if NUMBER.fullmatch(item):
            if abs(float(item)) > MAX_NUMBER:
                raise self._bad_value(key, "is too large for a 32-bit float")
            return float(item)
        if not item:
            raise self._bad_value(key, "lacks a number; write one, or remove the spare comma or the line")
        joined = "".join(item.split())
        if all(NUMBER.fullmatch(part) for part in item.split()):
            raise self._bad_value(
                key, f"is ambiguous: Darknet would read {item!r} as {joined}; add a comma or remove the space"
            )
        if NUMBER.fullmatch(joined):  # "- 1"
            return self._parse_number(key, joined)
        raise self._bad_value(key, f"holds {item[:40]!r}, which is not a number")

    def _whole(self, key: str, value: float) -> int:
        if not value.is_integer():
            raise self._bad_value(key, f"holds {value}, where a whole number is needed")
        if abs(value) > MAX_INTEGER:
            raise self._bad_value(key, f"is too large; the most is {MAX_INTEGER}")
        return int(value)

    def _bad_value(self, key: str, complaint: str) -> DarknetError:
        return self.error(f"{key}={self.options[key].value[:200]} {complaint}", key)


def _nearest(word: str, known: Collection[str]) -> str:
    matches = difflib.get_close_matches(word, known, n=1)
    return f" (did you mean {matches[0]}?)" if matches else ""


def parse_lines(
    path: Path, grammar: pp.ParserElement, expected: str, error: type[DarknetError]
) -> Iterator[tuple[int, dict[str, str]]]:
    """The number and the named parts of each line that says something."""

    @cache  # a deep net repeats a few dozen lines
    def parse(line: str) -> dict[str, str]:
        return grammar.parse_string(line, parse_all=True).as_dict()

    for number, line in enumerate(read_lines(path, expected, error, MAX_BYTES), 1):
        try:
            parts = parse(line)
        except pp.ParseException:
            if looks_like(path) not in (expected, "text"):
                raise error(wrong_kind(path, expected)) from None
            raise error(
                f"{path}:{number}: cannot read {line[:60]!r} in {expected}; "
                "write options as key=value, and start a comment with #"
            ) from None
        if parts:
            yield number, parts


def read_cfg(path: StrPath) -> list[Section]:
    """The file's sections: [net] first, and then one for each layer."""
    path = Path(path)
    sections: list[Section] = []
    for number, parts in parse_lines(path, LINE, "a .cfg file", CfgError):
        if not sections and parts.get("kind") not in ("net", "network"):
            if looks_like(path) not in ("a .cfg file", "text"):
                break
            raise CfgError(f"{path}:{number}: a cfg must begin with [net]; put that line above this one")
        if "kind" in parts:
            sections.append(Section(parts["kind"], path, number))
        else:
            sections[-1].add(parts["key"], parts.get("value", "").strip(), number)
        if len(sections) > MAX_LAYERS + 1:
            raise sections[-1].error(f"the net is over the limit of {MAX_LAYERS} layers")
    if not sections:
        raise CfgError(f"{wrong_kind(path, 'a .cfg file')}: it has no [net] section")
    return sections


def edit_cfg(path: StrPath, changes: Mapping[Section, Mapping[str, object]]) -> str:
    """The file's text with these options set. Every other line stays as it is."""
    lines = read_lines(path, "a .cfg file", CfgError, MAX_BYTES)
    for section, options in changes.items():
        for key, value in options.items():
            if key in section:
                lines[section.options[key].line - 1] = f"{key}={value}"
            else:
                lines[section.line - 1] += f"\n{key}={value}"
    return "\n".join(lines).removesuffix("\n") + "\n"
