"""Lists the files of a folder or an archive, and of the archives inside either, so that all read alike.

An archive is read once, in its own order, and what readers can use of it is copied into one scratch file,
its pack. No member's name is ever used as a path on the disk.

The `repr` of a file or folder changes when its contents do, and leaves out where it lies. Resuming relies on
that.
"""

import os
import re
import struct
import zlib
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache, partial
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory, TemporaryFile
from typing import IO, ClassVar

from gaitfast.core.names import is_litter, printable
from gaitfast.data import archives
from gaitfast.errors import GaitfastError
from gaitfast.imaging import limits
from gaitfast.imaging.images import CORRUPT, IMAGE_STARTS, IMAGE_SUFFIXES
from gaitfast.imaging.limits import check_length, read_file, too_large
from gaitfast.imaging.skips import Skip

Parts = tuple[str, ...]
Read = Callable[[], bytes]

RECORD = struct.Struct("<II")  # lengths of an image's name and data, which follow it in a pack
CHUNK = 2**20
TABLE_SUFFIXES = (".csv", ".tsv")
_EXAMPLES = 4
_UNKNOWN_NAMED = 5  # files in one folder
_COMPRESSED_NOTES = re.compile(r"\.(txt|md|log|csv|tsv|json|xml|pdf|ps|mat)\.\w+$", re.IGNORECASE)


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
    include: tuple[str, ...] = field(default=(), repr=False)
    scratch: Path | None = field(default=None, repr=False)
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
        if not self.records and not self.include and len(self.directories) == 1:
            yield self.directories[0]
            return
        with TemporaryDirectory(dir=self.scratch) as folder, self.open() as images:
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
                wanted = not is_litter(entry.name) and _is_included(self.include, self.path, entry.name)
                if wanted and is_image(entry.name) and is_regular(entry):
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


@dataclass
class Source:
    """What a folder, an archive or a single file holds. An archive counts as a folder of its name.

    Attributes:
        folders: those with images, by their paths in the source.
        files: those of other kinds that some reader takes; or the source itself, if it is one file.
        skips: the rest, but for an operating system's litter.
    """

    folders: dict[str, Folder] = field(default_factory=dict)
    files: list[File] = field(default_factory=list)
    skips: list[Skip] = field(default_factory=list)

    def within(self, path: str) -> "Source":
        """The part at `path`, which may name a file, an image or a folder."""
        path = printable(path)
        if path not in self._below and is_image(path):
            return Source(files=[self._images[path]] if path in self._images else [])
        return self._below.get(path) or Source()

    def refuse_packed(self) -> None:
        """An archive that can't be read may hold walks, unless a folder of its name has them already."""
        for where in (skip.where for skip in self.skips if skip.cause == archives.UNPACK_FIRST):
            if archives.OTHER_SUFFIX.sub("", printable(where)) not in self._below:
                raise GaitfastError(
                    f"{printable(where)} is {archives.UNPACK_FIRST}. If it holds no walks that you need, "
                    "move it out of the source, or choose the rest with --include."
                )

    @cached_property
    def _below(self) -> dict[str, "Source"]:
        parts: dict[str, Source] = defaultdict(Source)
        for folder in self.folders.values():
            for path in _path_and_parents(folder.path):
                parts[path].folders[folder.path] = folder
        for file in self.files:
            for path in _path_and_parents(file.path):
                parts[path].files.append(file)
        return parts

    @cached_property
    def _images(self) -> dict[str, File]:
        return {printable(file.path): file for folder in self.folders.values() for file in folder.files()}


def _path_and_parents(path: str) -> set[str]:
    names = printable(path).split("/")
    return {"/".join(names[:end]) for end in range(len(names) + 1)}


@dataclass(frozen=True)
class Scanner:
    """Makes sources.

    Attributes:
        scratch: a folder for the packs. It must outlive the sources.
        suffixes: of the files to list beside the images.
        on_file: called for each file that is listed.
        include: patterns; if there are any, only files whose paths match one are listed.
    """

    scratch: Path
    suffixes: tuple[str, ...]
    on_file: Callable[[], None] = lambda: None
    include: tuple[str, ...] = ()

    def scan(self, path: Path, name: str = "") -> Source:
        """`name` stands for `path` at the start of the source's own paths."""
        if not os.path.exists(path):  # noqa: PTH110 - Path raises for a name that is too long
            raise GaitfastError(f"{printable(str(path))} doesn't exist.")
        scan, parts = _Scan(self), (name,) if name else ()
        if path.is_dir():
            scan.add_directory(path.absolute(), parts, ())
        elif path.is_file() and (is_image(path.name) or self.takes(path.name)):
            scan.add_file(path.absolute(), parts or (path.name,))
        elif path.is_file() and archives.is_archive(path):
            scan.add_archive_file(path, parts)
        elif archives.OTHER_SUFFIX.search(path.name):
            raise GaitfastError(f"{printable(str(path))} is {archives.UNPACK_FIRST}.")
        else:
            kinds = ", ".join(self.suffixes)
            raise GaitfastError(
                f"{printable(str(path))} is neither a folder, a zip or tar archive, nor any of {kinds}."
            )
        return scan.source

    def takes(self, name: str) -> bool:
        return name.lower().endswith(self.suffixes)


