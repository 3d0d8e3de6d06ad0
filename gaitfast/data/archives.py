"""Streams the members of zip and tar archives, and never expands more than its caller asks for.

`zipfile` expands bzip2 and LZMA members without bound, and `tarfile` reads headers of any length, so those
parts are read here.
"""

import bz2
import copy
import gzip
import io
import lzma
import math
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from gaitfast.imaging import limits

SUFFIX = re.compile(r"\.(zip|tar|tgz|tbz2?|txz|tar\.(gz|bz2|xz))$", re.IGNORECASE)
OTHER_SUFFIX = re.compile(
    r"(\.tar)?\.(7z|rar|zipx|cab|iso|t?zst|lz4?|lzma|gz|bz2|xz|z|z\d\d|(7z|zip|tar|gz)\.\d{3})$",
    re.IGNORECASE,
)
UNPACK_FIRST = "packed in a form that gaitfast can't read, so unpack it first"
MAX_DICTIONARY_BYTES = 256 * 2**20  # of LZMA; `xz -9` uses a quarter of that
MAX_DIRECTORY_BYTES = 16 * 2**20  # of a zip's list of members, which takes ten times that in memory

# zipfile raises RuntimeError for a password, and ValueError for a bad name.
ERRORS = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    RuntimeError,
    ValueError,
)

# Name, size, and `read(count)`, good for `size` bytes until the next member is taken; None for a link.
Member = tuple[str, int, Callable[[int], bytes] | None]

_SIGNATURE = re.compile(rb"PK\x03\x04|\x1f\x8b|BZh|\xfd7zXZ|.{257}ustar", re.DOTALL)
_OTHER_SIGNATURES = (b"7z\xbc\xaf\x27\x1c", b"Rar!\x1a\x07", b"\x28\xb5\x2f\xfd", b"\x04\x22\x4d\x18")
_END_MARK_FLAG = 0x2
_UTF8_FLAG = 0x800
_BLOCK = tarfile.BLOCKSIZE
_CHUNK = 2**16
_MAX_TAR_PADDING = 2**24
_PAX_RECORD = re.compile(rb"(\d{1,9}) ([^=]+)=")
_PAX_TYPES = (tarfile.XHDTYPE, tarfile.SOLARIS_XHDTYPE)
_EXTENSIONS = (*_PAX_TYPES, tarfile.XGLTYPE, tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK)
_WITHOUT_DATA = (tarfile.LNKTYPE, tarfile.SYMTYPE, tarfile.CHRTYPE, tarfile.BLKTYPE, tarfile.FIFOTYPE)
_REGULAR = (tarfile.REGTYPE, tarfile.AREGTYPE, tarfile.CONTTYPE)
# The header of a regular file (type 0) whose name has no prefix.
_PLAIN_HEADER = re.compile(
    rb"(?P<name>.{100}).{24}(?P<size>[0-7]{11})[\0 ].{12}(?P<checksum>[0-7]{6})\0 0.{188}\0.{166}", re.DOTALL
)


class Unsupported(Exception):
    """An archive that is sound, and can't be read here. The message says why."""


def is_archive(path: Path) -> bool:
    """Whether `members` can read it, or tell that it has to be unpacked."""
    with path.open("rb") as file:
        start = file.read(_BLOCK)
    return bool(SUFFIX.search(path.name) or _SIGNATURE.match(start) or start.startswith(_OTHER_SIGNATURES))


def members(
    file: IO[bytes], charge: Callable[[int], None], largest_directory: int = MAX_DIRECTORY_BYTES
) -> Iterator[Member]:
    """Every member but the folders, in the archive's order.

    `charge` hears how many bytes are about to be unpacked, headers included, and may raise.
    """
    file.seek(0)
    start = file.read(_BLOCK)
    file.seek(0)
    if start.startswith((b"PK\3\4", b"PK\5\6")):
        return _zip_members(file, charge, largest_directory)
    if start.startswith(_OTHER_SIGNATURES):
        raise Unsupported(UNPACK_FIRST)
    stream: Any = file
    if start.startswith(b"\x1f\x8b"):
        stream = gzip.GzipFile(fileobj=file, mode="rb")
    elif start.startswith(b"BZh") and start[257:262] != b"ustar":
        stream = bz2.BZ2File(file)
    elif start.startswith(b"\xfd7zXZ\0"):
        stream = io.BufferedReader(_Lzma(file, lzma.FORMAT_XZ), _CHUNK)
    if stream is not file and stream.peek(_BLOCK).startswith((b"PK\3\4", b"\x1f\x8b", *_OTHER_SIGNATURES)):
        raise Unsupported(UNPACK_FIRST)  # compressed once more, as some web servers send it
    return _tar_members(stream, charge)


