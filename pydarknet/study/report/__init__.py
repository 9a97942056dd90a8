"""`detector map -report` and `-json`: the files that show where a detector fails."""

import json
from pathlib import Path

from pydarknet.detection.report import Json
from pydarknet.errors import DarknetError, log
from pydarknet.formats.writing import atomic_write, check_outputs, make_folder
from pydarknet.study.report.page import as_page


def check_report_files(page: Path | None, data: Path | None) -> None:
    """Find out before the work whether both can be written."""
    if page and data and page.resolve() == data.resolve():
        raise DarknetError(f"-report and -json both name {page}; give each a file of its own")
    check_outputs([page], own=b"<title>pydarknet report", remedy="give -report another name")
    check_outputs([data], own=rb'\A\{"format": \d+, "map"', remedy="give -json another name")
    for path in page, data:
        if path and not path.exists():
            make_folder(path.parent)


def write_report_files(report: Json, page: Path | None, data: Path | None) -> None:
    for path, as_text in (data, json.dumps), (page, as_page):
        if path:
            with atomic_write(path) as file:
                file.write(as_text(report).encode())
            log.info("Saved %s", path)
