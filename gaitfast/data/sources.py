"""Lists and reads the image files of a folder or an archive, and of the archives inside either.

An archive is read once, in its own order, and its images go into one scratch file. No member's name is
ever used as a path on the disk.
"""

import os
import struct
from array import array
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from gaitfast.data import archives, limits
from gaitfast.data.images import IMAGE_SUFFIXES
from gaitfast.data.skips import Skip, UnusableFrame
from gaitfast.errors import GaitfastError

Parts = tuple[str, ...]
Read = Callable[[], bytes]

_JUNK = {"thumbs.db", "desktop.ini", "__macosx", "@eadir"}
_RECORD = struct.Struct("<II")  # lengths of the name and the data that follow in the scratch file
_CHUNK = 2**20
_TOO_LARGE = f"past the limit of {limits.MAX_IMAGE_BYTES // 2**20} MiB"


@dataclass
class Folder:
    """The images directly in one folder. It holds no names, so that a list of all folders stays small."""

    path: str
    scratch: Path
    directories: list[Path] = field(default_factory=list)
    records: "array[int]" = field(default_factory=lambda: array("q"))  # offsets in the scratch file
    count: int = 0

    @contextmanager
    def open(self) -> Iterator[dict[str, Read]]:
        """Each image's name, and a function that reads it, in no particular order."""
        images: dict[str, Read] = {
            entry.name: partial(_read_file, entry.path)
            for directory in self.directories
            for entry in os.scandir(directory)
            if _is_image(entry.name) and not _is_junk(entry.name) and not entry.is_dir()
        }
        with self.scratch.open("rb") as scratch:
            for offset in self.records:
                name_length, length = _RECORD.unpack(_read_at(scratch, offset, _RECORD.size))
                name = os.fsdecode(scratch.read(name_length))
                images[name] = partial(_read_at, scratch, offset + _RECORD.size + name_length, length)
            yield images


