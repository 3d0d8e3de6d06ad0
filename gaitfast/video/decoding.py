"""Reads the frames of a video file or of a folder of images, one at a time.

PyAV is imported where a file is opened, so that work on images alone never loads FFmpeg.
"""

import logging
import math
import struct
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, groupby
from pathlib import Path
from typing import IO, TYPE_CHECKING

import cv2
import numpy as np
import torch

from gaitfast.core.files import PathLike
from gaitfast.core.names import is_litter, natural_key, printable
from gaitfast.imaging import limits
from gaitfast.imaging.images import IMAGE_SUFFIXES, decode_frame
from gaitfast.imaging.limits import read_file
from gaitfast.imaging.skips import UnusableFrame
from gaitfast.video.options import FRAME_RATE, UnusableVideo

if TYPE_CHECKING:
    from av.container import InputContainer
    from av.video.frame import VideoFrame
    from av.video.stream import VideoStream

MAX_WORKING_PIXELS = 1280 * 720  # a crop is 64 pixels high, so more would only cost time
MAX_VIDEO_FRAMES = 10_000_000  # over 90 hours at 30 a second
MAX_SIDE = 16_384

# Colour matrices, by their numbers in ITU-T H.273.
_UNSPECIFIED, _RESERVED, _YCGCO = 2, 3, 8
_SCALER_MATRICES = {0, 1, _UNSPECIFIED, 4, 5, 6, 7, 9}
_YCGCO_TO_RGB = np.array([[1, -1, 1, 0], [1, 1, 0, -128], [1, -1, -1, 256]])  # the last column is added

TRUNCATED = "the file is truncated"
DAMAGED = "the file is truncated or damaged"
NOT_A_VIDEO = "it isn't a video, or it is damaged"
AUDIO_ONLY = "it holds audio only, and no video"

# Playlists and other formats that name further files are left out. Sound formats are here to be recognised.
_FORMATS = "mov,avi,matroska,mpeg,mpegts,asf,flv,wav,mp3,aac,flac,ogg,aiff,caf,amr"
_MATROSKA = b"\x1a\x45\xdf\xa3"
_MP4_BOXES = (b"ftyp", b"moov", b"mdat", b"moof", b"free", b"wide", b"skip")
_COPY_AGAIN = "Copy or export it again."

logger = logging.getLogger(__name__)


def _as_it_is(pixels: np.ndarray) -> np.ndarray:
    return pixels


@dataclass
class Frame:
    """One picture of a video. Its pixels are converted when they are first read.

    Attributes:
        index: its number, from 0.
        time: seconds since the first frame.
        shape: its height and width, upright.
    """

    index: int
    time: float
    shape: tuple[int, int]
    load: Callable[[], np.ndarray]
    turn: Callable[[np.ndarray], np.ndarray] = _as_it_is  # sets what `load` gives upright
    name: str | None = None  # of its file, in a folder of frames
    mask: np.ndarray | None = None  # the caller's, uint8 [H, W]

    @cached_property
    def pixels(self) -> np.ndarray:
        """uint8 `[H, W, 3]`, RGB and upright."""
        return self.turn(self.load())

    @cached_property
    def working(self) -> np.ndarray:
        """`pixels` at the size at which people are looked for: reduced by a whole factor to about 720p."""
        return self.turn(shrink(self.load()))


