"""Figures as CSV, which a spreadsheet opens without running anything."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from gaitfast.core.files import PathLike, check_replaceable, write_result
from gaitfast.core.tables import BLANK, Table
from gaitfast.evaluation.results import Evaluation

HEADER = (
    *("method", "protocol", "probe_set", "metric", "probe_view", "gallery_view"),
    *("value", "low", "high", "chance", "probes", "gallery_subjects", "gallery_walks"),
)
TABLES_HEADER = ("table", "row", "column", "figure")
CsvRow = Sequence[str | float | None]


def as_csv(rows: Iterable[CsvRow]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([_inert(cell) for cell in row] for row in rows)
    return text.getvalue().encode("utf-8-sig", "replace")  # Excel takes UTF-8 only with its mark


def _inert(cell: str | float | None) -> str | float | None:
    if isinstance(cell, str):
        return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
    return cell and round(cell, 4)


def evaluation_csv(evaluation: Evaluation) -> bytes:
    rows = ((evaluation.method, evaluation.protocol, *row) for row in _figures(evaluation))
    return as_csv([HEADER, *(row + (None,) * (len(HEADER) - len(row)) for row in rows)])


def check_csv(path: PathLike) -> None:
    """Refuses a path that `write_csv` would refuse, so that a long evaluation needn't run first."""
    check_replaceable(Path(path), as_csv([HEADER]))


def write_csv(evaluation: Evaluation, path: PathLike) -> None:
    """One figure a row. It replaces only a file that it wrote."""
    write_result(Path(path), evaluation_csv(evaluation), as_csv([HEADER]))


def check_tables_csv(path: Path) -> None:
    check_replaceable(path, as_csv([TABLES_HEADER]))


def write_tables_csv(tables: Iterable[Table], path: Path) -> None:
    """One cell a row, as it is printed."""
    rows = [
        (table.title, label, column, cell)
        for table in tables
        for label, *cells in table.rows
        for column, cell in zip(table.header[1:], cells, strict=True)
        if cell != BLANK
    ]
    write_result(path, as_csv([TABLES_HEADER, *rows]), as_csv([TABLES_HEADER]))


def _figures(evaluation: Evaluation) -> Iterator[CsvRow]:
    for name, figure in evaluation.probe_sets.items():
        sizes = (figure.probes, figure.gallery_subjects, figure.gallery_walks)
        for metric, each in figure.metrics.items():
            values = (each.value, each.low, each.high, each.chance) if each else (None,) * 4
            yield name, metric, None, None, *values, *sizes
        for score, part in evaluation.parts.items():
            yield name, f"rank-1 by {score}", None, None, part[name], None, None, figure.chance, *sizes
        for probe_view, row in figure.cells.items():
            yield from ((name, "rank-1", probe_view, view, value) for view, value in row.items())
    for view, errors in evaluation.rotation.items():
        yield from (("rotation", metric, None, view, value) for metric, value in errors.items())
    yield from (("completion", metric, None, None, value) for metric, value in evaluation.completion.items())
