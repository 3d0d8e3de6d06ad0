"""Files and folders of a source, which read alike whether they lie on the disk or came out of an archive.

Their `repr` changes when their contents do, and leaves out where they lie. Resuming relies on that.
"""

import os
import struct
from array import array
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, ClassVar

from gaitfast.core.names import is_litter
from gaitfast.imaging.images import IMAGE_SUFFIXES
from gaitfast.imaging.limits import check_length, read_file

Read = Callable[[], bytes]

RECORD = struct.Struct("<II")  # lengths of an image's name and data, which follow it in a pack
CHUNK = 2**20


@dataclass(frozen=True, slots=True)
class File:
    """One file. A member of an archive lies at `offset` in a pack, the scratch file it was copied to."""

    kind: ClassVar[str] = "file"
    count: ClassVar[int] = 1

    path: str
    stamp: int
    location: str = field(repr=False)
    offset: int | None = field(default=None, repr=False)
    size: int = field(default=0, repr=False)

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    def has_suffix(self, suffixes: tuple[str, ...]) -> bool:
        return self.path.lower().endswith(suffixes)

    def read(self, limit: int | None = None) -> bytes:
        """Raises `UnusableFrame` if it can't be read, or has more bytes than `limit` or than an image may."""
        if self.offset is None:
            return read_file(self.location, limit)
        check_length(self.size, limit)
        with Path(self.location).open("rb") as pack:
            return _read_at(pack, self.offset, self.size)

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        """A path for libraries that open files themselves."""
        location = Path(self.location)
        if self.offset is None:
            yield location
            return
        with TemporaryDirectory(dir=location.parent) as folder, location.open("rb") as pack:
            copy = Path(folder, "member").with_suffix(Path(self.name).suffix)
            pack.seek(self.offset)
            with copy.open("wb") as file:
                file.writelines(chunks(pack.read, self.size))
            yield copy


@dataclass
class Folder:
    """The images directly in one folder. It holds few names, so that a list of all folders stays small."""

    kind: ClassVar[str] = "folder"

    path: str
    stamp: int = 0
    count: int = 0
    examples: list[str] = field(default_factory=list, repr=False)  # the first few names
    directories: list[Path] = field(default_factory=list, repr=False)
    pack: str = field(default="", repr=False)
    records: "array[int]" = field(default_factory=lambda: array("q"), repr=False)  # offsets in the pack

    @contextmanager
    def open(self) -> Iterator[dict[str, Read]]:
        """Each image's name, and a function that reads it, in no particular order."""
        images: dict[str, Read] = {entry.name: partial(read_file, entry.path) for entry in self._unpacked()}
        with ExitStack() as stack:
            if self.records:
                pack = stack.enter_context(Path(self.pack).open("rb"))
                images |= {name: partial(_read_at, pack, *place) for name, *place in self._packed(pack)}
            yield images

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        """A directory of these images, for libraries that open files themselves."""
        if not self.records and len(self.directories) == 1:
            yield self.directories[0]
            return
        with TemporaryDirectory(dir=Path(self.pack).parent) as folder, self.open() as images:
            for name, read in images.items():  # a last component only, and never a dot's
                Path(folder, name).write_bytes(read())
            yield Path(folder)

    def files(self) -> list[File]:
        """The images one by one, for formats in which each is a walk of its own."""
        prefix = f"{self.path}/" if self.path else ""
        files = {entry.name: File(prefix + entry.name, self.stamp, entry.path) for entry in self._unpacked()}
        if self.records:
            with Path(self.pack).open("rb") as pack:
                for name, *place in self._packed(pack):
                    files[name] = File(prefix + name, self.stamp, self.pack, *place)
        return [files[name] for name in sorted(files)]

    def _unpacked(self) -> Iterator[os.DirEntry[str]]:
        for directory in self.directories:
            for entry in os.scandir(directory):
                if is_image(entry.name) and not is_litter(entry.name) and is_regular(entry):
                    yield entry

    def _packed(self, pack: IO[bytes]) -> Iterator[tuple[str, int, int]]:
        for offset in self.records:
            name_length, size = RECORD.unpack(_read_at(pack, offset, RECORD.size))
            yield os.fsdecode(pack.read(name_length)), offset + RECORD.size + name_length, size


@dataclass(frozen=True)
class Bundle:
    """Files of one folder that make one walk together."""

    kind: ClassVar[str] = "folder"
    count: ClassVar[int] = 1

    path: str
    files: list[File]


Entry = File | Folder | Bundle


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_regular(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_file()
    except OSError:  # a link to itself
        return False


def chunks(read: Callable[[int], bytes], size: int) -> Iterator[bytes]:
    return (read(min(left, CHUNK)) for left in range(size, 0, -CHUNK))


def _read_at(file: IO[bytes], offset: int, length: int) -> bytes:
    file.seek(offset)
    return file.read(length)