class Source:
    """Every folder with images in a source, by its path there.

    Attributes:
        folders: also those inside archives, where an archive counts as a folder of its name.
        skips: the files that are neither images, archives nor an operating system's litter.
    """

    def __init__(self, path: Path, scratch: Path, on_image: Callable[[], None]) -> None:
        self.folders: dict[str, Folder] = {}
        self.skips: list[Skip] = []
        self._on_image = on_image
        self._bytes_left = 0  # that the current archive may still unpack to
        self._scratch_bytes = 0
        with scratch.open("xb", _CHUNK) as self._scratch:
            if path.is_dir():
                self._scan_directory(path, (), ())
            elif not path.exists():
                raise GaitfastError(f"{path} doesn't exist.")
            elif archives.is_archive(path):
                self._scan_archive_file(path, ())
            else:
                raise GaitfastError(f"{path} is neither a folder nor a zip or tar archive.")

    def _scan_directory(self, directory: Path, parts: Parts, ancestors: tuple[Path, ...]) -> None:
        if (real := directory.resolve()) in ancestors:  # a link back up the tree
            return
        try:
            entries = sorted(os.scandir(directory), key=lambda entry: entry.name)
        except OSError as error:
            self.skips.append(Skip("folder", "/".join(parts), f"can't be read ({error.strerror})"))
            return
        images = 0
        for entry in entries:
            if _is_junk(entry.name):
                continue
            if entry.is_dir():
                self._scan_directory(Path(entry), (*parts, entry.name), (*ancestors, real))
            elif _is_image(entry.name):
                images += 1
                self._on_image()
            elif not archives.SUFFIX.search(entry.name):
                self._skip_file((*parts, entry.name), "not an image")
            elif (directory / archives.SUFFIX.sub("", entry.name)).is_dir():
                self._skip_file(
                    (*parts, entry.name), "an archive beside the folder of its name, which is used"
                )
            else:
                self._scan_archive_file(Path(entry), (*parts, archives.SUFFIX.sub("", entry.name)))
        if images:
            self._folder(parts).directories.append(directory)
            self._folder(parts).count += images
        elif not entries:
            self.skips.append(Skip("folder", "/".join(parts) or ".", "empty"))

    def _scan_archive_file(self, path: Path, parts: Parts) -> None:
        try:
            self._bytes_left = max(
                limits.MAX_EXPANSION_BYTES, limits.MAX_EXPANSION_RATIO * path.stat().st_size
            )
            with path.open("rb") as file:
                self._scan_archive(file, str(path), parts, 1)
        except OSError as error:
            raise GaitfastError(f"Can't unpack {path}: {error}") from error

    def _scan_archive(self, file: IO[bytes], label: str, parts: Parts, nesting: int) -> None:
        if nesting > limits.MAX_ARCHIVE_NESTING:
            raise GaitfastError(f"{label} is past the limit of {limits.MAX_ARCHIVE_NESTING} nested archives.")
        try:
            for member, size, read in archives.members(file):
                self._bytes_left -= size
                if self._bytes_left < 0 or size < 0:
                    raise GaitfastError(
                        f"{label} is past the limit of {limits.MAX_EXPANSION_RATIO} times its size, unpacked."
                    )
                directory, _, name = member.replace("\\", "/").rpartition("/")
                folder = _member_folder(parts, directory)
                if folder is None or _is_junk(name):
                    continue
                if read is None:
                    self._skip_file((*folder, name), "a link or special file inside an archive")
                elif _is_image(name) and size <= limits.MAX_IMAGE_BYTES:
                    self._keep(self._folder(folder), os.fsencode(name), read(size))
                elif archives.SUFFIX.search(name):
                    # Copied out, since each step back in a compressed stream would unpack it again.
                    with TemporaryFile(dir=Path(self._scratch.name).parent) as copy:
                        copy.writelines(read(min(left, _CHUNK)) for left in range(size, 0, -_CHUNK))
                        inner = (*folder, archives.SUFFIX.sub("", name))
                        self._scan_archive(copy, f"{label}/{member}", inner, nesting + 1)
                else:
                    self._skip_file((*folder, name), _TOO_LARGE if _is_image(name) else "not an image")
        except archives.ERRORS as error:
            raise GaitfastError(f"{label} is cut short, damaged or encrypted: {error}") from error

    def _keep(self, folder: Folder, name: bytes, data: bytes) -> None:
        folder.records.append(self._scratch_bytes)
        folder.count += 1
        self._scratch_bytes += self._scratch.write(_RECORD.pack(len(name), len(data)) + name + data)
        self._on_image()

    def _folder(self, parts: Parts) -> Folder:
        path = "/".join(parts)
        if path not in self.folders:
            self.folders[path] = Folder(path, Path(self._scratch.name))
        return self.folders[path]

    def _skip_file(self, path: Parts, cause: str) -> None:
        self.skips.append(Skip("file", "/".join(path), cause))


@lru_cache(maxsize=1)
def _member_folder(archive: Parts, directory: str) -> Parts | None:
    """The path in the source of a directory in an archive; None if it is litter."""
    inner = tuple(part for part in directory.split("/") if part not in ("", ".", ".."))
    if any(map(_is_junk, inner)):
        return None
    # 001.zip may hold 001/nm-01/... or nm-01/...
    return archive + (inner[1:] if inner[:1] == archive[-1:] else inner)


def _is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def _is_junk(name: str) -> bool:
    return name.startswith(".") or name.lower() in _JUNK


def _read_file(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - a Path takes as long as the read
            if os.fstat(file.fileno()).st_size > limits.MAX_IMAGE_BYTES:
                raise UnusableFrame(_TOO_LARGE)
            return file.read()
    except OSError as error:
        raise UnusableFrame(f"can't be read ({error.strerror})") from error


def _read_at(file: IO[bytes], offset: int, length: int) -> bytes:
    file.seek(offset)
    return file.read(length)
