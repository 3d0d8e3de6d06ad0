"""Guesses from their names what the levels of a tree are, where it is in no data set's own layout."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from gaitfast.core.names import natural_key

LevelNames = Sequence[str]  # of one level, in all paths


def _starts_with(words: str) -> str:
    return rf"^[\d\W_]*({words.replace(' ', '|')})(?![a-z])"


TRAINING = r"(?<![a-z])train(ing)?(set)?(?![a-z])"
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
    "groups": rf"^(19|20)\d\d([-_.]?\d\d){{0,2}}$|{TRAINING}|"  # a year or a date
    + _starts_with(
        "(test|testing|valid|validation)(set)? eval gallery probes? query session visit data(sets?)? set "
        "subset split fold part batch group site scene day week (mon|tues|wednes|thurs|fri|satur|sun)day "
        "morning evening night (fe)?male (wo)?men (in|out)doors? raw seg sils? rgb videos casia subjects "
        "people"
    ),
}


def meaning_of(level: LevelNames) -> str | None:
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


def are_words(level: LevelNames) -> bool:
    """Whether these can't be people. Angles can: 015 and 090 may be subjects."""
    meaning = meaning_of(level)
    return meaning in ("groups", "conditions") or (meaning == "views" and not level[0].isdigit())


def doubt_about(levels: Sequence[LevelNames], depth: int) -> str:
    """Why the last `depth` levels may not be subject, condition and view. docs/data.md states these rules."""
    above, (subjects, conditions, views) = levels[:-depth], [*levels[-depth:], ("000",)][:3]
    own, second, third = map(meaning_of, (subjects, conditions, views))
    if are_words(subjects):
        return f"the subjects would be {some(subjects)}, which look like {own}"
    if (second, third) == ("views", "conditions"):
        return f"the views would be {some(views)}, which look like conditions"
    if own == "IDs":
        return ""
    others = [level for level in above if len({*level}) > 1] + [conditions]
    others += [] if second == "conditions" else [views]
    rivals = [level for level in others if meaning_of(level) == "IDs"]
    if (own, second) == ("counters", "views"):  # such as alice/1/side.mp4, where alice is no wrapping folder
        rivals += [level for level in above[-1:] if not meaning_of(level)]
    rivals += _unexplained(subjects, conditions, views)
    return f"the subjects could be {some(subjects)}, or else {some(rivals[0])}" if rivals else ""


def _unexplained(subjects: LevelNames, conditions: LevelNames, views: LevelNames) -> list[LevelNames]:
    """The level below the subjects that has more names than they have, if those could be people's."""
    second, third = meaning_of(conditions), meaning_of(views)
    if second == "views" or any(meaning_of([name]) == "conditions" for name in {*conditions}):
        return []
    count, kinds = len({*subjects}), len({*conditions})
    are_shared = count == 1 or len({*zip(subjects, conditions, strict=True)}) > kinds
    are_takes = second == "counters" and are_shared
    if second != "groups" and (third == "conditions" or (kinds > count and not are_takes)):
        return [conditions]
    return [views] if count == 1 < len({*views}) and not third else []


def likely_roles(levels: Sequence[LevelNames], depth: int | None) -> Iterator[str]:
    """Values for `--levels`, the likeliest first.

    The subjects may be at the level where a layout of this `depth` has them, or where their names allow it.
    """
    meanings = [meaning_of(level) for level in levels]
    varied = [len({*level}) > 1 for level in levels]
    top = varied.index(True) if any(varied) else len(levels)
    start = top - 1 if "counters" in meanings[top : top + 1] else top  # they may be one person's takes
    nearby = range(max(min(start, len(levels) - 3), 0), len(levels))
    unnamed = [at for at in nearby if not meanings[at] or (meanings[at] == "counters" and at < nearby[-1])]
    places = [at for at in nearby if meanings[at] == "IDs"] or unnamed or [*nearby[-1:]]
    places = [at for at in places if all(meaning_of([name]) != "groups" for name in {*levels[at]})]
    places.sort(key=lambda at: not varied[at])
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
            yield "/".join([*upper, "subject", *lower])


def some(names: LevelNames) -> str:
    unique = sorted({*names}, key=natural_key)
    return ", ".join(unique if len(unique) <= 4 else [*unique[:2], "...", unique[-1]])
