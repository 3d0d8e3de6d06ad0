"""The prepared store: aligned frames and gait energy images (GEIs) in one folder, read through memory maps.

docs/stores.md specifies the format. Every later release must open the stores that this one writes.
"""

import hashlib
import json
import math
import mmap
import os
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from zlib_ng.zlib_ng import crc32

from gaitfast.core.files import PathLike, contents_checksum, refuse_newer
from gaitfast.errors import GaitfastError
from gaitfast.imaging.walks import Walk

FORMAT = "gaitfast-store"
VERSION = 1
INDEX_FILE = "store.json"
FRAMES_FILE = "frames.bin"
MASKS_FILE = "masks.bin"
GEIS_FILE = "geis.bin"
SKIPPED_FILE = "skipped.txt"
GEI_DTYPE = "<f4"
CONTENTS = {
    "silhouette": "silhouettes",
    "masked-rgb": "colour frames with masks",
    "rgb": "colour frames without masks",
    "gei": "GEIs",
    "image": "images",
}
MAX_RESIDENT_BYTES = 128 * 2**20  # of frames that count towards a process's memory


def unit_of(content: str | None) -> str:
    """What messages call one entry of a store with this content."""
    return "image" if content == "image" else "walk"


class Store:
    """A prepared store, opened for reading.

    Arrays are read-only maps: copy what goes to torch, as stacking a batch does.
    Each is checked against its checksum when first read.

    Attributes:
        path: the store's folder.
        walks: every walk, sorted by subject, condition and view.
        channels: 1 for silhouettes and grey frames, 3 for RGB.
        size: height and width of frames and GEIs.
        preprocessing: the settings that made the frames, as JSON values. They travel with a model.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self._maps: list[mmap.mmap] = []
        self._verified: set[tuple[str, int]] = set()
        self._resident: set[tuple[str, int]] = set()
        self._resident_bytes = 0
        try:
            self._open(self._read_index())
        except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
            raise self._damaged(f"{INDEX_FILE} can't be read ({error})") from error

    def _open(self, contents: dict[str, Any]) -> None:
        self.channels: int = contents["channels"]
        self.size: tuple[int, ...] = tuple(contents["size"])
        self.preprocessing: dict[str, Any] = contents["preprocessing"]
        records = contents["walks"]
        self.walks = [Walk(r["subject"], r["condition"], r["view"], r["length"]) for r in records]
        if not self._is_well_formed():
            raise ValueError("a value has the wrong type or range")
        self._starts = list(accumulate((walk.length for walk in self.walks), initial=0))
        self._checksums = {FRAMES_FILE: [record["frames_crc32"] for record in records]}
        self._geis_checksum = contents["geis_crc32"]

        self._geis = self._map(GEIS_FILE, GEI_DTYPE, len(self.walks))
        self._arrays = {FRAMES_FILE: self._map(FRAMES_FILE, "u1", self._starts[-1], self.channels)}
        if contents["masks"]:
            self._checksums[MASKS_FILE] = [record["masks_crc32"] for record in records]
            self._arrays[MASKS_FILE] = self._map(MASKS_FILE, "u1", self._starts[-1], 1)

    def frames(self, index: int) -> np.ndarray:
        """The aligned frames of `walks[index]`, times their masks: uint8 `[T, channels, 64, 64]`."""
        return self._walk_rows(FRAMES_FILE, index)

    def masks(self, index: int) -> np.ndarray:
        """The aligned masks of `walks[index]`: uint8 `[T, 64, 64]`. Silhouettes are their own masks."""
        return self._walk_rows(MASKS_FILE if MASKS_FILE in self._arrays else FRAMES_FILE, index)[:, 0]

    @cached_property
    def geis(self) -> np.ndarray:
        """Each walk's mean mask: float32 `[len(walks), 64, 64]` in [0, 1]."""
        if crc32(self._geis.data) != self._geis_checksum:
            raise self._damaged(f"{GEIS_FILE} doesn't match its checksum")
        return self._geis

    @property
    def unit(self) -> str:
        """What messages call one of `walks`: "image" in a store of faces, and otherwise "walk"."""
        return unit_of(self.preprocessing.get("content"))

    def __fspath__(self) -> str:
        """A store can be given wherever its path can."""
        return os.fspath(self.path)

    @cached_property
    def digests(self) -> list[str]:
        """A fingerprint of each walk's content, whatever its labels and wherever the store lies."""
        return [hashlib.sha256(gei.data).hexdigest()[:16] for gei in self.geis]

    def __reduce__(self) -> tuple[type["Store"], tuple[Path]]:
        # A loader's worker process maps the files again, instead of receiving a copy of every frame.
        return Store, (self.path.absolute(),)

    def _read_index(self) -> dict[str, Any]:
        if not (self.path / INDEX_FILE).is_file():
            cause = f"it has no {INDEX_FILE}" if self.path.exists() else "it doesn't exist"
            raise GaitfastError(
                f"{self.path} is not a prepared store: {cause}. `gaitfast prepare` makes one."
            )
        index = json.loads((self.path / INDEX_FILE).read_bytes())
        if index["format"] != FORMAT:
            raise GaitfastError(f"{self.path} is not a prepared store: another tool wrote its {INDEX_FILE}.")
        refuse_newer(self.path, "store", index["version"], VERSION)
        if contents_checksum(index["contents"]) != index["contents_crc32"]:
            raise self._damaged(f"{INDEX_FILE} doesn't match its checksum")
        return index["contents"]

    def _is_well_formed(self) -> bool:
        numbers = (self.channels, *self.size, *(walk.length for walk in self.walks))
        labels = (label for walk in self.walks for label in (walk.subject, walk.condition, walk.view))
        return (
            all(type(number) is int and number >= 0 for number in numbers)
            and all(isinstance(label, str) for label in labels)
            and isinstance(self.preprocessing, dict)
            and self.channels in (1, 3)
            and len(self.size) == 2
            and min(self.size) > 0
            and len(self.walks) > 0
        )

    def _map(self, name: str, dtype: str, *leading: int) -> np.ndarray:
        shape = (*leading, *self.size)
        expected = math.prod(shape) * np.dtype(dtype).itemsize
        try:
            found = (self.path / name).stat().st_size
            if found != expected:
                raise self._damaged(f"{name} has {found:,} bytes where {expected:,} are expected")
            if expected == 0:  # walks may be GEIs alone, and an empty file can't be mapped
                return np.empty(shape, dtype)
            with (self.path / name).open("rb") as file:
                self._maps.append(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            return np.frombuffer(self._maps[-1], dtype).reshape(shape)
        except OSError as error:
            raise self._damaged(f"{name} can't be read ({error.strerror})") from error

    def _walk_rows(self, name: str, index: int) -> np.ndarray:
        index = range(len(self.walks))[index]
        rows = self._arrays[name][self._starts[index] : self._starts[index + 1]]
        if (name, index) not in self._resident:
            self._make_room(rows.nbytes)
            self._resident.add((name, index))
        if (name, index) not in self._verified:
            if crc32(rows.data) != self._checksums[name][index]:
                walk = self.walks[index]
                where = f"{walk.subject}/{walk.condition}/{walk.view}"
                raise self._damaged(f"{name} doesn't match its checksum at {self.unit} {where}")
            self._verified.add((name, index))
        return rows

    def _make_room(self, size: int) -> None:
        """Hands mapped pages back to the system's cache. Arrays stay valid, and map them again when read."""
        if self._resident_bytes + size > MAX_RESIDENT_BYTES:
            for mapped in self._maps:
                mapped.madvise(mmap.MADV_DONTNEED)
            self._resident.clear()
            self._resident_bytes = 0
        self._resident_bytes += size

    def _damaged(self, cause: str) -> GaitfastError:
        return GaitfastError(
            f"The store {self.path} is damaged: {cause}. Copy it again, or remove it and prepare it."
        )
