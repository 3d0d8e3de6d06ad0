"""How protocols name subjects, conditions and views: whole, by a range of numbers, or by a wildcard."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

_RANGE = re.compile(r"(\d{1,18})\.\.(\d{1,18})(?: by ([1-9]\d{0,17}))?")


def select(labels: Iterable[str], entries: Sequence[str] | None) -> set[str]:
    """The labels that some entry names, such as "nm-01", "001..074", "1..99 by 2" or "nm-*". None is all."""
    labels = set(labels)
    if entries is None:
        return labels
    selected = labels & set(entries)
    for entry in set(entries) - labels:
        if span := _RANGE.fullmatch(entry):
            numbers = range(int(span[1]), int(span[2]) + 1, int(span[3] or 1))
            selected |= {label for label in labels if label.isdecimal() and int(label) in numbers}
        elif not is_plain(entry):
            selected |= {label for label in labels if fnmatchcase(label, entry)}
    return selected


def is_plain(entry: str) -> bool:
    """Whether the entry stands for one label."""
    return not re.search(r"[*?\[]|\.\.", entry)


def sample(labels: Iterable[str], limit: int = 10) -> str:
    """The first few, for a message."""
    distinct = list(dict.fromkeys(labels))
    return ", ".join(distinct[:limit]) + (f" … ({len(distinct)} in all)" if len(distinct) > limit else "")
