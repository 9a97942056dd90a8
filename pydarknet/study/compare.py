"""Several runs' histories, side by side: one chart and one table."""

import csv
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from pydarknet.errors import DataError
from pydarknet.formats.files import MIB, read_lines
from pydarknet.training.chart import Columns, best_of, measured, metric_of
from pydarknet.training.classifier import ClassifierTask
from pydarknet.training.detector import DetectorTask
from pydarknet.training.history import COLUMNS

MAX_BYTES = 1000 * MIB
EXPECTED = "a history_NAME.csv from the backup folder"
# Other columns are skipped.
KNOWN = {name.lower(): name for name in (*COLUMNS, DetectorTask.metric, ClassifierTask.metric)}


def read_history(path: Path) -> Columns:
    """The columns that hold a number. Spreadsheets may use `;` or tabs, and decimal commas."""
    lines = read_lines(path, EXPECTED, DataError, MAX_BYTES)
    start = next(
        (n for n, line in enumerate(lines) if "iteration" in line.lower() and "average" in line.lower()), 0
    )
    reader = csv.reader(lines[start:], delimiter=max(",;\t", key="".join(lines[start : start + 1]).count))
    try:
        rows = [(start + reader.line_num, row) for row in reader if any(row)]
    except csv.Error as error:
        raise DataError(f"{path}:{start + reader.line_num}: {error}; give {EXPECTED}") from None
    names = [KNOWN.get(name.strip().lower().replace(" ", "_"), "") for name in rows.pop(0)[1]] if rows else []
    if not {"iteration", "average"} <= set(names):
        raise DataError(f"{path} has no columns called iteration and average; give {EXPECTED}")

    table = np.full((len(rows), len(names)), math.nan)
    for values, (line, row) in zip(table, rows, strict=True):
        if any(row[len(names) :]):
            raise DataError(f"{path}:{line}: {len(row)} cells, but the heading has {len(names)}")
        for column, (name, cell) in enumerate(zip(names, row, strict=False)):
            try:
                values[column] = _number(cell.strip()) if name else math.nan
            except ValueError:
                raise DataError(f"{path}:{line}: {name} is {cell[:40]!r}, which is not a number") from None
    table = table[np.argsort(table[:, names.index("iteration")], kind="stable")]
    columns = {name: values for name, values in zip(names, table.T, strict=True) if np.isfinite(values).any()}
    if not {"iteration", "average"} <= set(columns):
        raise DataError(f"{path} has no iterations yet")
    return columns


def _number(cell: str) -> float:
    if not cell:
        return math.nan
    return float(cell.removesuffix("%").replace(",", ".")) / (100 if cell.endswith("%") else 1)


def name_runs(paths: Sequence[Path]) -> list[str]:
    """NAME for history_NAME.csv, or the paths if those names would repeat."""
    names = [path.stem.removeprefix("history_") for path in paths]
    return names if len(set(names)) == len(names) else list(map(str, paths))


def table(runs: Mapping[str, Columns]) -> str:
    metric = next(filter(None, map(metric_of, runs.values())), "mAP")
    rows = [
        ["run", "iterations", "average loss", "validation loss", f"last {metric}", f"best {metric}", "at"]
    ]
    for name, columns in runs.items():
        iterations, averages = measured(columns, "average")
        row = [name, f"{iterations[-1]:.0f}", f"{averages[-1]:.4g}"]
        row.append(f"{measured(columns, 'valid_loss')[1][-1]:.4g}" if "valid_loss" in columns else "-")
        if metric in columns:
            at, best = best_of(columns, metric)
            row += [f"{measured(columns, metric)[1][-1]:.2%}", f"{best:.2%}", f"{at:.0f}"]
        else:
            row += ["-"] * 3
        rows.append(row)
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join("  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows)
