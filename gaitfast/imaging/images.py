"""Decodes image files into upright pixels of 8 bits, and encodes PNG."""

import io
import re
import struct
import warnings
from collections import defaultdict
from typing import NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageSequence

from gaitfast.imaging import limits
from gaitfast.imaging.levels import is_on_black, light_on_black, mask_from
from gaitfast.imaging.skips import UnusableFrame
from gaitfast.ops.native import native

try:
    from zlib_ng import zlib_ng as zlib
except ImportError:  # installed without dependencies, as on a machine with no network
    import zlib  # type: ignore[no-redef]

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".pgm", ".ppm", ".pbm", ".tif", ".tiff", ".webp")
CORRUPT = "not a readable image"
SEVERAL_FRAMES = "an animation or a file of several pages (save each frame as a file of its own)"

_PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_LOSSY_STARTS = (b"\xff\xd8", b"RIFF")  # JPEG and WebP
IMAGE_STARTS = (_PNG_START, *_LOSSY_STARTS, b"BM", b"II", b"MM", *(b"P%d" % kind for kind in range(1, 7)))
_OTHERS = ("JPEG", "BMP", "TIFF", "WEBP")
_PLAIN_GREY = b"\x08\0\0\0\0"  # 8 bits, grey, not interlaced
_PNM_NUMBER = rb"(?:\s|#[^\r\n]*+)++(\d{1,10})"
_PNM_HEADER = re.compile(rb"P([1-6])%b%b(?:%b)?" % ((_PNM_NUMBER,) * 3))  # kind, width, height, white
_DECODING_ERRORS = (cv2.error, struct.error, zlib.error, OSError, EOFError, SyntaxError)
_PILLOW_ERRORS = (ValueError, TypeError, LookupError, OverflowError)  # from the tags of a damaged file


class Pixels(NamedTuple):
    """An image as a viewer shows it, in uint8."""

    colours: np.ndarray  # [H, W] grey, or [H, W, 3] RGB
    alpha: np.ndarray | None  # [H, W]; None where it is the same everywhere


def decode_frame(data: bytes) -> np.ndarray:
    """uint8 `[H, W, 3]`, RGB."""
    colours = decode_pixels(data).colours
    return colours if colours.ndim == 3 else cv2.cvtColor(colours, cv2.COLOR_GRAY2RGB)


def decode_mask(data: bytes) -> np.ndarray:
    """uint8 `[H, W]`: the one channel that shows the figure. Grey images aren't inverted."""
    mask = mask_from(*decode_pixels(data))
    # Ringing can reach 255 in a dimmer figure, so the alignment would take it for a white one.
    return light_on_black(mask) if data.startswith(_LOSSY_STARTS) and is_on_black(mask) else mask


def decode_pixels(data: bytes) -> Pixels:
    """Sizes are checked from the header first, since a small file can hold a huge image."""
    try:
        if data.startswith(_PNG_START):
            image, orientation = _decode_png(data)
        elif header := _PNM_HEADER.match(data):
            image, orientation = _decode_pnm(data, header), 1
        else:
            image, orientation = _decode_other(data)
    except Image.DecompressionBombError as error:
        raise _too_large() from error
    except (*_DECODING_ERRORS, *_PILLOW_ERRORS) as error:  # type: ignore[misc]
        raise UnusableFrame(CORRUPT) from error
    image = _upright(image, orientation)
    if image.shape[2:] != (4,):
        return Pixels(_to_bytes(image), None)
    alpha = _to_bytes(np.ascontiguousarray(image[..., 3]))
    return Pixels(_to_bytes(np.ascontiguousarray(image[..., :3])), alpha if np.ptp(alpha) else None)


def _decode_png(data: bytes) -> tuple[np.ndarray, object]:
    width, height = struct.unpack_from(">II", data, len(_PNG_START))
    check_size(height, width)
    chunks, orientation = _png_chunks(data), 1
    if b"acTL" in chunks and int.from_bytes(chunks[b"acTL"][0][:4]) > 1:
        raise UnusableFrame(SEVERAL_FRAMES)
    if b"eXIf" in chunks:
        with warnings.catch_warnings(action="ignore"):
            (exif := Image.Exif()).load(chunks[b"eXIf"][0])
            orientation = exif.get(ExifTags.Base.Orientation, 1)
    if data[24:29] != _PLAIN_GREY:
        return _decode_with_opencv(data), orientation
    # The format of the public data sets. zlib-ng inflates their long runs far faster than OpenCV's zlib.
    inflater = zlib.decompressobj()
    rows = inflater.decompress(b"".join(chunks[b"IDAT"]), height * (width + 1) + 1)
    if not inflater.eof or height * width == 0:  # the stream's end holds its checksum
        raise UnusableFrame(CORRUPT)
    return native.unfilter_png(rows, height, width), orientation


