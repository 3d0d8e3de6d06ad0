"""A gallery: people's names, and the gait features of their walks under one model.

docs/identify.md specifies the format. Every later release must open the galleries that this one writes.
"""

import json
import os
import sqlite3
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gaitfast.errors import GaitfastError
from gaitfast.gallery.database import PRIVATE, create_tables, damaged, has_tables, transaction
from gaitfast.gallery.names import clean_name

FEATURE_DTYPE = "<f4"


class EnrolledWalk(NamedTuple):
    name: str
    digest: str  # of its aligned masks, by which the same walk is known again
    frames: int
    feature: bytes


@dataclass(frozen=True)
class Person:
    name: str
    walks: int
    frames: int


def list_people(gallery: str | os.PathLike[str]) -> list[Person]:
    """Everyone in the gallery, by name."""
    lengths = defaultdict(list)
    for walk in read_walks(Path(gallery)):
        lengths[walk.name].append(walk.frames)
    return [Person(name, len(frames), sum(frames)) for name, frames in sorted(lengths.items())]


def remove_person(gallery: str | os.PathLike[str], name: str) -> int:
    """Erases someone's name and features from the file's bytes, and returns how many walks they had."""
    path, name = Path(gallery), clean_name(name)
    with transaction(path, write=True) as database:
        model, walks = _contents(database, path)
        kept = [walk for walk in walks if walk.name != name]
        if len(kept) == len(walks):
            raise GaitfastError(f"Nobody in {path} is called {name!r}. `gaitfast gallery list` shows who is.")
        # SQLite leaves old copies of rows in the pages that it moves them out of, so every page is rewritten.
        database.execute("DELETE FROM walks")
        _insert(database, model, kept)
    return len(walks) - len(kept)


def read_walks(path: Path, model: str | None = None) -> list[EnrolledWalk]:
    """Every walk, checked. Given a model's digest, it refuses a gallery of any other model."""
    with transaction(path) as database:
        return _contents(database, path, model)[1]


def check_destination(path: Path, model: str) -> None:
    """Says early what `add_walks` would refuse."""
    if not path.parent.is_dir():
        raise GaitfastError(f"Can't make the gallery {path}: there is no folder {path.parent}.")
    if path.exists():
        with transaction(path) as database:
            if has_tables(database):
                _contents(database, path, model)


def add_walks(path: Path, model: str, walks: Sequence[EnrolledWalk]) -> list[EnrolledWalk]:
    """Adds all the walks that are new, or none, and returns them. Makes the gallery if there is none."""
    with suppress(FileExistsError):
        path.touch(PRIVATE, exist_ok=False)
    with transaction(path, write=True) as database:
        if not has_tables(database):
            path.chmod(PRIVATE)
            create_tables(database)
            database.execute("INSERT INTO model VALUES (?)", (model,))
        owners, added = defaultdict(list), []
        for walk in _contents(database, path, model)[1]:
            owners[walk.digest].append(walk.name)
        for walk in walks:
            if not owners[walk.digest]:
                owners[walk.digest].append(walk.name)
                added.append(walk)
            elif walk.name not in owners[walk.digest]:
                raise GaitfastError(
                    f"A walk given for {walk.name!r} is in {path} already, as {owners[walk.digest][0]!r}. "
                    "One walk can't be two people's, so nothing was enrolled. Check the sources, or take "
                    "the wrong name out with `gaitfast gallery remove`."
                )
        _insert(database, model, added)
    return added


def _contents(
    database: sqlite3.Connection, path: Path, expected_model: str | None = None
) -> tuple[str, list[EnrolledWalk]]:
    if not has_tables(database):
        raise GaitfastError(f"{path} is not a gallery: it is empty. `gaitfast enroll` makes one.")
    rows = database.execute(
        "SELECT name, digest, frames, feature, crc32 FROM walks ORDER BY rowid"
    ).fetchall()
    walks = [EnrolledWalk(*row[:-1]) for row in rows]
    try:
        [(model,)] = database.execute("SELECT digest FROM model")
        whole = [_checksum(model, walk) for walk in walks] == [row[-1] for row in rows]
    except (TypeError, ValueError):
        whole = False
    if not whole:
        raise damaged(path, "its walks don't match their checksums")
    if expected_model not in (None, model):
        raise GaitfastError(
            f"{path} was enrolled with another model, whose features this one can't compare. Use that run, "
            "or enroll everyone into a new gallery."
        )
    return model, walks


def _insert(database: sqlite3.Connection, model: str, walks: Iterable[EnrolledWalk]) -> None:
    rows = ((*walk, _checksum(model, walk)) for walk in walks)
    database.executemany("INSERT INTO walks VALUES (?, ?, ?, ?, ?)", rows)


def _checksum(model: str, walk: EnrolledWalk) -> int:
    labels = json.dumps([model, walk.name, walk.digest, walk.frames])
    return zlib.crc32(walk.feature, zlib.crc32(labels.encode()))
