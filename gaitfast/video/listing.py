"""Lists who is in a video and when, with a picture of each track's crops to show what the model sees."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from gaitfast.core.files import PathLike, refuse_existing, writing
from gaitfast.core.progress import Progress, silent
from gaitfast.imaging.images import encode_png
from gaitfast.video.annotate import Annotator
from gaitfast.video.following import follow_people
from gaitfast.video.options import DEFAULT_OPTIONS, VideoOptions
from gaitfast.video.sightings import Sighting, TrackSummary

COLUMNS = 16
MAX_CROPS = 128  # of a longer track, every second is kept, or every fourth, and so on
_BACKDROP = 160  # grey, against which dark clothes show


def list_tracks(
    source: PathLike,
    options: VideoOptions = DEFAULT_OPTIONS,
    *,
    annotate: PathLike | None = None,
    sheets: PathLike | None = None,
    progress: Progress = silent,
) -> list[TrackSummary]:
    """Follows everyone in a video, and returns their tracks in the order of their numbers.

    Args:
        source: a video file, or a folder of frames.
        options: how people are found.
        annotate: a new video file, which gets each track's box and number.
        sheets: a new or empty folder, which gets a picture of each track's crops.
    """
    sightings = follow_people(source, options, progress=progress)
    annotator = None if annotate is None else Annotator(source, annotate, options.frame_rate)
    if sheets is not None:
        refuse_existing(Path(sheets), folder=True)
        sightings = _with_sheets(sightings, Path(sheets))
    tracks: dict[int, TrackSummary] = {}
    for sighting in annotator.record(sightings) if annotator else sightings:
        tracks.setdefault(sighting.track, TrackSummary(sighting.track)).add(sighting)
    if annotator:
        annotator.write({track: str(track) for track in tracks}, progress)
    return [tracks[track] for track in sorted(tracks)]


def _with_sheets(sightings: Iterator[Sighting], folder: Path) -> Iterator[Sighting]:
    """Passes the sightings on, and writes `track-N.png` as each track ends."""
    sheets: defaultdict[int, _Sheet] = defaultdict(_Sheet)
    for sighting in sightings:
        if sighting.crop is not None and sighting.mask is not None:
            sheets[sighting.track].add(sighting.crop, sighting.mask)
        if sighting.last and sighting.track in sheets:
            with writing(path := folder / f"track-{sighting.track}.png"):
                folder.mkdir(parents=True, exist_ok=True)
                path.write_bytes(encode_png(sheets.pop(sighting.track).picture()))
        yield sighting


class _Sheet:
    def __init__(self) -> None:
        self._tiles: list[np.ndarray] = []
        self._seen, self._stride = 0, 1

    def add(self, crop: np.ndarray, mask: np.ndarray) -> None:
        if self._seen % self._stride == 0:
            behind = cv2.convertScaleAbs(~mask, alpha=_BACKDROP / 255)
            self._tiles.append(cv2.merge([cv2.add(plane, behind) for plane in crop]))
        if len(self._tiles) > MAX_CROPS:
            self._tiles, self._stride = self._tiles[::2], 2 * self._stride
        self._seen += 1

    def picture(self) -> np.ndarray:
        tiles = self._tiles + [np.full_like(self._tiles[0], _BACKDROP)] * (-len(self._tiles) % COLUMNS)
        return np.vstack(
            [np.hstack(tiles[start : start + COLUMNS]) for start in range(0, len(tiles), COLUMNS)]
        )
