"""Bounds on input, set above what data sets really hold, so that a wrong file is refused quickly."""

import os

from gaitfast.imaging.skips import UnusableFrame

MAX_IMAGE_PIXELS = 8192 * 8192
MAX_IMAGE_BYTES = 256 * 2**20
MAX_PICKLE_BYTES = 2**30
MAX_MANIFEST_BYTES = 256 * 2**20
MAX_WALK_FRAMES = 50_000
MAX_FOLDER_NESTING = 64
MAX_ARCHIVE_NESTING = 3
MAX_TAR_HEADER_BYTES = 2**20
# An archive may unpack to the greater of these. Silhouettes saved as BMP shrink some hundredfold.
MAX_EXPANSION_RATIO = 2000
MAX_EXPANSION_BYTES = 2**30
MAX_MEMBER_RATIO = 100  # in place of that ratio, for any one member but an archive


def read_file(path: str, limit: int | None = None) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - a Path takes as long as the read
            check_length(os.fstat(file.fileno()).st_size, limit)
            return file.read()
    except OSError as error:
        raise UnusableFrame(f"can't be read ({error.strerror})") from error


def too_large(limit: int) -> str:
    return f"past the limit of {limit // 2**20:,} MiB"


def check_length(size: int, limit: int | None) -> None:
    if size > (limit := limit or MAX_IMAGE_BYTES):
        raise UnusableFrame(too_large(limit))
