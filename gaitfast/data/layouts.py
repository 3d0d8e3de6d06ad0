"""Reads subject, condition and view from paths, and refuses a tree whose levels could mean something else."""

import glob
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from gaitfast.core.names import natural_key, printable
from gaitfast.data.sources import Entry, File, Folder
from gaitfast.errors import GaitfastError
from gaitfast.imaging.align import MIN_FRAMES

Labels = tuple[str, str, str]  # subject, condition, view
LevelNames = Sequence[str]  # of the levels of one path, or of one level in all paths

LEVELS = ("subject", "condition", "view", "skip")
MASK_FOLDERS = {"masks", "silhouettes"}
_ROLE_FOLDERS = MASK_FOLDERS | {"frames", "images"}
_KNOWN_NAME_WORTH = 4  # files that fit a generic layout: the CMU faces' three sizes, wrapped twice, fit one
_MAX_READINGS = 6


def _starts_with(words: str) -> str:
    return rf"^[\d\W_]*({words.replace(' ', '|')})(?![a-z])"


_TRAINING = r"(?<![a-z])train(ing)?(set)?(?![a-z])"
_COUNTER = r"[a-z]|0?\d|(?![ps])[a-z]\d"  # p1 and s1 may be people
_MAX_COUNTERS = 9
# What a name in lower case stands for: the first that fits.
_MEANINGS = {
    "IDs": r"^(?!(19|20)\d\d$)\d{3,5}$|^(s\d|p|id|sub(j|ject)?|person|participant|patient|user)[ _-]?\d+$",
    "conditions": r"^\d{8}[_-]\d{4}|^(00|45|90)_\d$|"  # a camera's date and time, and CASIA-A's walks
    + _starts_with(
        r"(nm|bg|cl)(?=[-_]?\d) (?<=\d-)(nm|bg|cl) f[nsqb](?=\d) normal coat jacket clothes outfit shoes "
        "boots sandals heels barefoot bag backpack carry(ing)? with(out)? slow fast walk(ing)? run(ning)? "
        "cond(ition)? take seq(uence)? trial clip rec(ording)? img vid(eo)? mov mvi dsc pxl gopr"
    ),
    "views": _starts_with(r"side front(al)? back rear left right view angle deg cam(?=[-_]?\d) camera"),
    "groups": rf"^(19|20)\d\d([-_.]?\d\d){{0,2}}$|{_TRAINING}|"  # a year or a date
    + _starts_with(
        "(test|testing|valid|validation)(set)? eval gallery probes? query session visit data(sets?)? set "
        "subset split fold part batch group site scene day week (mon|tues|wednes|thurs|fri|satur|sun)day "
        "morning evening night (fe)?male (wo)?men (in|out)doors? raw seg sils? rgb videos casia subjects "
        "people"
    ),
}


@dataclass(frozen=True)
class Layout:
    """A way to name walks. Any number of folders may wrap them.

    Attributes:
        example: shown to users whose source fits no layout.
        pattern: matches the end of a path, with named groups.
        condition, view, subject: filled in from those groups, as by `str.format`.
        levels: for a generic layout, which fits any names, what each of the path's last levels is.
        stated: the user gave the levels.
    """

    example: str
    pattern: str
    condition: str = "{condition}"
    view: str = "{view}"
    subject: str = "{subject}"
    levels: tuple[str, ...] = ()
    stated: bool = False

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
        return cls(levels + suffix, pattern, condition or "1", view or "000", subject, roles)

    def labels(self, path: str) -> Labels | None:
        if not (match := self._regex.search(path)):
            return None
        return self.subject.format_map(match), self.condition.format_map(match), self.view.format_map(match)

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

    def walks(self) -> dict[Labels, Entry]:
        """Refuses labels that are in doubt, with the options that settle it."""
        for labels, (entry, *others) in self.copies.items():
            if others:
                cause = f"{entry.path} and {others[0].path} are both the walk {'/'.join(labels)}."
                raise self._refusal(f"{cause} Remove one or name the walks in a manifest")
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
    for entry in entries:
        path = "/".join(names := _names(entry))
        for index, layout in enumerate(layouts):
            if labels := layout.labels(path):
                fits[index, len(names) if layout.levels or layout.depth > 1 else 0][labels].append(entry)
    if not fits:
        return Labelled(strays=entries)

    def merit(key: tuple[int, int]) -> tuple[int, ...]:
        index, depth = key
        layout, subjects = layouts[index], [subject for subject, _, _ in fits[key]]
        # Generic layouts fit the others' names too inside a wrapping folder, so they count less.
        explained = (1 if layout.levels else 2) * len(subjects)
        is_no_wrapper = len({*subjects}) > 1 or _meaning(subjects) == "IDs"
        return explained, not _are_words(subjects), is_no_wrapper, -depth, -index

    best = max(fits, key=merit)
    layout, copies = layouts[best[0]], dict(fits[best])
    doubt = _doubt(layout, [entry for entry, *_ in copies.values()])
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


def _meaning(level: LevelNames) -> str | None:
    """What a level's names stand for. All must be counters or angles; for the other meanings, half do."""
    names = {name.lower() for name in level}
    if len(names) <= _MAX_COUNTERS and all(re.fullmatch(_COUNTER, name) for name in names):
        return "counters"
    if all(re.fullmatch(r"[0-3]?\d?\d", name) and not (int(name) % 15 and int(name) % 18) for name in names):
        return "views"
    votes = Counter(
        next((meaning for meaning, pattern in _MEANINGS.items() if re.search(pattern, name)), None)
        for name in names
    )
    return next((meaning for meaning in _MEANINGS if 2 * votes[meaning] >= len(names)), None)