def _png_chunks(data: bytes) -> dict[bytes, list[bytes]]:
    """Refuses a chunk that runs past the end of the file, as OpenCV allocates whatever one claims to hold."""
    chunks, position, kind = defaultdict(list), 8, b""
    while kind != b"IEND":
        length, kind = struct.unpack_from(">I4s", data, position)
        if kind in (b"IDAT", b"eXIf", b"acTL"):
            chunks[kind].append(data[position + 8 : position + 8 + length])
        position += length + 12
    if length:
        raise UnusableFrame(CORRUPT)
    return chunks


def _decode_pnm(data: bytes, header: re.Match[bytes]) -> np.ndarray:
    check_size(int(header[3]), int(header[2]))
    image = _decode_with_opencv(data)
    # These files state their own white, which OpenCV heeds only where the pixels are written as text.
    if header[1] in b"56" and 0 < (white := int(header[4] or 0)) < 255:
        return cv2.convertScaleAbs(image, alpha=255 / white)
    return image


def _decode_other(data: bytes) -> tuple[np.ndarray, object]:
    with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(data), formats=_OTHERS) as image:
        check_size(image.height, image.width)
        if _has_several_frames(image):
            raise UnusableFrame(SEVERAL_FRAMES)
        if image.format != "TIFF":
            return _decode_with_opencv(data), image.getexif().get(ExifTags.Base.Orientation)
        # OpenCV mistakes the transparency of a TIFF. Pillow doesn't, and turns it upright as it loads it.
        is_plain = image.mode in ("L", "RGB", "F") or image.mode.startswith("I")
        return np.array(image if is_plain else image.convert("RGBA")), 1


def _has_several_frames(image: Image.Image) -> bool:
    """The previews that cameras add to a TIFF or a JPEG are no frames."""
    if image.format != "TIFF":
        return image.format == "WEBP" and getattr(image, "is_animated", False)
    pages = ImageSequence.Iterator(image)
    next(pages)
    found = any(not page.getexif().get(ExifTags.Base.NewSubfileType, 0) & 1 for page in pages)
    image.seek(0)
    return found


def _decode_with_opencv(data: bytes) -> np.ndarray:
    """Grey, RGB or RGBA, as it is stored: this flag alone keeps the alpha, and it ignores the orientation."""
    image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if image is None:
        raise UnusableFrame(CORRUPT)
    check_size(*image.shape[:2])
    if image.ndim == 2:
        return image
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB if image.shape[2] == 3 else cv2.COLOR_BGRA2RGBA)


def _upright(image: np.ndarray, orientation: object) -> np.ndarray:
    """Follows the EXIF orientation, in which 1 is upright."""
    if orientation in (5, 6, 7, 8):
        image = image.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        image = image[:, ::-1]
    if orientation in (3, 4, 7, 8):
        image = image[::-1]
    return np.ascontiguousarray(image)


def _to_bytes(image: np.ndarray) -> np.ndarray:
    """White is the least of 1 (for floats), 255 and 65,535 that holds the values."""
    if image.dtype == np.uint8:
        return image
    least, peak = np.rint([image.min(), image.max()])  # blurring leaves floats a little past their range
    if not 0 <= least <= peak <= 65_535:
        raise UnusableFrame("its values are outside 0 to 65,535")
    if peak > 255:
        image = image // 256
    elif image.dtype.kind == "f":
        image = np.rint(image * (255 if peak <= 1 else 1))
    return image.clip(0, 255).astype(np.uint8)


def check_size(height: int, width: int) -> None:
    if height * width > limits.MAX_IMAGE_PIXELS:
        raise _too_large()


def _too_large() -> UnusableFrame:
    return UnusableFrame(f"past the limit of {limits.MAX_IMAGE_PIXELS:,} pixels")


def encode_png(image: np.ndarray) -> bytes:
    """Of uint8 [H, W], [H, W, 1] or RGB [H, W, 3]."""
    return cv2.imencode(".png", image[..., ::-1] if image.ndim == 3 else image)[1].tobytes()
