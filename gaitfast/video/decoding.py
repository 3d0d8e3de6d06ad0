"""Opens a video file with FFmpeg, and gives its pictures as a player would show them."""

import math
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from typing import IO

import av
import av.filter
import cv2
import numpy as np
import torch
from av import VideoFrame, VideoStream
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from gaitfast.imaging import limits
from gaitfast.video.options import UnusableVideo, checked_shape

MAX_VIDEO_FRAMES = 10_000_000  # over 90 hours at 30 a second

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

Picture = tuple[float, tuple[int, int], Callable[[], np.ndarray], Callable[[np.ndarray], np.ndarray]]


def decode(path: Path, frame_rate: float) -> Iterator[Picture]:
    """Yields the `time`, `shape`, `load` and `turn` of each `Frame`."""
    with open_video(path) as (container, stream):
        decoder = stream.codec_context
        _check_length(declared_frames(container, stream), path)
        checked_shape(decoder.height, decoder.width, path)
        decoder.options = {"max_pixels": str(limits.MAX_IMAGE_PIXELS)}
        decoder.thread_count, decoder.thread_type = min(torch.get_num_threads(), 8), "AUTO"
        clock, upright = _Clock(1 / float(stream.guessed_rate or frame_rate)), None
        try:
            for index, frame in enumerate(_progressive(container.decode(stream))):
                _check_length(index, path)
                upright = upright or _Upright(frame, float(stream.sample_aspect_ratio or 1), path)
                yield clock.time_of(frame.time), upright.shape, partial(upright.convert, frame), upright.turn
        except av.FFmpegError as error:
            detail = f"Decoding fails after {clock.time:.1f} s. {_COPY_AGAIN}"
            raise UnusableVideo(DAMAGED, detail, path) from error
    if upright is None:
        raise UnusableVideo(DAMAGED, "It holds no whole frame.", path)


def _progressive(frames: Iterable[VideoFrame]) -> Iterator[VideoFrame]:
    """Deinterlaces the frames that are marked as interlaced. A filter takes frames of one size and format."""
    for _, alike in groupby(frames, lambda frame: (frame.width, frame.height, frame.format.name)):
        for frame in alike:
            if frame.interlaced_frame:
                yield from _deinterlaced(frame, alike)  # noqa: B031 - it takes the rest of the group
            else:
                yield frame


def _deinterlaced(first: VideoFrame, others: Iterable[VideoFrame]) -> Iterator[VideoFrame]:
    """One frame for each, which shows the moment of its first field."""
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


def declared_frames(container: InputContainer, stream: VideoStream) -> int:
    seconds = (container.duration or 0) / 1e6
    return stream.frames or max(0, round(seconds * float(stream.average_rate or 0)))


def _check_length(frames: int, path: Path) -> None:
    if frames > MAX_VIDEO_FRAMES:
        raise UnusableVideo(f"it is past the limit of {MAX_VIDEO_FRAMES:,} frames", "Split it.", path)


class _Clock:
    """Turns timestamps into times that start at 0 and always rise, also where stamps lack or start again."""

    def __init__(self, interval: float) -> None:
        self.time = 0.0
        self._interval = interval
        self._origin: float | None = None
        self._has_started, self._is_regular = False, True

    def time_of(self, stamp: float | None) -> float:
        if stamp is not None and self._origin is not None and stamp - self._origin > self.time:
            self.time = stamp - self._origin
        else:
            self.time += self._interval * self._has_started
            self._origin = None if stamp is None else stamp - self.time
        self._has_started = True
        # Matroska rounds stamps to milliseconds. Undoing that gives the same tracks in every container.
        regular = round(self.time / self._interval) * self._interval
        self._is_regular &= abs(self.time - regular) < 1e-3
        is_rounded = math.isclose(self.time, round(self.time, 3)) and not math.isclose(self.time, regular)
        return regular if self._is_regular and is_rounded else self.time


class _Upright:
    """Shows frames as a player does. The first frame sets the size, the rotation and the mirroring."""

    def __init__(self, first: VideoFrame, pixel_aspect: float, path: Path) -> None:
        self._path = path
        self._reformatter = VideoReformatter()  # a frame's own would be set up anew for each frame
        self._size = checked_shape(first.height, max(1, round(first.width * pixel_aspect)), path)
        matrix = first.side_data.get("DISPLAYMATRIX")
        xx, xy, _, yx, yy = (
            (1, 0, 0, 0, 1) if matrix is None else np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        )
        self._swaps_axes = abs(xy) > abs(xx)
        self._flips = (yx < 0, xy < 0) if self._swaps_axes else (xx < 0, yy < 0)  # of x, of y
        self.shape = self._size[::-1] if self._swaps_axes else self._size

    def convert(self, frame: VideoFrame) -> np.ndarray:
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

    def _scaled(self, frame: VideoFrame, format: str) -> np.ndarray:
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
def open_video(path: Path) -> Iterator[tuple[InputContainer, VideoStream]]:
    """FFmpeg gets an open file and no protocol, so no name and no content can make it fetch anything."""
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


def _video_stream(container: InputContainer, path: Path) -> VideoStream:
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
