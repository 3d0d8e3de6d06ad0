"""Writes a copy of a video with a labelled box around each person."""

import sqlite3
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from fractions import Fraction
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from gaitfast.core.files import PathLike, refuse_existing, writing
from gaitfast.core.progress import Progress, silent
from gaitfast.errors import GaitfastError
from gaitfast.video.frames import Pacer, count_frames, read_frames
from gaitfast.video.options import FRAME_RATE
from gaitfast.video.sightings import NOWHERE, Sighting

FORMATS = {".mp4": "mp4", ".mov": "mov", ".mkv": "matroska", ".avi": "avi"}
_TICK = Fraction(1, 90_000)  # seconds, in the timestamps written
_RATE_FRAMES = 100  # that show the frame rate
_BT601 = 6  # OpenCV's colour matrix, by its number in ITU-T H.273
_COLOURS = ((230, 159, 0), (86, 180, 233), (0, 200, 130), (240, 228, 66), (255, 110, 60), (220, 140, 190))


class Annotator:
    """Keeps the boxes of a video's sightings, and then draws them into a new file.

    The boxes spill into a temporary file, so memory stays flat.
    """

    def __init__(self, source: PathLike, destination: PathLike, frame_rate: float = FRAME_RATE) -> None:
        self._source, self._path, self._frame_rate = source, Path(destination), frame_rate
        if self._path.suffix.lower() not in FORMATS:
            raise GaitfastError(
                f"The name of an annotated video must end in {', '.join(FORMATS)}, unlike {self._path}."
            )
        refuse_existing(self._path)
        if not self._path.parent.is_dir():
            raise GaitfastError(f"The folder {self._path.parent} doesn't exist.")
        self._boxes = sqlite3.connect("", check_same_thread=False)  # any thread may collect the garbage
        weakref.finalize(self, self._boxes.close)
        self._boxes.execute(
            "CREATE TABLE boxes (frame, track, usable, x1, y1, x2, y2, PRIMARY KEY (frame, track))"
        )

    def record(self, sightings: Iterable[Sighting]) -> Iterator[Sighting]:
        """Passes the sightings on, and keeps their boxes."""
        for sighting in sightings:
            if sighting.box is NOWHERE:
                raise GaitfastError("--annotate needs a video, but this source is one walk with its masks.")
            row = (sighting.frame, sighting.track, sighting.fault is None, *map(round, sighting.box))
            self._boxes.execute("INSERT OR REPLACE INTO boxes VALUES (?, ?, ?, ?, ?, ?, ?)", row)
            yield sighting

    def write(self, labels: Mapping[int, str], progress: Progress = silent) -> None:
        """Writes H.264 without sound, whole or not at all. A track without a label isn't drawn."""
        path, rate = self._path, _measure_rate(self._source, self._frame_rate)
        with writing(path), TemporaryDirectory(prefix=".gaitfast-", dir=path.parent) as folder:
            draft = Path(folder, path.name)
            encode(draft, self._pictures(labels, progress), rate)
            refuse_existing(path)
            draft.rename(path)

    def _pictures(self, labels: Mapping[int, str], progress: Progress) -> Iterator[tuple[float, np.ndarray]]:
        query = "SELECT track, usable, x1, y1, x2, y2 FROM boxes WHERE frame = ? ORDER BY track"
        total, pacer, shown = count_frames(self._source), Pacer(), []
        for frame in read_frames(self._source, frame_rate=self._frame_rate):
            if pacer.admits(frame.time):  # frames that were thinned out keep the boxes of the one before
                shown = self._boxes.execute(query, (frame.index,)).fetchall()
            yield frame.time, _draw(frame.pixels.copy(), shown, labels)
            progress("Writing the video", frame.index + 1, max(total, frame.index + 1))


def _measure_rate(source: PathLike, frame_rate: float) -> Fraction:
    """From the first frames' times, apart from gaps. Files with uneven times state any rate, even 1,000."""
    with closing(read_frames(source, frame_rate=frame_rate)) as frames:
        steps = np.diff([frame.time for frame in islice(frames, _RATE_FRAMES)])
    if len(steps):
        frame_rate = 1 / steps[steps < 1.5 * np.median(steps)].mean()
    return Fraction(frame_rate).limit_denominator(1001)


def encode(path: Path, pictures: Iterator[tuple[float, np.ndarray]], rate: Fraction) -> None:
    """Writes RGB pictures, each with its time, as H.264."""
    import av

    format = FORMATS[path.suffix.lower()]
    tick = 1 / rate if format == "avi" else _TICK  # AVI has no timestamps: each tick is a frame
    first = next(pictures)
    height, width = first[1].shape[:2]
    with path.open("wb") as file, av.open(file, "w", format) as container:
        stream = container.add_stream("libx264", rate, options={"preset": "veryfast", "crf": "21", "bf": "0"})
        encoder = stream.codec_context
        encoder.width, encoder.height = width + width % 2, height + height % 2
        stream.time_base = encoder.time_base = tick
        encoder.colorspace = _BT601
        stamp = -1
        for time, pixels in chain([first], pictures):
            if round(time / tick) == stamp:  # uneven times can put two frames into one tick of an AVI
                continue
            even = cv2.copyMakeBorder(pixels, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
            planes: np.ndarray = cv2.cvtColor(even, cv2.COLOR_RGB2YUV_I420)
            frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
            frame.pts = stamp = round(time / tick)
            frame.duration = round(1 / rate / tick)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def _draw(pixels: np.ndarray, boxes: Iterable[tuple[int, ...]], labels: Mapping[int, str]) -> np.ndarray:
    line = max(1, round(min(pixels.shape[:2]) / 500))
    for track, usable, x1, y1, x2, y2 in boxes:
        if track in labels:
            colour = _COLOURS[track % len(_COLOURS)]
            cv2.rectangle(pixels, (x1, y1), (x2, y2), colour, 2 * line if usable else 1)
            tag = _tag(labels[track], colour, 14 * line)[: pixels.shape[0], : pixels.shape[1]]
            x, y = max(0, min(x1, pixels.shape[1] - tag.shape[1])), max(0, y1 - len(tag))
            pixels[y : y + len(tag), x : x + tag.shape[1]] = tag
    return pixels


@lru_cache(maxsize=256)
def _tag(label: str, colour: tuple[int, int, int], size: int) -> np.ndarray:
    """Black text on a colour. OpenCV 4 draws only ASCII, so Pillow does it, in matplotlib's font."""
    from matplotlib import get_data_path
    from PIL import Image, ImageDraw, ImageFont

    font = ImageFont.truetype(Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), size)
    text = " ".join(label.split())
    image = Image.new("RGB", (round(font.getlength(text)) + 6, sum(font.getmetrics())), colour)
    ImageDraw.Draw(image).text((3, 0), text, "black", font)
    return np.asarray(image)
