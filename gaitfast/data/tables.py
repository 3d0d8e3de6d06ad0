"""Parses a manifest: a table with a row for each walk, as a spreadsheet may have saved it."""

import csv
import io
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from gaitfast.core.names import printable
from gaitfast.data.layouts import Labels
from gaitfast.errors import GaitfastError

COLUMNS = ("path", "subject", "condition", "view")
MASKS_COLUMN = "masks"

_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 20  # above the header


class NotAManifest(GaitfastError):
    """A table without a manifest's header."""


class Row(NamedTuple):
    """Paths are as written, but with forward slashes. `masks` may be empty."""

    line: int
    labels: Labels
    path: str
    masks: str


def parse_manifest(data: bytes, name: str) -> list[Row]:
    """Every cell stays text: 001 is not 1."""
    try:
        lines = io.StringIO(data.decode("utf-8-sig"), newline="").readlines()
    except UnicodeDecodeError as error:
        raise NotAManifest(f"{name} isn't UTF-8 text. Save it as 'CSV UTF-8'.") from error
    start, delimiter, header = _find_header(lines, name)
    for column in (*COLUMNS, MASKS_COLUMN):
        if header.count(column) > 1:
            raise GaitfastError(f"{name} has two columns named {column}.")
    rows: dict[Labels, Row] = {}
    for line, cells in _records(lines, start + 1, delimiter, name):
        if not any(cells) or [cell.lower() for cell in cells] == header:
            continue
        row = _row(line, header, cells, name)
        if (first := rows.setdefault(row.labels, row))[1:] != row[1:]:
            raise GaitfastError(
                f"{name}, lines {first.line} and {line}: both are the walk {'/'.join(row.labels)}. Give each "
                "walk one row, which names its folder or file, and a condition of its own."
            )
    if not rows:
        raise GaitfastError(f"{name} has no rows below its header.")
    return list(rows.values())


def _find_header(lines: list[str], name: str) -> tuple[int, str, list[str]]:
    """The index of its line, the delimiter, and the columns' names in lower case."""
    readings = [
        (index, delimiter, [cell.strip().strip('"').strip().lower() for cell in line.split(delimiter)])
        for index, line in enumerate(islice(lines, _MAX_TITLE_LINES + 1))
        for delimiter in _DELIMITERS
    ]
    index, delimiter, header = max(readings, key=lambda r: len({*COLUMNS} & {*r[2]}), default=(0, ",", []))
    if missing := [column for column in COLUMNS if column not in header]:
        found = printable(", ".join(header)[:200]) or "nothing"
        raise NotAManifest(
            f"{name} has no column named {' or '.join(missing)}: its header has {found}. "
            f"A manifest needs {', '.join(COLUMNS)}."
        )
    _, cells = next(
        _records(lines[: index + 1], index, delimiter, name)
    )  # a quoted name may hold the delimiter
    header = [cell.lower() for cell in cells]
    if not {*COLUMNS} <= {*header}:
        raise GaitfastError(f"{name}, line {index + 1}: the header's quotes don't pair up.")
    return index, delimiter, header


def _records(lines: list[str], start: int, delimiter: str, name: str) -> Iterator[tuple[int, list[str]]]:
    """Each record from `lines[start]` on, with the number of its first line."""
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise GaitfastError(f"{name}, line {line}: {printable(str(error))}. Check its quotes.") from error


def _row(line: int, header: list[str], cells: list[str], name: str) -> Row:
    if any(cells[len(header) :]):
        raise GaitfastError(
            f"{name}, line {line}: more cells than the header has. Put quotes around a cell that holds the "
            "delimiter."
        )
    named = dict(zip(header, cells, strict=False))
    if empty := [column for column in COLUMNS if not named.get(column)]:
        raise GaitfastError(f"{name}, line {line}: no {' or '.join(empty)}. Fill in the row, or remove it.")
    subject, condition, view = (printable(named[column]) for column in COLUMNS[1:])
    path, masks = (named.get(column, "").replace("\\", "/") for column in ("path", MASKS_COLUMN))
    return Row(line, (subject, condition, view), path, masks)
