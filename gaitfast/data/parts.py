"""A stretch of a store that is being written: its arrays, and a journal from which to resume."""

import json
import math
import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import astuple
from pathlib import Path
from typing import IO, Any, Self

import numpy as np

from gaitfast.data.store import FRAMES_FILE, GEI_DTYPE, GEIS_FILE, MASKS_FILE
from gaitfast.imaging.skips import Skip
from gaitfast.imaging.walks import AlignedWalk, Outcome, Walk

Line = dict[str, Any]  # stamp, skips and, if the walk is usable, walk and arrays: {file: [shape, CRC-32]}

JOURNAL_SUFFIX = ".journal"
_DTYPES = {FRAMES_FILE: "u1", MASKS_FILE: "u1", GEIS_FILE: GEI_DTYPE}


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
