"""Reads subject, condition and view from paths, and refuses a tree whose levels could mean something else."""

import glob
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import Self

from gaitfast.core.names import natural_key, printable
from gaitfast.data.roles import TRAINING, LevelNames, are_words, doubt_about, likely_roles, meaning_of, some
from gaitfast.data.sources import Entry, File, Folder
from gaitfast.errors import GaitfastError
from gaitfast.imaging.align import MIN_FRAMES

Labels = tuple[str, str, str]  # subject, condition, view

LEVELS = ("subject", "condition", "view", "skip")
NUMBERED = "/"  # in place of a condition: 01, 02 and so on for each subject, in the order of the paths
MASK_FOLDERS = {"masks", "silhouettes"}
_ROLE_FOLDERS = MASK_FOLDERS | {"frames", "images"}
_KNOWN_NAME_WORTH = 4  # files that fit a generic layout: the CMU faces' three sizes, wrapped twice, fit one
_MAX_READINGS = 6


@dataclass(frozen=True)
class Layout:
    """A way to name walks. Any number of folders may wrap them.

    Attributes:
        example: shown to users whose source fits no layout.
        pattern: matches the end of a path, with named groups.
        condition, view, subject: filled in from those groups, as by `str.format`.
        levels: for a generic layout, which fits any names, what each of the path's last levels is.
        stated: the user gave the levels.
        branches: the layouts of the tree's other parts, which may lie at other depths.
        signs: patterns that must each occur in some path, where other trees could fit it too.
        worth: how many folders one walk explains, against one for a generic layout that fits them too.
        split: the name of the data set's split file, which goes into the store if it lies with the data.
    """

    example: str
    pattern: str
    condition: str = "{condition}"
    view: str = "{view}"
    subject: str = "{subject}"
    levels: tuple[str, ...] = ()
    stated: bool = False
    branches: tuple["Layout", ...] = ()
    signs: tuple[str, ...] = ()
    worth: int = 2
    split: str = ""

    @classmethod
    def generic(cls, levels: str, suffix: str = "") -> Self:
        """From text such as "subject/condition". With a `suffix`, the last level is a file's name."""
        roles = tuple(levels.strip("/").split("/"))
        if "subject" not in roles or not {*roles} <= {*LEVELS}:
            raise GaitfastError(
                f"--levels takes {', '.join(LEVELS)} with slashes between them, and subject at least once, "
                f"such as skip/subject/condition; not {levels!r}."
            )
        pattern = "/".join(f"(?P<level{n}>[^/]+)" for n in range(len(roles))) + (r"\.\w+" if suffix else "")
        subject, condition, view = (
            "-".join(f"{{level{n}}}" for n, role in enumerate(roles) if role == wanted)
            for wanted in LEVELS[:3]
        )
        return cls(levels + suffix, pattern, condition or "1", view or "000", subject, roles, worth=1)

    def labels(self, path: str) -> Labels | None:
        if not (match := self._regex.search(path)):
            return next(filter(None, (branch.labels(path) for branch in self.branches)), None)
        return self.subject.format_map(match), self.condition.format_map(match), self.view.format_map(match)

    def has_signs_in(self, entries: Sequence[Entry]) -> bool:
        return all(any(re.search(sign, entry.path) for entry in entries) for sign in self.signs)

    @cached_property
    def _regex(self) -> re.Pattern[str]:
        return re.compile(f"(?:^|/){self.pattern}$", re.IGNORECASE)

    @property
    def depth(self) -> int:
        """How many levels of a path it names."""
        return len(self.levels) or self.example.count("/") + 1


