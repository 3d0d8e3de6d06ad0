"""Writes results without replacing anything but earlier results."""

import re
from pathlib import Path

from gaitfast.core.files import write_atomically
from gaitfast.errors import GaitfastError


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
