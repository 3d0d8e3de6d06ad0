"""Reads subject, condition and view from paths."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from gaitfast.core.names import natural_key, printable
from gaitfast.data.entries import Entry, Folder
from gaitfast.errors import GaitfastError
from gaitfast.imaging.align import MIN_FRAMES

Labels = tuple[str, str, str]  # subject, condition, view

MASK_FOLDERS = {"masks", "silhouettes"}
_ROLE_FOLDERS = MASK_FOLDERS | {"frames", "images"}
_KNOWN_NAME_WORTH = 4  # files that fit a generic layout: the CMU faces' three sizes, wrapped twice, fit one


@dataclass(frozen=True)
class Layout:
    """A way to name walks. Any number of folders may wrap them.

    Attributes:
        example: shown to users whose source fits no layout.
        pattern: matches the end of a path, with named groups.
        condition, view: filled in from those groups, as by `str.format`.
        generic: it fits any names. Others fit it too inside a wrapping folder, so it counts less.
    """

    example: str
    pattern: str
    condition: str = "{condition}"
    view: str = "{view}"
    generic: bool = False

    def labels(self, path: str) -> Labels | None:
        match = self._regex.search(path)
        return match and (match["subject"], self.condition.format_map(match), self.view.format_map(match))

    @cached_property
    def _regex(self) -> re.Pattern[str]:
        return re.compile(f"(?:^|/){self.pattern}$", re.IGNORECASE)

    @property
    def has_folders(self) -> bool:
        return "/" in self.example


@dataclass(frozen=True)
class Labelled:
    """Entries sorted into walks by one layout, and those that are out of place."""

    layout: Layout | None = None
    copies: dict[Labels, list[Entry]] = field(default_factory=dict)
    strays: list[Entry] = field(default_factory=list)

    @property
    def score(self) -> tuple[int, bool]:
        """How much of a source this explains. A few thumbnails in a folder count for nothing."""
        firsts = (entry for entry, *_ in self.copies.values())
        files = sum(e.count for e in firsts if e.count >= MIN_FRAMES or not isinstance(e, Folder))
        if self.layout is None:
            return 0, False
        return files * (1 if self.layout.generic else _KNOWN_NAME_WORTH), True

    def walks(self) -> dict[Labels, Entry]:
        for labels, (entry, *others) in self.copies.items():
            if others:
                both = printable(f"{entry.path} and {others[0].path}")
                raise GaitfastError(
                    f"{both} are both the walk {'/'.join(labels)}. "
                    "Prepare one copy at a time, or name the walks in a manifest."
                )
        return {labels: entry for labels, (entry,) in self.copies.items()}


def label(entries: Iterable[Entry], layouts: Sequence[Layout]) -> Labelled:
    """Picks the layout, and the depth in the source, that explain the most walks."""
    entries = sorted(entries, key=lambda entry: entry.path)
    readings: dict[tuple[int, int], dict[Labels, list[Entry]]] = defaultdict(lambda: defaultdict(list))
    for entry in entries:
        parts = [part for part in printable(entry.path).split("/") if part.lower() not in _ROLE_FOLDERS]
        path = "/".join(parts)
        for index, layout in enumerate(layouts):
            if labels := layout.labels(path):
                readings[index, len(parts) if layout.has_folders else 0][labels].append(entry)
    if not readings:
        return Labelled(strays=entries)

    def merit(key: tuple[int, int]) -> tuple[int, ...]:
        index, depth = key
        several = len({subject for subject, _, _ in readings[key]}) > 1  # a lone one may be a wrapping folder
        return (1 if layouts[index].generic else 2) * len(readings[key]), several, -depth, -index

    best = max(readings, key=merit)
    placed = {id(entry) for copies in readings[best].values() for entry in copies}
    return Labelled(layouts[best[0]], dict(readings[best]), [e for e in entries if id(e) not in placed])


def holds_masks(folder: Entry) -> bool:
    roles = [part for part in folder.path.lower().split("/") if part in _ROLE_FOLDERS]
    return bool(roles) and roles[-1] in MASK_FOLDERS


def walk_order(labels: Labels) -> list[object]:
    return [*map(natural_key, labels), labels]
