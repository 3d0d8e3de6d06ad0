"""Streams the members of zip and tar archives."""

import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Self, cast

from gaitfast.imaging import limits

SUFFIX = re.compile(r"\.(zip|tar|tgz|tar\.(gz|bz2|xz))$", re.IGNORECASE)
# zipfile raises RuntimeError for a password or an unknown compression, and ValueError for a bad name.
ERRORS = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    RuntimeError,
    ValueError,
    MemoryError,  # for the dictionary that a damaged LZMA header asks for
)

# Name, size, and `read(count)`, good for `size` bytes until the next member is taken; None for a link.
Member = tuple[str, int, Callable[[int], bytes] | None]

_SIGNATURE = re.compile(rb"PK\x03\x04|\x1f\x8b|BZh|\xfd7zXZ|.{257}ustar", re.DOTALL)
_MAX_TAR_PADDING = 2**24
_EXTENSIONS = (b"L", b"K", b"x", b"X", b"g")  # long names and attributes, which tarfile reads whole
# The header of a regular file (type 0) whose name has no prefix.
_PLAIN_HEADER = re.compile(
    rb"(?P<name>.{100}).{24}(?P<size>[0-7]{11})[\0 ].{12}(?P<checksum>[0-7]{6})\0 0.{188}\0.{166}", re.DOTALL
)


def is_archive(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(SUFFIX.search(path.name) or _SIGNATURE.match(file.read(tarfile.BLOCKSIZE)))


def members(file: IO[bytes]) -> Iterator[Member]:
    """Every member but the folders, in the archive's order."""
    file.seek(0)
    is_zip = file.read(4) in (b"PK\3\4", b"PK\5\6")
    file.seek(0)
    return _zip_members(file) if is_zip else _tar_members(file)


def _zip_members(file: IO[bytes]) -> Iterator[Member]:
    with zipfile.ZipFile(file) as archive:
        for info in archive.infolist():
            if not info.filename.endswith(("/", "\\")):
                with archive.open(info) as member:
                    yield info.filename, info.file_size, member.read


class _Header(tarfile.TarInfo):
    """Reads only a plain file's name and size: parsing whole headers takes as long as decoding the frames."""

    @classmethod
    def frombuf(cls, buf: bytes | bytearray, encoding: str, errors: str) -> Self:
        plain = _PLAIN_HEADER.match(buf)
        if not plain or int(plain["checksum"], 8) != sum(buf[:148]) + sum(b" " * 8) + sum(buf[156:]):
            header = super().frombuf(buf, encoding, errors)
            if header.type in _EXTENSIONS and not 0 <= header.size <= limits.MAX_TAR_HEADER_BYTES:
                raise tarfile.ReadError(
                    f"a header is past the limit of {limits.MAX_TAR_HEADER_BYTES:,} bytes"
                )
            return header
        header = cls(plain["name"].partition(b"\0")[0].decode(encoding, errors))
        header.size = int(plain["size"], 8)
        return header


def _tar_members(file: IO[bytes]) -> Iterator[Member]:
    with tarfile.open(fileobj=file, tarinfo=_Header) as archive:
        stream = cast(IO[bytes], archive.fileobj)  # stands at a member's data once its header is read
        while (info := archive.next()) is not None:
            archive.members.clear()  # type: ignore[attr-defined]  # or it remembers every member
            if not info.isdir():
                yield info.name, info.size, stream.read if info.isfile() and not info.issparse() else None
        # tarfile takes a damaged or missing header for the end, and stops short of gzip's checksum.
        padding = stream.read(_MAX_TAR_PADDING)
        if not padding or padding.strip(b"\0"):
            raise tarfile.ReadError("its members break off before its end mark")
