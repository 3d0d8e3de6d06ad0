"""The frames of a video file or of a folder of images, one at a time."""

import logging
import math
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from gaitfast.core.files import PathLike
from gaitfast.core.names import is_litter, natural_key, printable
from gaitfast.imaging.images import IMAGE_SUFFIXES, decode_frame
from gaitfast.imaging.limits import read_file
from gaitfast.imaging.skips import UnusableFrame
from gaitfast.video.options import FRAME_RATE, UnusableVideo, checked_shape

MAX_WORKING_PIXELS = 1280 * 720  # a crop is 64 pixels high, so more would only cost time
MAX_FRAME_RATE = 40  # gait data sets have 15 to 30 frames a second, so faster video is thinned

logger = logging.getLogger(__name__)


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
    turn: Callable[[np.ndarray], np.ndarray] = np.asarray  # sets what `load` gives upright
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

    @cached_property
    def brightness(self) -> float:
        return cv2.mean(cv2.resize(self.working, (16, 16)))[1]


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

    def __init__(self, interval: float = 1 / MAX_FRAME_RATE) -> None:
        self._interval = interval
        self._last = -math.inf

    def is_due(self, time: float) -> bool:
        return time - self._last >= self._interval - 1e-6

    def admits(self, time: float) -> bool:
        if is_due := self.is_due(time):
            self._last = time
        return is_due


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
            from gaitfast.video.decoding import decode  # work on images alone never loads FFmpeg

            yield from (Frame(index, *picture) for index, picture in enumerate(decode(path, frame_rate)))


def count_frames(source: PathLike) -> int:
    """How many frames to expect; 0 if the file doesn't say."""
    with _reading(source) as path:
        if path.is_dir():
            return len(list_images(path))
        from gaitfast.video.decoding import declared_frames, open_video

        with open_video(path) as (container, stream):
            return declared_frames(container, stream)


def list_images(folder: Path) -> list[Path]:
    with _reading(folder):
        images = [path for path in folder.iterdir() if is_image(path) and not is_litter(path.name)]
    if not images:
        raise UnusableVideo("the folder holds no images", "Give a video, or one folder of frames.", folder)
    return sorted(images, key=lambda path: (natural_key(path.name), path.name))


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES and path.is_file()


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
            pixels = decode_frame(read_file(str(path)))
        except UnusableFrame as cause:
            skipped.append(f"{printable(path.name)}: {cause}")
            continue
        shape = shape or checked_shape(len(pixels), pixels.shape[1], folder)
        if pixels.shape[:2] != shape:
            detail = f"The first that does is {printable(path.name)}."
            raise UnusableVideo("its frames differ in size", detail, folder)
        yield Frame(index, index / frame_rate, shape, pixels.view, name=path.name)
    if shape is None:
        raise UnusableVideo("none of its images can be read", f"{skipped[0]}.", folder)
    if skipped:
        logger.warning(
            "Left out %d of the images in %s, such as %s.", len(skipped), printable(str(folder)), skipped[0]
        )