class _Lzma(io.RawIOBase):
    """`lzma.LZMAFile` with a limit on the dictionary. `start` is read before `file`."""

    def __init__(self, file: IO[bytes], format: int, start: bytes = b"") -> None:
        self._file, self._format, self._pending = file, format, start
        self._lzma = self._decompressor()

    def _decompressor(self) -> lzma.LZMADecompressor:
        return lzma.LZMADecompressor(self._format, memlimit=MAX_DICTIONARY_BYTES + 2**20)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = b""
        while not data:
            if self._lzma.eof:  # another stream may follow
                self._pending = (self._lzma.unused_data + self._file.read(_CHUNK)).lstrip(b"\0")
                if not self._pending:
                    return 0
                self._lzma = self._decompressor()
            elif self._lzma.needs_input and not self._pending:
                self._pending = self._file.read(_CHUNK)
                if not self._pending:
                    raise EOFError("its data end too early")
            try:
                data, self._pending = self._lzma.decompress(self._pending, len(buffer)), b""
            except lzma.LZMAError as error:
                if "limit" in str(error):
                    raise Unsupported(_past("LZMA dictionary", MAX_DICTIONARY_BYTES)) from error
                raise
        buffer[: len(data)] = data
        return len(data)


class _Capped:
    """A file that refuses to read more than `limit` at once, which is how `zipfile` reads a directory."""

    def __init__(self, file: IO[bytes], limit: float) -> None:
        self._file, self.limit = file, limit
        self.seek, self.tell, self.seekable = file.seek, file.tell, file.seekable

    def read(self, count: int = -1) -> bytes:
        if count > self.limit:
            raise Unsupported(_past("list of members", int(self.limit)))
        return self._file.read(count)


def _zip_members(file: IO[bytes], charge: Callable[[int], None], largest_directory: int) -> Iterator[Member]:
    capped = _Capped(file, largest_directory)
    with zipfile.ZipFile(capped) as archive:
        capped.limit = math.inf
        for info in archive.infolist():
            charge(_BLOCK + max(info.file_size, info.compress_size))
            if info.filename.endswith(("/", "\\")):
                continue
            if info.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                with archive.open(info) as member:
                    yield _zip_name(info), info.file_size, member.read
            elif info.compress_type in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
                stored: Any = copy.copy(info)
                stored.compress_type, stored.file_size, stored.CRC = (
                    zipfile.ZIP_STORED,
                    info.compress_size,
                    None,
                )
                with archive.open(stored) as packed:
                    yield _zip_name(info), info.file_size, _expanding(packed, info)
            else:
                raise Unsupported(UNPACK_FIRST)


def _zip_name(info: zipfile.ZipInfo) -> str:
    """macOS and many Linux tools write UTF-8 without its flag. Real CP437 text is hardly ever valid UTF-8."""
    if not info.flag_bits & _UTF8_FLAG:
        with suppress(UnicodeError):
            return info.filename.encode("cp437").decode()
    return info.filename


