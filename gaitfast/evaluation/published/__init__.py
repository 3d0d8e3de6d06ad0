"""The papers' tables as data: the published rows, and which of our figures belongs in each column."""

import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from gaitfast.core.schema import Schema, validate
from gaitfast.core.tables import BLANK, Table
from gaitfast.errors import GaitfastError
from gaitfast.evaluation.results import Evaluation
from gaitfast.protocols.labels import select
from gaitfast.protocols.protocol import Names, load_protocol

OURS = "gaitfast"


class Column(Schema):
    """A figure of one model. With views it is the mean over those cells of the view matrix."""

    label: str
    probe_set: str | None = None
    metric: str = "rank-1"
    views: Names | None = None
    gallery_views: Names | None = None
    variant: str | None = None  # of the block's protocol
    settings: dict[str, Any] | None = None

    def protocol(self, base: str) -> str:
        return f"{base}:{self.variant}" if self.variant else base

    def read(self, evaluation: Evaluation, metric: str) -> float | None:
        if self.probe_set is None:
            errors = evaluation.rotation.get(self.variant, {}) if self.variant else evaluation.completion
            return errors.get(metric)
        if (figure := evaluation.probe_sets.get(self.probe_set)) is None:
            return None
        if self.views is None and self.gallery_views is None:
            return estimate.value if (estimate := figure.metrics.get(metric)) else None
        rows = [figure.cells[view] for view in select(figure.cells, self.views)]
        cells = [row[view] for row in rows for view in select(row, self.gallery_views)]
        return fmean(cells) if cells else None


# The figure under a protocol, in a column, of a metric; or None if it wasn't measured.
FigureReader = Callable[[str, Column, str], float | None]


class Block(Schema):
    title: str
    protocols: Names  # each gives a row of ours
    repeats: bool = False  # they give one row instead: their mean ± standard deviation
    related: Names | None = None  # protocols with the same test, whose reports show the block too
    upright: bool = False  # the columns are printed as rows
    decimals: int = 1
    columns: list[Column]
    yardsticks: dict[str, str] | None = None  # further rows of ours: label, and metric
    published: dict[str, list[str]] | None = None  # as printed

    def our_rows(self, label: str, protocols: list[str], read: FigureReader) -> list[list[str]]:
        """A row names its protocol, unless that is all that the block has."""
        groups = [protocols] if self.repeats else [[protocol] for protocol in protocols]
        rows = []
        for group in groups:
            name = label if group == self.protocols else f"{label}, {group[0]}"
            for row, metric in {name: None, **(self.yardsticks or {})}.items():
                rows.append([row, *(self._cell(group, column, metric, read) for column in self.columns)])
        return rows

    def table(self, title: str, ours: list[list[str]], note: str) -> Table:
        header = ["Method", *(column.label for column in self.columns)]
        rows = [[name, *figures] for name, figures in (self.published or {}).items()] + ours
        if self.upright:
            header, *rows = map(list, zip(["", *header[1:]], *rows, strict=True))
        return Table(f"{title}: {self.title}", header, rows, note=note)

    def _cell(self, protocols: list[str], column: Column, metric: str | None, read: FigureReader) -> str:
        figures = (read(protocol, column, metric or column.metric) for protocol in protocols)
        if not (known := [figure for figure in figures if figure is not None]):
            return BLANK
        spread = f" ± {stdev(known):.{self.decimals}f}" if len(known) > 1 else ""
        return f"{fmean(known):.{self.decimals}f}{spread}"


class PaperTable(Schema):
    title: str
    method: str
    note: str = ""
    timed: bool = False  # its figures are times a frame
    blocks: list[Block]

    def lay_out(self, rows: list[tuple[Block, list[list[str]]]]) -> list[Table]:
        """The note follows the last block."""
        return [block.table(self.title, ours, self.note * (block is rows[-1][0])) for block, ours in rows]


def table_names() -> list[str]:
    return sorted(file.stem for file in Path(__file__).parent.glob("*.toml"))


def load_table(name: str) -> PaperTable:
    if name not in table_names():
        raise GaitfastError(f"No table '{name}'. Choose from: {', '.join(table_names())}.")
    file = Path(__file__).with_name(f"{name}.toml")
    return validate(PaperTable, tomllib.loads(file.read_text("utf-8")), f"{file} is damaged")


def comparisons(evaluation: Evaluation) -> Iterator[Table]:
    """The published tables that were measured under this evaluation's protocol, with its figures in a row."""
    for table in map(load_table, table_names()):
        rows = [(block, _beside(block, evaluation)) for block in table.blocks if block.published]
        yield from table.lay_out([(block, ours) for block, ours in rows if ours])


def _beside(block: Block, evaluation: Evaluation) -> list[list[str]]:
    name, run = evaluation.protocol, evaluation.sources.run
    listed = name in block.protocols + (block.related or [])
    if not listed or load_protocol(name) != evaluation.sources.protocol:  # a user's file may bear its name
        return []
    # Of the columns whose settings the run has, it belongs in those that name the most.
    settings = vars(run.record.settings) if run else {}
    fitting = [column for column in block.columns if (column.settings or {}).items() <= settings.items()]
    closest = max((len(column.settings or {}) for column in fitting), default=0)

    def read(protocol: str, column: Column, metric: str) -> float | None:
        fits = column in fitting and len(column.settings or {}) == closest
        return column.read(evaluation, metric) if fits else None

    rows = block.our_rows(f"{OURS} {evaluation.method}", [name], read)
    return rows if set(rows[0][1:]) != {BLANK} else []