@dataclass(frozen=True)
class Labelled:
    """Entries sorted into walks by one layout, and those that are out of place.

    Attributes:
        doubt: why the labels may be wrong, if they may.
    """

    layout: Layout | None = None
    copies: dict[Labels, list[Entry]] = field(default_factory=dict)
    strays: list[Entry] = field(default_factory=list)
    doubt: str = ""

    @property
    def score(self) -> tuple[int, bool]:
        """How much of a source this explains. A few thumbnails in a folder count for nothing."""
        if self.layout is None:
            return 0, False
        firsts = (entry for entry, *_ in self.copies.values())
        files = sum(e.count for e in firsts if e.count >= MIN_FRAMES or not isinstance(e, Folder))
        return files * (1 if self.layout.levels else _KNOWN_NAME_WORTH), True

    @property
    def entries(self) -> list[Entry]:
        return [entry for copies in self.copies.values() for entry in copies]

    def walks(self, unit: str = "walk") -> dict[Labels, Entry]:
        """Refuses labels that are in doubt, with the options that settle it."""
        for labels, (entry, *others) in self.copies.items():
            if others:
                cause = f"{entry.path} and {others[0].path} are both the {unit} {'/'.join(labels)}."
                raise self._refusal(f"{cause} Remove one or name the {unit}s in a manifest")
        if self.doubt:
            cause = f"Can't tell what the levels of {self.entries[0].path} are: {self.doubt}."
            raise self._refusal(f"{cause} Name the walks in a manifest")
        return {labels: entry for labels, (entry,) in self.copies.items()}

    def _refusal(self, message: str) -> GaitfastError:
        depth = self.layout.depth if self.layout else 1
        is_possible = len(self.entries) == len(self.copies)
        options = _readings(self.entries, depth if is_possible else None) if depth > 1 else []
        options += [f"{include_option(glob.escape(name))}  (only that part)" for name in _parts(self.copies)]
        message += ", or use one of these options:" if options else "."
        return GaitfastError("\n  ".join(map(printable, [message, *options])))


def label(entries: Iterable[Entry], layouts: Sequence[Layout]) -> Labelled:
    """Picks the layout, and the depth in the source, that explain the most walks."""
    entries = sorted(entries, key=lambda entry: entry.path)
    fits: dict[tuple[int, int], dict[Labels, list[Entry]]] = defaultdict(lambda: defaultdict(list))
    layouts = [layout for layout in layouts if layout.has_signs_in(entries)]
    for entry in entries:
        path = "/".join(names := _names(entry))
        for index, layout in enumerate(layouts):
            if labels := layout.labels(path):
                has_one_depth = layout.levels or (layout.depth > 1 and not layout.branches)
                fits[index, len(names) if has_one_depth else 0][labels].append(entry)
    if not fits:
        return Labelled(strays=entries)

    def merit(key: tuple[int, int]) -> tuple[int, ...]:
        index, depth = key
        subjects = [subject for subject, _, _ in fits[key]]
        is_no_wrapper = len({*subjects}) > 1 or meaning_of(subjects) == "IDs"
        return layouts[index].worth * len(subjects), not are_words(subjects), is_no_wrapper, -depth, -index

    best = max(fits, key=merit)
    layout, copies, doubt = layouts[best[0]], _numbered(fits[best]), ""
    if len(layout.levels) > 1 and not layout.stated:
        doubt = doubt_about(_levels([entry for entry, *_ in copies.values()]), layout.depth)
    others = [fits[key] for key in fits if key[0] == best[0] and key != best]
    if elsewhere := _at_other_depths(layout, copies, others):
        if layout.levels and not layout.stated:
            doubt = doubt or f"{next(iter(elsewhere.values()))[0].path} looks like a walk at another depth"
        copies |= elsewhere
    placed = {id(entry) for its in copies.values() for entry in its}
    strays = [entry for entry in entries if id(entry) not in placed]
    return Labelled(layout, copies, strays, doubt or _in_both_splits(layout, copies))


def holds_masks(folder: Entry) -> bool:
    roles = [part for part in folder.path.lower().split("/") if part in _ROLE_FOLDERS]
    return bool(roles) and roles[-1] in MASK_FOLDERS