def _expanding(packed: IO[bytes], info: zipfile.ZipInfo) -> Callable[[int], bytes]:
    """The `read` of a bzip2 or LZMA member, which checks its checksum at the stated size."""
    stream: Any
    if info.compress_type == zipfile.ZIP_BZIP2:
        stream = bz2.BZ2File(packed)
    else:  # a version and a length come first; then the header of a .lzma file, without its size
        header = packed.read(9)
        dictionary = min(int.from_bytes(header[5:], "little"), info.file_size)  # more is never used
        power_of_two = (1 << min(max(dictionary - 1, 1).bit_length(), 31)).to_bytes(4, "little")
        size = b"\xff" * 8 if info.flag_bits & _END_MARK_FLAG else info.file_size.to_bytes(8, "little")
        stream = io.BufferedReader(_Lzma(packed, lzma.FORMAT_ALONE, header[4:5] + power_of_two + size))
    left, checksum = info.file_size, 0

    def read(count: int) -> bytes:
        nonlocal left, checksum
        data = stream.read(count)
        left, checksum = left - len(data), zlib.crc32(data, checksum)
        if len(data) < count or (left == 0 and checksum != info.CRC):
            raise zipfile.BadZipFile(f"{info.filename} doesn't match its size and checksum")
        return data

    return read


def _tar_members(stream: IO[bytes], charge: Callable[[int], None]) -> Iterator[Member]:
    attributes: dict[bytes, bytes] = {}  # of the next member
    header_bytes = left = 0

    def read(count: int) -> bytes:
        nonlocal left
        left -= count
        if len(data := stream.read(count)) < count:
            raise EOFError("its members break off before its end mark")
        return data

    while (block := read(_BLOCK)).strip(b"\0"):
        name, size, kind = _tar_header(block)
        if kind not in _EXTENSIONS and attributes:
            name = os.fsdecode(attributes.get(b"GNU.sparse.name") or attributes.get(b"path", b"")) or name
            size = int(attributes.get(b"size") or size)
            if any(key.startswith(b"GNU.sparse.") for key in attributes):
                kind = b"sparse"
        if size < 0:
            raise tarfile.ReadError("a member's size is negative")
        left = 0 if kind in _WITHOUT_DATA or kind == tarfile.DIRTYPE else size + -size % _BLOCK
        if (
            kind in _EXTENSIONS
            and (header_bytes := header_bytes + _BLOCK + size) > limits.MAX_TAR_HEADER_BYTES
        ):
            raise Unsupported(_past("header", limits.MAX_TAR_HEADER_BYTES))
        charge(_BLOCK + left)
        if kind in _PAX_TYPES:
            attributes |= _pax_records(read(size))
        elif kind == tarfile.GNUTYPE_LONGNAME:
            attributes[b"path"] = read(size).partition(b"\0")[0]
        elif kind not in _EXTENSIONS:
            more_holes = kind == tarfile.GNUTYPE_SPARSE and block[482]
            while more_holes:
                charge(_BLOCK)
                left += _BLOCK
                more_holes = read(_BLOCK)[504]
            if kind != tarfile.DIRTYPE and not name.endswith("/"):
                yield name, size, read if kind in _REGULAR else None
            attributes, header_bytes = {}, 0
        while left > 0:
            read(min(left, _CHUNK))
    # Reading on reaches the compression's checksum, and tells a zeroed header from the end.
    charge(len(padding := stream.read(_MAX_TAR_PADDING)))
    if not padding or padding.strip(b"\0"):
        raise EOFError("its members break off before its end mark")


def _tar_header(block: bytes) -> tuple[str, int, bytes]:
    """Name, size and type. Parsing every header whole would take as long as decoding the frames."""
    plain = _PLAIN_HEADER.match(block)
    if plain and int(plain["checksum"], 8) == sum(block[:148]) + sum(b" " * 8) + sum(block[156:]):
        return os.fsdecode(plain["name"].partition(b"\0")[0]), int(plain["size"], 8), tarfile.REGTYPE
    header = tarfile.TarInfo.frombuf(block, tarfile.ENCODING, "surrogateescape")
    # In the oldest format, a name that ends in a slash is a folder's. A longer name may be cut off at one.
    return header.name + "/" * header.isdir(), header.size, block[156:157]


def _pax_records(data: bytes) -> dict[bytes, bytes]:
    """Each is "LENGTH key=value" and a line break."""
    records, start = {}, 0
    while (match := _PAX_RECORD.match(data, start)) and (start := start + int(match[1])) > match.end():
        records[match[2]] = data[match.end() : start - 1]
    return records


def _past(what: str, limit: int) -> str:
    return f"refused: its {what} is past the limit of {limit >> 20} MiB"
