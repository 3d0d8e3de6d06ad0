"""Reads subject, condition and view from the paths of folders."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from gaitfast.data.skips import Skip
from gaitfast.errors import GaitfastError

Labels = tuple[str, str, str]  # subject, condition, view


@dataclass(frozen=True)
class Layout:
    """A way to name the folders of walks. Any number of folders may wrap them."""

    example: str
    pattern: str  # matches the end of a folder's path
    view: str = ""  # where the path doesn't say
    weight: int = 2

    def labels(self, path: str) -> Labels | None:
        match = re.search(f"(?:^|/){self.pattern}$", printable(path))
        return match and (match["subject"], match["condition"], match.groupdict().get("view", self.view))


LAYOUTS = (
    # Inside a wrapping folder the other layouts fit this one too, so it needs twice the walks to win.
    Layout("subject/condition/view", r"(?P<subject>[^/]+)/(?P<condition>[^/]+)/(?P<view>[^/]+)", weight=1),
    Layout("fyc/00_1 (CASIA-A)", r"(?P<subject>[^/]+)/(?P<view>00|45|90)_(?P<condition>\d)"),
    Layout("001/fn00 (CASIA-C)", r"(?P<subject>[^/]+)/(?P<condition>f[nsqb]\d\d)", view="090"),
)


def label_folders(paths: dict[str, str]) -> tuple[dict[Labels, str], list[Skip]]:
    """Picks the layout and the depth that explain the most walks, and skips the folders that don't fit.

    Args:
        paths: for each folder's real path, the path to read labels from.
    """
    readings: dict[tuple[Layout, int], dict[Labels, list[str]]] = defaultdict(lambda: defaultdict(list))
    for layout in LAYOUTS:
        for folder, path in sorted(paths.items()):
            if labels := layout.labels(path):
                readings[layout, path.count("/")][labels].append(folder)
    if not readings:
        return {}, [Skip("folder", folder or ".", "fits no layout") for folder in paths]
    layout, depth = max(readings, key=lambda key: (key[0].weight * len(readings[key]), -key[1]))

    walks = {}
    for labels, (folder, *others) in readings[layout, depth].items():
        if others:
            raise GaitfastError(
                f"{folder} and {others[0]} are both the walk {'/'.join(labels)}. Prepare one copy at a time."
            )
        walks[labels] = folder
    strays = sorted(set(paths) - set(walks.values()))
    cause = f"out of place among walks like {min(walks.values())}"
    return walks, [Skip("folder", folder or ".", cause) for folder in strays]


def unknown_layout(source: object, folders: Collection[str], skips: list[Skip]) -> GaitfastError:
    if folders:
        found = f"images in {len(folders):,} folder(s), such as '{min(folders) or '.'}'"
    else:
        found = "no images" + "".join(f" ({skip.where}: {skip.cause})" for skip in skips[:1])
    expected = ", ".join(layout.example for layout in LAYOUTS)
    return GaitfastError(
        f"Found no walks in {source}: it has {found}. "
        f"Expected PNG, JPEG, BMP or PGM images in a folder for each walk, named like one of: {expected}."
    )


def printable(path: str) -> str:
    """One spelling of a name from any system. Bytes that aren't UTF-8 become escapes such as \\xeb."""
    return unicodedata.normalize("NFC", os.fsencode(path).decode(errors="backslashreplace"))


def natural_key(name: str) -> list[str | int]:
    """Sorts 2.png before 10.png."""
    pieces: list = re.split(r"(\d+)", name.lower())
    pieces[1::2] = map(int, pieces[1::2])
    return pieces
