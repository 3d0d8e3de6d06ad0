"""How protocols name subjects, conditions and views: whole, by a range of numbers, or by a wildcard."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

_RANGE = re.compile(r"(\d{1,18})\.\.(\d{1,18})(?: by ([1-9]\d{0,17}))?")
_APPEARANCES = {
    r"f[nsq]\d\d": "plain",  # CASIA-C's normal, slow and fast walks
    r"s[13]-1[0-2]": "bag or hat",  # FVG's; each of its sessions is on another day
    r"s2-0[7-9]": "other clothes",
}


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


def appearance_of(condition: str) -> str:
    """What walks in a condition share if they are in the same clothes and carry the same things.

    That is the condition without its closing number, so "nm" for nm-01 and nm-02, unless a data set is known
    to number its conditions otherwise.
    """
    known = (name for pattern, name in _APPEARANCES.items() if re.fullmatch(pattern, condition))
    return next(known, re.sub(r"\d+$", "", condition))
