"""A table of text, for the terminal, the report and CSV files."""

from dataclasses import dataclass

BLANK = "–"


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    labels: int = 1  # the leading columns that aren't numbers
    note: str = ""
