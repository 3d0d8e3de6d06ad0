"""Figures as CSV, which a spreadsheet opens without running anything."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from gaitfast.core.files import PathLike, check_replaceable, write_result
from gaitfast.core.tables import BLANK, Table
from gaitfast.errors import GaitfastError
from gaitfast.evaluation.comparing import Comparison
from gaitfast.evaluation.evaluating import SUBMITTED_RANKS
from gaitfast.evaluation.results import Evaluation

FIGURE_COLUMNS = (
    *("method", "protocol", "probe_set", "metric", "probe_view", "gallery_view"),
    *("value", "low", "high", "chance", "probes", "gallery_subjects", "gallery_walks"),
)
HEADER = (*FIGURE_COLUMNS, "run", "seed")
SUBMISSION_HEADER = ("videoId", *(f"rank{rank}" for rank in range(1, SUBMITTED_RANKS + 1)))
TABLES_HEADER = ("table", "row", "column", "figure")
CsvRow = Sequence[str | float | None]


def as_csv(rows: Iterable[CsvRow], for_excel: bool = True) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\r\n" if for_excel else "\n").writerows(
        [_inert(cell) for cell in row] for row in rows
    )
    return text.getvalue().encode("utf-8-sig" if for_excel else "utf-8", "replace")  # Excel needs the mark


def _inert(cell: str | float | None) -> str | float | None:
    if isinstance(cell, str):
        return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
    return cell and round(cell, 4)


def evaluation_csv(result: Evaluation | Comparison) -> bytes:
    rows: list[CsvRow] = [HEADER]
    for each in result.evaluations.values() if isinstance(result, Comparison) else [result]:
        for figure in [
            *_figures(each),
            *(_differences(result, each.run) if isinstance(result, Comparison) else ()),
        ]:
            row = (each.method, each.protocol, *figure)
            rows.append((*row, *[None] * (len(FIGURE_COLUMNS) - len(row)), each.run, each.seed))
    return as_csv(rows)


def check_csv(path: PathLike) -> None:
    """Refuses a path that `write_csv` would refuse, so that a long evaluation needn't run first."""
    check_replaceable(Path(path), as_csv([FIGURE_COLUMNS]).rstrip())


def write_csv(evaluation: Evaluation | Comparison, path: PathLike) -> None:
    """One figure a row. It replaces only a file that it wrote."""
    write_result(Path(path), evaluation_csv(evaluation), as_csv([FIGURE_COLUMNS]).rstrip())


def check_submission(path: PathLike) -> None:
    check_replaceable(Path(path), as_csv([SUBMISSION_HEADER], for_excel=False))


def write_submission(evaluation: Evaluation, path: PathLike) -> None:
    """The file for GREW's server: each unlabelled probe, and the subjects of its 20 nearest gallery walks."""
    if not evaluation.submission:
        raise GaitfastError(
            f"{evaluation.protocol} finds no unlabelled probes here, so there is nothing to submit."
        )
    rows = [
        [probe, *(int(subject) if subject.isdecimal() else subject for subject in subjects)]
        + [None] * (SUBMITTED_RANKS - len(subjects))
        for probe, subjects in evaluation.submission.items()
    ]
    opening = as_csv([SUBMISSION_HEADER], for_excel=False)
    write_result(Path(path), opening + as_csv(rows, for_excel=False), opening)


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


def _differences(comparison: Comparison, run: str) -> Iterator[CsvRow]:
    for name, gaps in comparison.differences.get(run, {}).items():
        for metric, gap in gaps.items():
            yield name, f"{metric} minus {comparison.first.run}", None, None, gap.value, gap.low, gap.high