class _Scan:
    def __init__(self, scanner: Scanner) -> None:
        self.source = Source()
        self._scanner = scanner
        self._pack_path = ""
        self._pack_bytes = 0
        self._bytes_left = 0  # that the current archive may still unpack to
        self._largest_member = self._largest_directory = 0
        self._stamp = 0  # of the current archive
        self._unknown: Counter[Parts] = Counter()  # files of no known kind, by folder

    def add_directory(self, directory: Path, parts: Parts, ancestors: tuple[Path, ...]) -> None:
        if (real := directory.resolve()) in ancestors:  # a link back up the tree
            return
        if len(ancestors) > limits.MAX_FOLDER_NESTING:
            raise _past_limit(str(directory), f"{limits.MAX_FOLDER_NESTING} nested folders")
        try:
            entries = sorted(os.scandir(directory), key=lambda entry: entry.name)
        except OSError as error:
            self._skip("folder", parts, f"can't be read ({error.strerror})")
            return
        images = []
        for entry in entries:
            if is_litter(entry.name):
                continue
            if is_image(entry.name) and is_regular(entry):
                if _is_included(self._scanner.include, *parts, entry.name):
                    images.append(entry)
            else:
                self._add_other(Path(entry), (*parts, entry.name), (*ancestors, real))
        if images:
            folder = self._folder(parts)
            folder.directories.append(directory)
            for entry in images:
                self._count(folder, entry.name, _stamp(entry))
        elif not entries:
            self._skip("folder", parts, "empty")

    def _add_other(self, path: Path, parts: Parts, ancestors: tuple[Path, ...]) -> None:
        if path.is_dir():
            self.add_directory(path, parts, ancestors)
        elif self._is_left_out(parts):
            return
        elif not path.is_file():
            self._skip("file", parts, "a broken link or special file")
        elif self._scanner.takes(path.name):
            self.add_file(path, parts)
        elif not archives.SUFFIX.search(path.name):
            self._skip_unknown(parts)
        elif (path.parent / (stem := archives.SUFFIX.sub("", path.name))).is_dir():
            self._skip("file", parts, "an archive beside the folder of its name, which is used")
        else:
            self.add_archive_file(path, (*parts[:-1], stem))

    def _skip_unknown(self, parts: Parts) -> None:
        if not archives.OTHER_SUFFIX.search(parts[-1]) or _COMPRESSED_NOTES.search(parts[-1]):
            # Gait3D and GREW have poses beside each of millions of frames.
            self._unknown[parts[:-1]] += 1
            if self._unknown[parts[:-1]] <= _UNKNOWN_NAMED:
                self._skip("file", parts, "not an image")
            elif self._unknown[parts[:-1]] == _UNKNOWN_NAMED + 1:
                self._skip("folder", parts[:-1], f"more than {_UNKNOWN_NAMED} of its files aren't images")
        elif _is_included(self._scanner.include, *parts):
            self._skip("file", parts, archives.UNPACK_FIRST)
        else:
            self._skip("file", parts, "an archive that wasn't searched for --include (unpack it first)")

    def _is_left_out(self, parts: Parts) -> bool:
        """Archives may hold what is included, and a manifest names it."""
        return not (
            _is_included(self._scanner.include, *parts)
            or archives.SUFFIX.search(parts[-1])
            or archives.OTHER_SUFFIX.search(parts[-1])
            or parts[-1].lower().endswith(TABLE_SUFFIXES)
        )

    def add_file(self, path: Path, parts: Parts) -> None:
        self.source.files.append(File("/".join(parts), _stamp(path), str(path)))
        self._scanner.on_file()

    def add_archive_file(self, path: Path, parts: Parts) -> None:
        try:
            self._stamp = _stamp(path)
            size = path.stat().st_size
            self._bytes_left = max(limits.MAX_EXPANSION_BYTES, limits.MAX_EXPANSION_RATIO * size)
            self._largest_member = max(limits.MAX_EXPANSION_BYTES, limits.MAX_MEMBER_RATIO * size)
            self._largest_directory = max(archives.MAX_DIRECTORY_BYTES, size)
            if not self._pack_path:
                with NamedTemporaryFile(dir=self._scanner.scratch, delete=False) as pack:
                    self._pack_path = pack.name
            with path.open("rb") as file, Path(self._pack_path).open("ab", CHUNK) as self._pack:
                self._add_archive(file, str(path), parts, 1)
        except OSError as error:
            raise GaitfastError(f"Can't unpack {printable(str(path))}: {error}") from error

    def _add_archive(self, file: IO[bytes], label: str, parts: Parts, nesting: int) -> None:
        if nesting > limits.MAX_ARCHIVE_NESTING:
            raise _past_limit(label, f"{limits.MAX_ARCHIVE_NESTING} nested archives")
        try:
            charge = partial(self._charge, label)
            for member, size, read in archives.members(file, charge, self._largest_directory):
                if size > self._largest_member and not archives.SUFFIX.search(member):
                    raise _past_limit(
                        f"{label}/{member}", f"{limits.MAX_MEMBER_RATIO} times its archive's size"
                    )
                directory, _, name = member.replace("\\", "/").rpartition("/")
                folder = _member_folder(parts, directory)
                if folder is None or is_litter(name) or self._is_left_out((*folder, name)):
                    continue
                if read is None:
                    self._skip("file", (*folder, name), "a link or special file inside an archive")
                elif is_image(name):
                    self._keep_image(folder, name, size, read)
                elif self._scanner.takes(name):
                    self._keep_file((*folder, name), size, read)
                elif archives.SUFFIX.search(name):
                    # Copied out, since each step back in a compressed stream would unpack it again.
                    with TemporaryFile(dir=self._scanner.scratch) as copy:
                        copy.writelines(chunks(read, size))
                        inner = (*folder, archives.SUFFIX.sub("", name))
                        self._add_archive(copy, f"{label}/{member}", inner, nesting + 1)
                else:
                    self._skip_unknown((*folder, name))
        except archives.Unsupported as cause:
            raise GaitfastError(printable(f"{label} is {cause}.")) from cause
        except archives.ERRORS as error:
            raise GaitfastError(printable(f"{label} is cut short, damaged or encrypted: {error}")) from error

    def _charge(self, label: str, size: int) -> None:
        self._bytes_left -= size
        if self._bytes_left < 0:
            raise _past_limit(label, f"{limits.MAX_EXPANSION_RATIO:,} times its size, unpacked")

    def _keep_image(self, parts: Parts, name: str, size: int, read: Callable[[int], bytes]) -> None:
        if size > limits.MAX_IMAGE_BYTES:
            self._skip("file", (*parts, name), too_large(limits.MAX_IMAGE_BYTES))
            return
        data = read(min(size, CHUNK))
        if size > CHUNK:
            if not data.startswith(IMAGE_STARTS):  # or padding alone could fill the disk
                self._skip("file", (*parts, name), CORRUPT)
                return
            data += read(size - CHUNK)
        folder, raw_name = self._folder(parts), os.fsencode(name)
        folder.pack = self._pack_path
        folder.records.append(self._pack_bytes)
        self._pack_bytes += self._pack.write(RECORD.pack(len(raw_name), len(data)) + raw_name + data)
        self._count(folder, name, self._stamp)

    def _keep_file(self, parts: Parts, size: int, read: Callable[[int], bytes]) -> None:
        written = sum(map(self._pack.write, chunks(read, size)))
        self.source.files.append(
            File("/".join(parts), self._stamp, self._pack_path, self._pack_bytes, written)
        )
        self._pack_bytes += written
        self._scanner.on_file()

    def _count(self, folder: Folder, name: str, stamp: int) -> None:
        folder.stamp += stamp
        folder.count += 1
        if folder.count <= _EXAMPLES:
            folder.examples.append(name)
        self._scanner.on_file()

    def _folder(self, parts: Parts) -> Folder:
        path = "/".join(parts)
        if path not in self.source.folders:
            self.source.folders[path] = Folder(
                path, include=self._scanner.include, scratch=self._scanner.scratch
            )
        return self.source.folders[path]

    def _skip(self, kind: str, parts: Parts, cause: str) -> None:
        self.source.skips.append(Skip(kind, "/".join(parts) or ".", cause))