def shrink(image: np.ndarray, max_pixels: int = MAX_WORKING_PIXELS) -> np.ndarray:
    """Reduces an image by the least whole factor that leaves at most `max_pixels`."""
    height, width = image.shape[:2]
    factor = math.ceil(math.sqrt(height * width / max_pixels))
    if factor == 1:
        return np.ascontiguousarray(image)
    size = max(1, width // factor), max(1, height // factor)
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


class Pacer:
    """Lets through moments that are at least `interval` seconds apart."""

    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._last = -math.inf

    def admits(self, time: float) -> bool:
        if time - self._last < self._interval - 1e-6:
            return False
        self._last = time
        return True


def read_frames(source: PathLike, *, frame_rate: float = FRAME_RATE) -> Generator[Frame, None, None]:
    """Yields the frames of a video, upright, deinterlaced and with square pixels.

    Args:
        source: a video file, or a folder of images, which are read in natural order.
        frame_rate: frames a second, where the source has no timestamps.

    Raises:
        UnusableVideo: maybe after some frames, as when the file is damaged midway.
    """
    with _reading(source) as path:
        if path.is_dir():
            yield from _read_images(path, frame_rate)
        else:
            with _open_video(path) as (container, stream):
                yield from _read_video(container, stream, path, frame_rate)


def count_frames(source: PathLike) -> int:
    """How many frames to expect; 0 if the file doesn't say."""
    with _reading(source) as path:
        if path.is_dir():
            return len(list_images(path))
        with _open_video(path) as (container, stream):
            return _declared_frames(container, stream)


def list_images(folder: Path) -> list[Path]:
    with _reading(folder):
        images = [path for path in folder.iterdir() if is_image(path) and not is_litter(path.name)]
    if not images:
        raise UnusableVideo("the folder holds no images", "Give a video, or one folder of frames.", folder)
    return sorted(images, key=lambda path: (natural_key(path.name), path.name))


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES and path.is_file()


def read_image(path: Path, decode: Callable[[bytes], np.ndarray] = decode_frame) -> np.ndarray:
    """Raises `UnusableFrame`."""
    return decode(read_file(str(path)))


@contextmanager
def _reading(source: PathLike) -> Iterator[Path]:
    """Lets no `OSError` out, which a caller that is writing would take for a failure of its own."""
    path = Path(source)
    try:
        if not path.exists():
            detail = "Only local files are read." * ("://" in str(source))
            raise UnusableVideo("it doesn't exist", detail, source)
        if not (path.is_file() or path.is_dir()):
            raise UnusableVideo("it is neither a file nor a folder", source=source)
        yield path
    except OSError as error:
        raise UnusableVideo(f"it can't be read ({error.strerror})", source=source) from error


def _read_images(folder: Path, frame_rate: float) -> Iterator[Frame]:
    images, shape, skipped = list_images(folder), None, []
    for index, path in enumerate(images):
        try:
            pixels = read_image(path)
        except UnusableFrame as cause:
            skipped.append(f"{printable(path.name)}: {cause}")
            continue
        shape = shape or _checked_shape(pixels.shape[0], pixels.shape[1], folder)
        if pixels.shape[:2] != shape:
            detail = f"The first that does is {printable(path.name)}."
            raise UnusableVideo("its frames differ in size", detail, folder)
        yield Frame(index, index / frame_rate, shape, partial(np.ascontiguousarray, pixels), name=path.name)
    if shape is None:
        raise UnusableVideo("none of its images can be read", f"{skipped[0]}.", folder)
    if skipped:
        logger.warning(
            "Left out %d of the images in %s, such as %s.", len(skipped), printable(str(folder)), skipped[0]
        )


def _read_video(
    container: "InputContainer", stream: "VideoStream", path: Path, frame_rate: float
) -> Iterator[Frame]:
    import av

    _check_length(_declared_frames(container, stream), path)
    _checked_shape(stream.codec_context.height, stream.codec_context.width, path)
    stream.codec_context.options = {"max_pixels": str(limits.MAX_IMAGE_PIXELS)}
    stream.codec_context.thread_count = min(torch.get_num_threads(), 8)
    stream.codec_context.thread_type = "AUTO"
    clock, upright = _Clock(1 / float(stream.guessed_rate or frame_rate)), None
    try:
        for index, decoded in enumerate(_progressive(container.decode(stream))):
            _check_length(index, path)
            upright = upright or _Upright(decoded, float(stream.sample_aspect_ratio or 1), path)
            time = clock.time_of(decoded.time)
            yield Frame(index, time, upright.shape, partial(upright.convert, decoded), upright.turn)
    except av.FFmpegError as error:
        detail = f"Decoding fails after {clock.time:.1f} s. {_COPY_AGAIN}"
        raise UnusableVideo(DAMAGED, detail, path) from error
    if upright is None:
        raise UnusableVideo(DAMAGED, "It holds no whole frame.", path)


def _progressive(frames: Iterable["VideoFrame"]) -> Iterator["VideoFrame"]:
    """Deinterlaces the frames that are marked as interlaced. A filter takes frames of one size and format."""
    for _, alike in groupby(frames, lambda frame: (frame.width, frame.height, frame.format.name)):
        for frame in alike:
            if frame.interlaced_frame:
                yield from _deinterlaced(frame, alike)  # noqa: B031 - it takes the rest of the group
            else:
                yield frame


def _deinterlaced(first: "VideoFrame", others: Iterable["VideoFrame"]) -> Iterator["VideoFrame"]:
    """One frame for each, which shows the moment of its first field."""
    import av.filter

    graph = av.filter.Graph()
    graph.threads = torch.get_num_threads()
    graph.link_nodes(
        graph.add_buffer(first, time_base=first.time_base),
        graph.add("yadif", "mode=send_frame:deint=interlaced"),
        graph.add("buffersink"),
    ).configure()
    for frame in chain([first], others, [None]):
        graph.vpush(frame)
        with suppress(av.BlockingIOError, av.EOFError):
            while True:
                yield graph.vpull()


def _declared_frames(container: "InputContainer", stream: "VideoStream") -> int:
    seconds = (container.duration or 0) / 1e6
    return stream.frames or max(0, round(seconds * float(stream.average_rate or 0)))


def _check_length(frames: int, path: Path) -> None:
    if frames > MAX_VIDEO_FRAMES:
        raise UnusableVideo(f"it is past the limit of {MAX_VIDEO_FRAMES:,} frames", "Split it.", path)


def _checked_shape(height: int, width: int, path: Path) -> tuple[int, int]:
    if height * width > limits.MAX_IMAGE_PIXELS or max(height, width) > MAX_SIDE:
        cause = f"its frames are past the limit of {limits.MAX_IMAGE_PIXELS:,} pixels, {MAX_SIDE:,} a side"
        raise UnusableVideo(cause, f"They are {width}×{height}.", path)
    return height, width


class _Clock:
    """Turns timestamps into times that start at 0 and always rise, also where stamps lack or start again."""

    def __init__(self, interval: float) -> None:
        self.time = 0.0
        self._interval = interval
        self._origin: float | None = None
        self._has_started = False

    def time_of(self, stamp: float | None) -> float:
        if stamp is not None and self._origin is not None and stamp - self._origin > self.time:
            self.time = stamp - self._origin
        else:
            self.time += self._interval * self._has_started
            self._origin = None if stamp is None else stamp - self.time
        self._has_started = True
        return self.time


class _Upright:
    """Shows frames as a player does. The first frame sets the size, the rotation and the mirroring."""

    def __init__(self, first: "VideoFrame", pixel_aspect: float, path: Path) -> None:
        from av.video.reformatter import VideoReformatter

        self._path = path
        self._reformatter = VideoReformatter()  # a frame's own would be set up anew for each frame
        self._size = _checked_shape(first.height, max(1, round(first.width * pixel_aspect)), path)
        matrix = first.side_data.get("DISPLAYMATRIX")
        xx, xy, _, yx, yy = (
            (1, 0, 0, 0, 1) if matrix is None else np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        )
        self._swaps_axes = abs(xy) > abs(xx)
        self._flips = (yx < 0, xy < 0) if self._swaps_axes else (xx < 0, yy < 0)  # of x, of y
        self.shape = self._size[::-1] if self._swaps_axes else self._size

    def convert(self, frame: "VideoFrame") -> np.ndarray:
        """RGB, not yet turned. FFmpeg's scaler knows only the usual colour matrices."""
        matrix = frame.colorspace
        if matrix in _SCALER_MATRICES:
            return self._scaled(frame, "rgb24")
        if matrix not in (_RESERVED, _YCGCO):
            cause = f"its colour matrix (number {matrix} of H.273) isn't supported"
            raise UnusableVideo(cause, "Export it in BT.709 colours.", self._path)
        frame.colorspace = _UNSPECIFIED
        pixels = self._scaled(frame, "rgb24" if matrix == _RESERVED else "yuv444p")
        frame.colorspace = matrix
        if matrix == _RESERVED:  # which players, too, take for no tag
            return pixels
        black, white = (0, 255) if frame.color_range == 2 else (16, 235)
        return cv2.transform(pixels, (_YCGCO_TO_RGB - [0, 0, 0, black]) * 255 / (white - black))

    def _scaled(self, frame: "VideoFrame", format: str) -> np.ndarray:
        import av

        height, width = self._size
        try:
            scaled = self._reformatter.reformat(frame, width, height, format)
        except av.FFmpegError as error:
            cause = f"FFmpeg can't convert its pixel format, {frame.format.name}"
            raise UnusableVideo(cause, "Export it as H.264.", self._path) from error
        return scaled.to_ndarray(channel_last=True)

    def turn(self, pixels: np.ndarray) -> np.ndarray:
        if self._swaps_axes:
            pixels = cv2.transpose(pixels)
        if any(self._flips):
            pixels = cv2.flip(pixels, -1 if all(self._flips) else int(self._flips[0]))
        return pixels


@contextmanager
def _open_video(path: Path) -> Iterator[tuple["InputContainer", "VideoStream"]]:
    """FFmpeg gets an open file and no protocol, so no name and no content can make it fetch anything."""
    import av

    size = path.stat().st_size
    if size == 0:
        raise UnusableVideo("the file is empty", _COPY_AGAIN, path)
    with path.open("rb") as file:
        if (declared := _declared_size(file)) > size:
            detail = f"It ends after {size:,} of at least {declared:,} bytes. {_COPY_AGAIN}"
            raise UnusableVideo(TRUNCATED, detail, path)
        file.seek(0)
        try:
            container = av.open(
                file, "r", container_options={"format_whitelist": _FORMATS, "protocol_whitelist": "none"}
            )
        except (av.FFmpegError, OSError) as error:
            raise _explain(file, path) from error
        with container:
            yield container, _video_stream(container, path)


def _video_stream(container: "InputContainer", path: Path) -> "VideoStream":
    for stream in container.streams.video:
        if stream.disposition & type(stream.disposition).attached_pic:  # an album's cover
            continue
        if stream.codec_context is None:
            raise UnusableVideo("FFmpeg has no decoder for its video", "Export it as H.264.", path)
        return stream
    raise UnusableVideo(AUDIO_ONLY if container.streams.audio else "it holds no video", source=path)


def _explain(file: IO[bytes], path: Path) -> UnusableVideo:
    file.seek(4)
    if file.read(4) in _MP4_BOXES:
        detail = f"Its index is missing, as when a recording or a copy is cut short. {_COPY_AGAIN}"
        return UnusableVideo(DAMAGED, detail, path)
    return UnusableVideo(NOT_A_VIDEO, "Give an MP4, MOV, AVI or MKV file, or a folder of frames.", path)


def _declared_size(file: IO[bytes]) -> int:
    """The bytes that the file's own headers promise. FFmpeg plays a shorter file without complaint."""
    start = file.read(8)
    if start.startswith(_MATROSKA):
        return _matroska_size(file)
    if start.startswith(b"RIFF"):
        return _avi_size(file)
    return _mp4_size(file) if start[4:] in _MP4_BOXES else 0


def _read_at(file: IO[bytes], position: int, length: int) -> bytes:
    file.seek(min(position, 2**40))
    return file.read(length).ljust(length, b"\0")


def _avi_size(file: IO[bytes]) -> int:
    end = 0
    while True:  # past 1 GB there are several chunks
        kind, length = struct.unpack("<4sI", _read_at(file, end + end % 2, 8))
        if kind != b"RIFF" or length in (0, 2**32 - 1):  # a file written to a pipe has no length
            return end
        end += end % 2 + 8 + length


def _mp4_size(file: IO[bytes]) -> int:
    end = promised = 0
    while True:
        length, kind, long_length = struct.unpack(">I4sQ", _read_at(file, end, 16))
        length = long_length if length == 1 else length
        if length < 8:
            return promised
        end += length
        if kind in _MP4_BOXES:  # some cameras append bytes of their own
            promised = end


def _matroska_size(file: IO[bytes]) -> int:
    end = 0
    for _ in ("header", "segment"):
        field = _read_at(file, end + 4, 8)
        width = min(9 - field[0].bit_length(), 8)
        unknown = 2 ** (7 * width) - 1
        length = int.from_bytes(field[:width]) & unknown
        if length == unknown:  # a live recording
            return 0
        end += 4 + width + length
    return end
