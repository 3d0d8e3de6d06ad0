"""A gallery: people's names, and the gait features of their walks under one model.

docs/identify.md specifies the format. Every later release must open the galleries that this one writes.
"""

import json
import sqlite3
import threading
import unicodedata
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gaitfast.core.files import PathLike, refuse_newer
from gaitfast.errors import GaitfastError

FEATURE_DTYPE = "<f4"

MAX_NAME_LENGTH = 200
_NOT_TEXT = {"Cc", "Cs", "Zl", "Zp"}  # controls, undecodable bytes and line breaks
_REORDERING = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}  # would turn a row round

APPLICATION_ID = int.from_bytes(b"gait")
VERSION = 1
PATIENCE = 60  # seconds to wait for another process
PRIVATE = 0o600

_MAGIC = b"SQLite format 3\0"
_SETTINGS = (
    "secure_delete = ON",  # what is deleted is overwritten
    "cache_spill = OFF",  # the header is written first, so a killed writer leaves a file that we recognise
    "trusted_schema = OFF",
)
_CIRCUMSTANCES = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_READONLY,
}
# Reading the header closes a descriptor, and POSIX then drops every lock that the process has on the file.
_one_thread = threading.Lock()


class EnrolledWalk(NamedTuple):
    name: str
    digest: str  # of its aligned masks, by which the same walk is known again
    frames: int
    feature: bytes


@dataclass(frozen=True)
class Person:
    """Someone in a gallery, with the number of their walks and of the usable frames in them."""

    name: str
    walks: int
    frames: int


def list_people(gallery: PathLike) -> list[Person]:
    """Returns everyone in a gallery file, sorted by name."""
    lengths = defaultdict(list)
    for walk in read_walks(Path(gallery)):
        lengths[walk.name].append(walk.frames)
    return [Person(name, len(frames), sum(frames)) for name, frames in sorted(lengths.items())]


def remove_person(gallery: PathLike, name: str) -> int:
    """Erases someone's name and features from the file's bytes, and returns how many walks they had."""
    path, name = Path(gallery), clean_name(name)
    with _transaction(path, write=True) as database:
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
    with _transaction(path) as database:
        return _contents(database, path, model)[1]


def model_of(path: Path) -> str | None:
    """The digest of the model that the gallery was enrolled with, if it has begun."""
    if not path.exists():
        return None
    with _transaction(path) as database:
        return _contents(database, path)[0] if _has_tables(database) else None


def check_destination(path: Path, model: str) -> None:
    """Says early what `add_walks` would refuse."""
    if not path.parent.is_dir():
        raise GaitfastError(f"Can't make the gallery {path}: there is no folder {path.parent}.")
    if path.exists():
        with _transaction(path) as database:
            if _has_tables(database):
                _contents(database, path, model)


def add_walks(path: Path, model: str, walks: Sequence[EnrolledWalk]) -> list[EnrolledWalk]:
    """Adds all the walks that are new, or none, and returns them. Makes the gallery if there is none."""
    with suppress(FileExistsError):
        path.touch(PRIVATE, exist_ok=False)
    with _transaction(path, write=True) as database:
        if not _has_tables(database):
            path.chmod(PRIVATE)
            _create_tables(database)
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
    if not _has_tables(database):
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
        raise _damaged(path, "its walks don't match their checksums")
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


def clean_name(name: str) -> str:
    """The one spelling of a name that keyboards and file systems may encode in several ways."""
    cleaned = unicodedata.normalize("NFC", name.strip())
    if not 0 < len(cleaned) <= MAX_NAME_LENGTH:
        raise GaitfastError(f"A name must have from 1 to {MAX_NAME_LENGTH} characters, not {len(cleaned):,}.")
    for letter in cleaned:
        if unicodedata.category(letter) in _NOT_TEXT or unicodedata.bidirectional(letter) in _REORDERING:
            raise GaitfastError(f"A name must be one line of text, but {name!r} holds {letter!r}.")
    return cleaned


@contextmanager
def _transaction(path: Path, *, write: bool = False) -> Iterator[sqlite3.Connection]:
    """Commits if the block ends normally. No file but a gallery, or an empty one, is handed to SQLite."""
    with _one_thread:
        _check_header(path)
        address = f"{path.absolute().as_uri()}?mode=rw"  # a reader, too, may have to undo a killed write
        try:
            with closing(
                sqlite3.connect(address, timeout=PATIENCE, isolation_level=None, uri=True)
            ) as database:
                for setting in _SETTINGS:
                    database.execute(f"PRAGMA {setting}")
                database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                if database.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
                    raise _damaged(path, "it fails SQLite's integrity check")
                yield database
                database.execute("COMMIT")
        except (sqlite3.Error, UnicodeDecodeError) as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in _CIRCUMSTANCES:
                raise GaitfastError(f"Can't use {path}: {error}. The gallery is as it was.") from error
            raise _damaged(path, repr(str(error))) from error


def _has_tables(database: sqlite3.Connection) -> bool:
    return database.execute("PRAGMA application_id").fetchone() == (APPLICATION_ID,)


def _create_tables(database: sqlite3.Connection) -> None:
    database.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    database.execute(f"PRAGMA user_version = {VERSION}")
    database.execute("CREATE TABLE model (digest TEXT NOT NULL)")
    database.execute(
        "CREATE TABLE walks (name TEXT NOT NULL, digest TEXT NOT NULL, frames INTEGER NOT NULL, "
        "feature BLOB NOT NULL, crc32 INTEGER NOT NULL, UNIQUE (name, digest))"
    )


def _damaged(path: Path, cause: str) -> GaitfastError:
    return GaitfastError(
        f"The gallery {path} is damaged: {cause}. Restore a copy, or enroll into a new file."
    )


def _check_header(path: Path) -> None:
    if not path.is_file():
        cause = "it isn't a file" if path.exists() else "it doesn't exist"
        raise GaitfastError(f"{path} is not a gallery: {cause}. `gaitfast enroll` makes one.")
    with path.open("rb") as file:
        header = file.read(100)
    if not header:
        return
    if not header.startswith(_MAGIC) or int.from_bytes(header[68:72]) != APPLICATION_ID:
        raise GaitfastError(f"{path} is not a gallery: it is another kind of file, or damaged.")
    refuse_newer(path, "gallery", int.from_bytes(header[60:64]), VERSION)
