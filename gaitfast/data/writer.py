"""Writes a store beside its destination, with a journal to resume from, and moves it there once whole."""

import json
import logging
import math
import os
import shutil
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, astuple
from functools import partial
from pathlib import Path
from typing import IO, Any, Self

import numpy as np
from filelock import FileLock, Timeout

from gaitfast.core.files import contents_checksum, refuse_existing, writing
from gaitfast.data.store import FORMAT, FRAMES_FILE, GEI_DTYPE, GEIS_FILE, INDEX_FILE, MASKS_FILE, VERSION
from gaitfast.errors import GaitfastError
from gaitfast.imaging.skips import Skip
from gaitfast.imaging.walks import AlignedWalk, Outcome, Walk

Line = dict[str, Any]  # stamp, skips and, if the walk is usable, walk and arrays: {file: [shape, CRC-32]}

JOURNAL_SUFFIX = ".journal"
SCRATCH = "scratch"  # a folder in the workspace that is emptied before and after each attempt

_DTYPES = {FRAMES_FILE: "u1", MASKS_FILE: "u1", GEIS_FILE: GEI_DTYPE}
_CHECKSUM_KEYS = {FRAMES_FILE: "frames_crc32", MASKS_FILE: "masks_crc32"}

logger = logging.getLogger(__name__)


class Part:
    """The outcomes of consecutive jobs: arrays in `folder`, and a line for each in a journal beside it.

    A line holds its job's stamp and its arrays' checksums. After a crash, whatever still agrees is kept, so
    nothing needs to reach the disk in any order.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.journal = folder.with_name(folder.name + JOURNAL_SUFFIX)
        self._files: dict[Path, IO[bytes]] = {}
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self._files.clear()
        self._stack.close()

    def resume(self, stamps: Iterable[int]) -> int:
        """Keeps the outcomes that are whole and belong to jobs with these stamps, and returns how many."""
        self.folder.mkdir(exist_ok=True)
        sizes, kept = dict.fromkeys([self.journal, *(self.folder / name for name in _DTYPES)], 0), 0
        for _, line_bytes, arrays in self._read(stamps):
            kept += 1
            sizes[self.journal] += line_bytes
            for name, array in arrays.items():
                sizes[self.folder / name] += array.nbytes
        for path, size in sizes.items():
            if size:
                os.truncate(path, size)
            else:
                path.unlink(missing_ok=True)
        return kept

    def add(self, stamp: int, outcome: Outcome) -> None:
        aligned, skips = outcome
        line: Line = {"stamp": stamp, "skips": [(skip.kind, skip.where, skip.cause) for skip in skips]}
        if aligned is not None:
            arrays = {FRAMES_FILE: aligned.frames, MASKS_FILE: aligned.masks, GEIS_FILE: aligned.gei}
            line |= {"walk": astuple(aligned.walk), "arrays": {}}
            for name, array in arrays.items():
                if array is not None:
                    data = np.ascontiguousarray(array, _DTYPES[name]).reshape(-1).data
                    self._append(self.folder / name, data)
                    line["arrays"][name] = array.shape, zlib.crc32(data)
        self._append(self.journal, json.dumps(line).encode() + b"\n")

    def lines(self) -> Iterator[Line]:
        if self.journal.exists():
            with self.journal.open("rb") as journal:
                yield from map(json.loads, journal)

    def skips(self) -> Iterator[Skip]:
        return (Skip(*fields) for line in self.lines() for fields in line["skips"])

    def outcomes(self, stamps: Iterable[int]) -> Iterator[Outcome]:
        for line, _, arrays in self._read(stamps):
            aligned = None
            if arrays:
                walk = Walk(*line["walk"])
                aligned = AlignedWalk(walk, arrays[FRAMES_FILE], arrays.get(MASKS_FILE), arrays[GEIS_FILE])
            yield aligned, [Skip(*fields) for fields in line["skips"]]

    def discard(self) -> None:
        self.resume([])

    def _append(self, path: Path, data: bytes | memoryview) -> None:
        if path not in self._files:
            self._files[path] = self._stack.enter_context(path.open("ab"))
        self._files[path].write(data)
        self._files[path].flush()

    def _read(self, stamps: Iterable[int]) -> Iterator[tuple[Line, int, dict[str, np.ndarray]]]:
        """Each line, its length and its arrays, up to the first that is damaged or another job's."""
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError), ExitStack() as stack:
            files: dict[str, IO[bytes]] = {}
            for stamp, text in zip(stamps, stack.enter_context(self.journal.open("rb")), strict=False):
                line, arrays = json.loads(text), {}
                if line["stamp"] != stamp or not text.endswith(b"\n"):
                    return
                for name, (shape, checksum) in line.get("arrays", {}).items():
                    if name not in files:
                        files[name] = stack.enter_context((self.folder / name).open("rb"))
                    data = files[name].read(math.prod(shape) * np.dtype(_DTYPES[name]).itemsize)
                    if zlib.crc32(data) != checksum:
                        return
                    arrays[name] = np.frombuffer(data, _DTYPES[name]).reshape(shape)
                yield line, len(text), arrays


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


def _check_free(destination: Path) -> None:
    target = destination.resolve()
    with writing(destination):
        if target.exists():  # a link to a folder that is yet to be made is followed
            refuse_existing(destination, folder=True)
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
        "channels": arrays[FRAMES_FILE][0][1],
        "size": arrays[GEIS_FILE][0],
        "masks": MASKS_FILE in arrays,
        "preprocessing": preprocessing,
        "geis_crc32": _file_checksum(part.folder / GEIS_FILE),
        "walks": records,
    }
    index = {
        "format": FORMAT,
        "version": VERSION,
        "contents_crc32": contents_checksum(contents),
        "contents": contents,
    }
    with (part.folder / INDEX_FILE).open("w") as file:
        json.dump(index, file, indent=1)
    return walks


def _file_checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        for chunk in iter(partial(file.read, 2**20), b""):
            checksum = zlib.crc32(chunk, checksum)
    return checksum