def _is_included(patterns: tuple[str, ...], *parts: str) -> bool:
    """Whether a pattern matches a name in the path, or several in a row."""
    if not patterns:
        return True
    path = printable(f"/{'/'.join(parts)}/")
    return any(
        fnmatchcase(path, f"*/{printable(pattern).removeprefix('./').strip('/')}/*") for pattern in patterns
    )


@lru_cache(maxsize=1)
def _member_folder(archive: Parts, directory: str) -> Parts | None:
    """The path in the source of a directory in an archive; None if it is litter."""
    inner = tuple(part for part in directory.split("/") if part not in ("", ".", ".."))
    if len(inner) > limits.MAX_FOLDER_NESTING:
        raise _past_limit(f"{directory[:100]}...", f"{limits.MAX_FOLDER_NESTING} nested folders")
    if any(map(is_litter, inner)):
        return None
    # 001.zip may hold 001/nm-01/... or nm-01/...
    return archive + (inner[1:] if inner[:1] == archive[-1:] else inner)


def _stamp(file: Path | os.DirEntry[str]) -> int:
    """A number that changes when the file does."""
    try:
        status = file.stat()
    except OSError:  # reading it will report why
        return 0
    return zlib.crc32(b"%b %d %d" % (os.fsencode(file.name), status.st_size, status.st_mtime_ns))


def _past_limit(where: str, limit: str) -> GaitfastError:
    return GaitfastError(f"{printable(where)} is past the limit of {limit}.")
