"""Decodes image files into masks and colour frames."""

import struct

import cv2
import numpy as np

from gaitfast.data import limits
from gaitfast.data.skips import UnusableFrame
from gaitfast.ops.native import native

try:
    from zlib_ng import zlib_ng as zlib
except ImportError:  # installed without dependencies, as on a machine with no network
    import zlib  # type: ignore[no-redef]

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".pgm", ".ppm", ".pbm")
CORRUPT = "not a readable image"

_PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_PLAIN_GREY = b"\x08\0\0\0\0"  # 8 bits, grey, not interlaced
_JPEG_START = b"\xff\xd8"
_JPEG_FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


def decode_frame(data: bytes) -> np.ndarray:
    """uint8 `[H, W, 3]`, RGB."""
    return _decode(data, cv2.IMREAD_COLOR)[..., ::-1]


def decode_mask(data: bytes) -> np.ndarray:
    """uint8 `[H, W]`: the alpha channel where it varies, and otherwise the brightest colour channel."""
    if data.startswith(_PNG_START) and data[24:29] == _PLAIN_GREY:
        return _decode_grey_png(data)
    # JPEGs have no alpha, and only this flag makes OpenCV turn them upright as it does frames.
    image = _decode(data, cv2.IMREAD_ANYCOLOR if data.startswith(_JPEG_START) else cv2.IMREAD_UNCHANGED)
    if image.ndim == 3:
        channels = cv2.split(image)
        cut_out = len(channels) == 4 and channels[3].min() < channels[3].max()
        image = channels[3] if cut_out else np.maximum.reduce(channels[:3])
    if image.dtype == np.uint16 and image.max() > 255:
        image = image >> 8
    return image.astype(np.uint8, copy=False)


def _decode(data: bytes, flags: int) -> np.ndarray:
    try:
        _check_size(*_declared_size(data))
        image = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except (cv2.error, struct.error) as error:
        raise UnusableFrame(CORRUPT) from error
    if image is None:
        raise UnusableFrame(CORRUPT)
    _check_size(*image.shape[:2])
    return image


def _decode_grey_png(data: bytes) -> np.ndarray:
    """The format of the public data sets. zlib-ng inflates their long runs far faster than OpenCV's zlib."""
    height, width = _declared_size(data)
    _check_size(height, width)
    try:
        parts, position, kind = [], 8, b""
        while kind != b"IEND":
            length, kind = struct.unpack_from(">I4s", data, position)
            if kind == b"IDAT":
                parts.append(data[position + 8 : position + 8 + length])
            position += length + 12
        inflater = zlib.decompressobj()
        rows = inflater.decompress(b"".join(parts), height * (width + 1) + 1)
        if not inflater.eof or height * width == 0:  # the stream's end holds its checksum
            raise UnusableFrame(CORRUPT)
        return native.unfilter_png(rows, height, width)
    except (struct.error, zlib.error, ValueError) as error:  # type: ignore[misc]
        raise UnusableFrame(CORRUPT) from error


def _declared_size(data: bytes) -> tuple[int, int]:
    """Height and width from the header of the formats in which a small file can hold a huge image."""
    if data.startswith(_PNG_START):
        width, height = struct.unpack_from(">II", data, len(_PNG_START))
        return height, width
    position = len(_JPEG_START)
    while data.startswith(_JPEG_START) and data.startswith(b"\xff", position):
        marker, length, _, height, width = struct.unpack_from(">xBHBHH", data, position)
        if marker in _JPEG_FRAME_MARKERS:
            return height, width
        position += 1 if marker == 0xFF else 2 + length
    return 0, 0


def _check_size(height: int, width: int) -> None:
    if height * width > limits.MAX_IMAGE_PIXELS:
        raise UnusableFrame(f"past the limit of {limits.MAX_IMAGE_PIXELS:,} pixels")
