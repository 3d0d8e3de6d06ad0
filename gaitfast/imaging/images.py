"""Decodes image files into masks and colour frames."""

import re
import struct

import cv2
import numpy as np

from gaitfast.imaging import limits
from gaitfast.imaging.skips import UnusableFrame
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
_JPEG_SEGMENT = re.compile(rb"\xff[^\x00\x01\xd0-\xd9\xff]")  # decoders pass over anything between two
_JPEG_FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_BMP_START = b"BM"
_BMP_OLDEST_HEADER = b"\x0c\0\0\0"  # its sizes have 16 bits
IMAGE_STARTS = (_PNG_START, _JPEG_START, _BMP_START, *(b"P%d" % kind for kind in range(1, 7)))
_PNM_NUMBER = rb"(?:\s|#[^\r\n]*+)++(\d{1,10})"
_PNM_HEADER = re.compile(rb"P([1-6])%b%b(?:%b)?" % ((_PNM_NUMBER,) * 3))  # kind, width, height, white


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


def is_one_colour(mask: np.ndarray, peak: int) -> bool:
    return np.count_nonzero(mask) == np.count_nonzero(mask == peak)


def _decode(data: bytes, flags: int) -> np.ndarray:
    try:
        check_size(*_declared_size(data))
        if data.startswith(_PNG_START):
            _png_stream(data)  # OpenCV allocates whatever a chunk claims to hold
        image = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except (cv2.error, struct.error) as error:
        raise UnusableFrame(CORRUPT) from error
    if image is None:
        raise UnusableFrame(CORRUPT)
    check_size(*image.shape[:2])
    # These files state their own white, which OpenCV heeds only where the pixels are written as text.
    if (pnm := _PNM_HEADER.match(data)) and pnm[1] in b"56" and 0 < (white := int(pnm[4] or 0)) < 255:
        return cv2.convertScaleAbs(image, alpha=255 / white)
    return image


def _decode_grey_png(data: bytes) -> np.ndarray:
    """The format of the public data sets. zlib-ng inflates their long runs far faster than OpenCV's zlib."""
    try:
        height, width = _declared_size(data)
        check_size(height, width)
        inflater = zlib.decompressobj()
        rows = inflater.decompress(_png_stream(data), height * (width + 1) + 1)
        if not inflater.eof or height * width == 0:  # the stream's end holds its checksum
            raise UnusableFrame(CORRUPT)
        return native.unfilter_png(rows, height, width)
    except (struct.error, zlib.error, ValueError) as error:  # type: ignore[misc]
        raise UnusableFrame(CORRUPT) from error


def _png_stream(data: bytes) -> bytes:
    """The compressed pixels. Raises `struct.error` where a chunk runs past the end of the file."""
    parts, position, kind = [], 8, b""
    while kind != b"IEND":
        length, kind = struct.unpack_from(">I4s", data, position)
        if kind == b"IDAT":
            parts.append(data[position + 8 : position + 8 + length])
        position += length + 12
    if length:
        raise struct.error("the last chunk isn't empty")
    return b"".join(parts)


def _declared_size(data: bytes) -> tuple[int, int]:
    """Height and width from the header, since a small file can hold a huge image."""
    if data.startswith(_PNG_START):
        width, height = struct.unpack_from(">II", data, len(_PNG_START))
        return height, width
    if data.startswith(_JPEG_START):
        return _jpeg_size(data)
    if data.startswith(_BMP_START):
        width, height = struct.unpack_from("<HH" if data[14:18] == _BMP_OLDEST_HEADER else "<ii", data, 18)
        return abs(height), abs(width)
    if pnm := _PNM_HEADER.match(data):
        return int(pnm[3]), int(pnm[2])
    raise UnusableFrame(CORRUPT)


def _jpeg_size(data: bytes) -> tuple[int, int]:
    position = len(_JPEG_START)
    while segment := _JPEG_SEGMENT.search(data, position):
        marker, length, _, height, width = struct.unpack_from(">xBHBHH", data, segment.start())
        if marker in _JPEG_FRAME_MARKERS:
            return height, width
        position = segment.start() + 2 + length
    raise UnusableFrame(CORRUPT)


def check_size(height: int, width: int) -> None:
    if height * width > limits.MAX_IMAGE_PIXELS:
        raise UnusableFrame(f"past the limit of {limits.MAX_IMAGE_PIXELS:,} pixels")


def encode_png(image: np.ndarray) -> bytes:
    """Of uint8 [H, W], [H, W, 1] or RGB [H, W, 3]."""
    return cv2.imencode(".png", image[..., ::-1] if image.ndim == 3 else image)[1].tobytes()
