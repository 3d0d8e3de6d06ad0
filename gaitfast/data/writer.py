"""Writes a store beside its destination, and moves it there in one step once it is whole."""

import json
import logging
import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from gaitfast.core.files import contents_checksum
from gaitfast.data import store
from gaitfast.data.parts import JOURNAL_SUFFIX, Part
from gaitfast.errors import GaitfastError
from gaitfast.imaging.walks import Walk

SCRATCH = "scratch"  # a folder in the workspace that is emptied before and after each attempt

_CHECKSUM_KEYS = {store.FRAMES_FILE: "frames_crc32", store.MASKS_FILE: "masks_crc32"}

logger = logging.getLogger(__name__)


@contextmanager
def staged(destination: Path) -> Iterator[Path]:
    """Yields a folder in the workspace, which becomes `destination` if the block succeeds."""
    _check_free(destination)
    with workspace(destination) as work:
        _check_free(destination)  # another process may have finished since
        (folder := work / "store").mkdir(exist_ok=True)
        yield folder
        for path in folder.iterdir():  # or a power cut could hollow a store that looks whole
            with path.open("rb") as file:
                os.fsync(file.fileno())
        folder.rename(destination.resolve())  # fails, rather than replaces, if it has gained files since


@contextmanager
def workspace(destination: Path) -> Iterator[Path]:
    """A folder beside `destination` for this process alone. It stays only if it holds work to resume."""
    target = destination.resolve()
    work = target.with_name(f".{target.name}.partial")
    with writing(destination):
        work.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(work / "lock", timeout=0).acquire()
        except Timeout:
            raise GaitfastError(
                f"Another process is writing {destination}. Wait for it, or stop it."
            ) from None
        with held:
            finished = False
            try:
                shutil.rmtree(work / SCRATCH, ignore_errors=True)
                (work / SCRATCH).mkdir(exist_ok=True)
                yield work
                finished = True
            finally:
                _tidy(work, finished)


def _tidy(work: Path, finished: bool) -> None:
    if not finished and any(path.stat().st_size for path in work.glob(f"*{JOURNAL_SUFFIX}")):
        shutil.rmtree(work / SCRATCH, ignore_errors=True)
        logger.info("The walks done so far stay in %s, and the same command resumes from them.", work)
    else:
        shutil.rmtree(work, ignore_errors=True)


@contextmanager
def writing(destination: Path) -> Iterator[None]:
    """Explains a full disk, or any other failure of the system's."""
    try:
        yield
    except OSError as error:
        raise GaitfastError(f"Can't write the store {destination}: {error}") from error


def already_exists(destination: Path) -> GaitfastError:
    return GaitfastError(f"{destination} already exists. Choose another name, or remove it first.")


def _check_free(destination: Path) -> None:
    target = destination.resolve()
    with writing(destination):
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise already_exists(destination)
        if target.is_mount() or target == Path.cwd():
            raise GaitfastError(f"A store can't take the place of {destination}. Name a folder inside it.")


def write_index(part: Part, preprocessing: dict[str, Any]) -> list[Walk]:
    """Makes a store of a part that holds every walk, and at least one."""
    walks, records = [], []
    for line in part.lines():
        if "walk" in line:
            arrays = line["arrays"]
            walks.append(Walk(*line["walk"]))
            checksums = {key: arrays[name][1] for name, key in _CHECKSUM_KEYS.items() if name in arrays}
            records.append(asdict(walks[-1]) | checksums)
    contents = {
        "channels": arrays[store.FRAMES_FILE][0][1],
        "size": arrays[store.GEIS_FILE][0],
        "masks": store.MASKS_FILE in arrays,
        "preprocessing": preprocessing,
        "geis_crc32": _file_checksum(part.folder / store.GEIS_FILE),
        "walks": records,
    }
    index = {
        "format": store.FORMAT,
        "version": store.VERSION,
        "contents_crc32": contents_checksum(contents),
        "contents": contents,
    }
    with (part.folder / store.INDEX_FILE).open("w") as file:
        json.dump(index, file, indent=1)
    return walks


def _file_checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        for chunk in iter(partial(file.read, 2**20), b""):
            checksum = zlib.crc32(chunk, checksum)
    return checksum
