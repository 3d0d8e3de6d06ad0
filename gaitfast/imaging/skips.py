"""What preparing leaves out, and why."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from gaitfast.core.names import printable

BLANK = "blank"
_FORMULA_STARTS = ("=", "+", "-", "@", '"', " ")


@dataclass(frozen=True)
class Skip:
    """A frame, walk, folder or file that is not in the store."""

    kind: str
    where: str
    cause: str


class UnusableFrame(Exception):
    """One frame or file can't be used. The message is the cause, worded alike for all such."""


def write_skips(path: Path, skips: Iterable[Skip]) -> None:
    """A line for each, with tabs between the fields, none of which a spreadsheet takes for a formula."""
    with path.open("w", encoding="utf-8") as file:
        for skip in skips:
            where = f"./{skip.where}" if skip.where.startswith(_FORMULA_STARTS) else skip.where
            file.write(f"{skip.kind}\t{printable(where)}\t{printable(skip.cause)}\n")


def summarise(skips: Iterable[Skip]) -> list[str]:
    """A line for each cause, with a count and an example."""
    counts: Counter[tuple[str, str]] = Counter()
    examples: dict[tuple[str, str], str] = {}
    for skip in skips:
        counts[skip.kind, skip.cause] += 1
        examples.setdefault((skip.kind, skip.cause), skip.where)
    return [
        printable(
            f"{count:,} {kind}s: {cause}, such as {examples[kind, cause]}"
            if count > 1
            else f"1 {kind}: {cause}: {examples[kind, cause]}"
        )
        for (kind, cause), count in counts.items()
    ]
