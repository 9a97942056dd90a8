"""The ways in which editors and shells save one text, and the settings of the property tests."""

from hypothesis import HealthCheck, settings

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)

RESAVINGS = {
    "plain": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "joined files with marks": lambda text: b"".join(
        line.encode("utf-8-sig") for line in text.splitlines(True)
    ),
    "powershell": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode("utf-16-le"),
    "utf-16 big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \n\n")).encode(),
    "stray spaces": lambda text: (" " + text.replace("\n", " \t\n  ")).encode(),
    "no final newline": lambda text: text.rstrip("\n").encode(),
}
