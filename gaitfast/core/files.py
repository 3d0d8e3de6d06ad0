"""Writes files that are either whole or absent, never replaces a user's, and checks their versions."""

import errno
import json
import os
import re
import tomllib
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gaitfast.errors import GaitfastError

PathLike = str | os.PathLike[str]

PARTIAL_SUFFIX = ".partial"
_MOST_TOML_BYTES = 64 << 20


def refuse_existing(path: Path, *, folder: bool = False) -> None:
    """Refuses a destination that holds anything. With `folder`, an empty folder may be there."""
    if os.path.lexists(path) and not (folder and path.is_dir() and not any(path.iterdir())):
        cure = "Choose a new or empty folder" if folder else "Choose another name"
        raise GaitfastError(f"{path} already exists. {cure}, or remove it first.")


def refuse_newer(path: Path, kind: str, version: int, latest: int) -> None:
    """`kind` is what the path holds, such as "store"."""
    if version > latest:
        raise GaitfastError(
            f"{path} is a {kind} of version {version}, newer than the version {latest} that this gaitfast "
            "reads. Upgrade gaitfast."
        )


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Names the file in the system's complaint, which for a full disk doesn't."""
    try:
        yield
    except OSError as error:
        raise GaitfastError(f"Can't write {path}: {error.strerror}.") from error


def write_atomically(path: Path, data: bytes) -> None:
    """A crash or a full disk leaves whatever `path` held before."""
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    with writing(path):
        try:
            with partial.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        sync_folder(path.parent)


def sync_folder(path: Path) -> None:
    """Puts a folder's list of names on the disk, so that a power cut can't undo a rename."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # some network file systems can't flush a folder
            raise
    finally:
        os.close(descriptor)


def check_size(path: Path, most_bytes: int) -> None:
    if (size := path.stat().st_size) > most_bytes:
        raise GaitfastError(f"{path} has {size:,} bytes, over the limit of {most_bytes >> 20:,} MiB.")


def read_toml(path: Path) -> dict[str, Any]:
    check_size(path, _MOST_TOML_BYTES)
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise GaitfastError(f"{path} is not TOML in UTF-8: {error}.") from error


def contents_checksum(contents: dict[str, Any]) -> int:
    """The CRC-32 of an index's contents, which doesn't depend on how the JSON file is laid out."""
    return zlib.crc32(json.dumps(contents, sort_keys=True, separators=(",", ":")).encode())


def check_replaceable(path: Path, opening: bytes) -> None:
    """Our own files are known by how they open. An empty file holds nothing to lose."""
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(opening)) in (opening, b""):
                return
    if path.exists():
        raise GaitfastError(f"{path} exists, and isn't an earlier result of this kind. Choose another name.")


def write_result(path: Path, contents: bytes, opening: bytes) -> None:
    check_replaceable(path, opening)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, contents)


def file_name(*parts: str) -> str:
    """A name that any file system takes."""
    return re.sub(r"[^\w.]+", "-", "-".join(parts))[:160]