def _are_words(level: LevelNames) -> bool:
    """Whether these can't be people. Angles can: 015 and 090 may be subjects."""
    meaning = _meaning(level)
    return meaning in ("groups", "conditions") or (meaning == "views" and not level[0].isdigit())


def _doubt(layout: Layout, entries: Sequence[Entry]) -> str:
    """Why a generic layout's levels may be something else. docs/data.md states these rules."""
    if layout.stated or len(layout.levels) < 2:
        return ""
    levels = _levels(entries)
    above, (subjects, conditions, views) = levels[: -layout.depth], [*levels[-layout.depth :], ("000",)][:3]
    own, second, third = map(_meaning, (subjects, conditions, views))
    if _are_words(subjects):
        return f"the subjects would be {_some(subjects)}, which look like {own}"
    if (second, third) == ("views", "conditions"):
        return f"the views would be {_some(views)}, which look like conditions"
    if own == "IDs":
        return ""
    others = [level for level in above if len({*level}) > 1] + [conditions]
    others += [] if second == "conditions" else [views]
    rivals = [level for level in others if _meaning(level) == "IDs"]
    if (own, second) == ("counters", "views"):  # such as alice/1/side.mp4, where alice is no wrapping folder
        rivals += [level for level in above[-1:] if not _meaning(level)]
    rivals += _unexplained(subjects, conditions, views)
    return f"the subjects could be {_some(subjects)}, or else {_some(rivals[0])}" if rivals else ""


def _unexplained(subjects: LevelNames, conditions: LevelNames, views: LevelNames) -> list[LevelNames]:
    """The level below the subjects that has more names than they have, if those could be people's."""
    second, third = _meaning(conditions), _meaning(views)
    if second == "views" or any(_meaning([name]) == "conditions" for name in {*conditions}):
        return []
    count, kinds = len({*subjects}), len({*conditions})
    are_shared = count == 1 or len({*zip(subjects, conditions, strict=True)}) > kinds
    are_takes = second == "counters" and are_shared
    if second != "groups" and (third == "conditions" or (kinds > count and not are_takes)):
        return [conditions]
    return [views] if count == 1 < len({*views}) and not third else []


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
            sides[subject].add(bool(re.search(_TRAINING, "/".join(_names(entry)[: -layout.depth]).lower())))
    twice = [subject for subject in sides if len(sides[subject]) > 1]
    return f"{_some(twice)} in the training set and outside it may be different people" if twice else ""


def _readings(entries: Sequence[Entry], depth: int | None) -> list[str]:
    """Each likely `--levels` that gives every walk labels of its own, and what it gives.

    The subjects may be at the level where a layout of this `depth` has them, or where their names allow it.
    """
    levels = _levels(entries)
    meanings = [_meaning(level) for level in levels]
    varied = [len({*level}) > 1 for level in levels]
    top = varied.index(True) if any(varied) else len(levels)
    start = top - 1 if "counters" in meanings[top : top + 1] else top  # they may be one person's takes
    nearby = range(max(min(start, len(levels) - 3), 0), len(levels))
    unnamed = [at for at in nearby if not meanings[at] or (meanings[at] == "counters" and at < nearby[-1])]
    places = [at for at in nearby if meanings[at] == "IDs"] or unnamed or [*nearby[-1:]]
    places = [at for at in places if all(_meaning([name]) != "groups" for name in {*levels[at]})]
    places.sort(key=lambda at: not varied[at])
    found = []
    for at in dict.fromkeys(places + ([len(levels) - depth] if depth else [])):
        below = range(at + 1, len(levels))
        named = (n for n in below if meanings[n] == "views")
        view = next(named, below[-1] if len(below) > 1 else None)
        lower = [
            "view" if n == view else "condition" if varied[n] or n < below[-1] or n == at + 1 else "skip"
            for n in below
        ]
        repeats = len({*zip(*levels[: at + 1], strict=True)}) > len({*levels[at]})
        for role in ("skip", "condition", "subject") if repeats else ("skip",):
            upper = [role if varied[n] else "skip" for n in range(top, at)]
            layout = Layout.generic("/".join([*upper, "subject", *lower]))
            walks = {layout.labels("/".join(names)) or () for names in zip(*levels, strict=True)}
            if len(walks) == len(entries):
                labels = "subjects {}; conditions {}; views {}".format(*map(_some, zip(*walks, strict=True)))
                found.append(f"--levels {layout.example}  ({labels})")
    return found[:_MAX_READINGS]


def _parts(copies: dict[Labels, list[Entry]]) -> list[str]:
    """Folders that hold a group of the walks each, or else a copy of one."""
    levels = _levels([entry for entries in copies.values() for entry in entries])
    names = [level for level in levels if _meaning(level) == "groups" and len({*level}) > 1]
    if twins := next((entries for entries in copies.values() if len(entries) > 1), None):
        apart = (level for level in _levels(twins) if len({*level}) > 1)
        names += [level for level in apart if _meaning(level) != "IDs"][:1]
    return sorted({*names[0]})[:_MAX_READINGS] if names else []


def _some(names: LevelNames) -> str:
    unique = sorted({*names}, key=natural_key)
    return ", ".join(unique if len(unique) <= 4 else [*unique[:2], "...", unique[-1]])