def walk_order(labels: Labels) -> list[object]:
    return [*map(natural_key, labels), labels]


def include_option(pattern: str) -> str:
    return f"--include {shlex.quote(pattern)}"


def _names(entry: Entry) -> list[str]:
    return [name for name in printable(entry.path).split("/") if name.lower() not in _ROLE_FOLDERS]


def _levels(entries: Sequence[Entry]) -> list[LevelNames]:
    """The names at each level, from the top down to the walks, as far up as all the paths go."""
    paths = [_names(entry)[::-1] for entry in entries]
    for entry, names in zip(entries, paths, strict=True):
        if isinstance(entry, File):
            names[0] = names[0].rpartition(".")[0]
    return [*reversed([*zip(*paths, strict=False)])]


def _numbered(copies: dict[Labels, list[Entry]]) -> dict[Labels, list[Entry]]:
    counters: dict[str, Iterator[int]] = defaultdict(lambda: count(1))
    return {
        (subject, f"{next(counters[subject]):02d}" if condition == NUMBERED else condition, view): entries
        for (subject, condition, view), entries in copies.items()
    }


def _at_other_depths(
    layout: Layout, copies: dict[Labels, list[Entry]], others: list[dict[Labels, list[Entry]]]
) -> dict[Labels, list[Entry]]:
    """More walks like those in `copies`. What lies inside one of their subjects' folders is a stray."""
    below = layout.depth - 1 - (layout.levels.index("subject") if layout.levels else 0)
    homes = {tuple(_names(entry)[: -below or None]) for entry, *_ in copies.values()} if others else set()
    views = {view for _, _, view in copies}
    found: dict[Labels, list[Entry]] = {}
    for labels, entries in (item for other in others for item in other.items()):
        names = _names(entries[0])
        inside = any(tuple(names[:end]) in homes for end in range(len(names)))
        if not inside and (layout.stated or (labels not in copies and labels[2] in views)):
            found[labels] = found.get(labels, copies.get(labels, [])) + entries
    return found


def _in_both_splits(layout: Layout, copies: dict[Labels, list[Entry]]) -> str:
    """Some data sets number their training and their test subjects from 1 each. CASIA-B doesn't."""
    sides: dict[str, set[bool]] = defaultdict(set)
    for (subject, condition, _), (entry, *_) in copies.items():
        if layout.levels and not re.fullmatch(r"(nm|bg|cl)-\d\d", condition):
            sides[subject].add(bool(re.search(TRAINING, "/".join(_names(entry)[: -layout.depth]).lower())))
    twice = [subject for subject in sides if len(sides[subject]) > 1]
    return f"{some(twice)} in the training set and outside it may be different people" if twice else ""


def _readings(entries: Sequence[Entry], depth: int | None) -> list[str]:
    """Each likely `--levels` that gives every walk labels of its own, and what it gives."""
    levels, found = _levels(entries), []
    for layout in map(Layout.generic, likely_roles(levels, depth)):
        walks = {layout.labels("/".join(names)) or () for names in zip(*levels, strict=True)}
        if len(walks) == len(entries):
            labels = "subjects {}; conditions {}; views {}".format(*map(some, zip(*walks, strict=True)))
            found.append(f"--levels {layout.example}  ({labels})")
    return found[:_MAX_READINGS]


def _parts(copies: dict[Labels, list[Entry]]) -> list[str]:
    """Folders that hold a group of the walks each, or else a copy of one."""
    levels = _levels([entry for entries in copies.values() for entry in entries])
    names = [level for level in levels if meaning_of(level) == "groups" and len({*level}) > 1]
    if twins := next((entries for entries in copies.values() if len(entries) > 1), None):
        apart = (level for level in _levels(twins) if len({*level}) > 1)
        names += [level for level in apart if meaning_of(level) != "IDs"][:1]
    return sorted({*names[0]})[:_MAX_READINGS] if names else []
