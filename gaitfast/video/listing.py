"""Lists who is in a video and when, with a picture of each track's crops to show what the model sees."""

from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np

from gaitfast.core.files import PathLike, refuse_existing, writing
from gaitfast.core.progress import Progress, silent
from gaitfast.imaging.images import encode_png
from gaitfast.video.annotate import BoxLog, check_destination, write_annotated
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
    if annotate is not None:
        check_destination(annotate)
    contact_sheets = None if sheets is None else _ContactSheets(Path(sheets))
    tracks: dict[int, TrackSummary] = {}
    with BoxLog() as boxes:
        for sighting in follow_people(source, options, progress=progress):
            if sighting.track not in tracks:
                tracks[sighting.track] = TrackSummary(sighting.track)
            tracks[sighting.track].add(sighting)
            if annotate is not None:
                boxes.add(sighting)
            if contact_sheets is not None:
                contact_sheets.add(sighting)
        if annotate is not None:
            labels = {track: str(track) for track in tracks}
            write_annotated(source, annotate, boxes, labels, frame_rate=options.frame_rate, progress=progress)
    return [tracks[track] for track in sorted(tracks)]


@dataclass
class _Sheet:
    tiles: list[np.ndarray] = field(default_factory=list)
    seen: int = 0
    stride: int = 1


class _ContactSheets:
    """Writes `track-N.png` into a new or empty folder as each track ends."""

    def __init__(self, folder: Path) -> None:
        refuse_existing(folder, folder=True)
        self._folder = folder
        self._sheets: dict[int, _Sheet] = {}

    def add(self, sighting: Sighting) -> None:
        sheet = self._sheets.setdefault(sighting.track, _Sheet())
        if sighting.crop is not None and sighting.mask is not None:
            if sheet.seen % sheet.stride == 0:
                behind = cv2.convertScaleAbs(~sighting.mask, alpha=_BACKDROP / 255)
                sheet.tiles.append(cv2.merge([cv2.add(plane, behind) for plane in sighting.crop]))
            if len(sheet.tiles) > MAX_CROPS:
                sheet.tiles, sheet.stride = sheet.tiles[::2], 2 * sheet.stride
            sheet.seen += 1
        if sighting.last and (tiles := self._sheets.pop(sighting.track).tiles):
            self._write(tiles, self._folder / f"track-{sighting.track}.png")

    def _write(self, tiles: list[np.ndarray], path: Path) -> None:
        tiles += [np.full_like(tiles[0], _BACKDROP)] * (-len(tiles) % COLUMNS)
        rows = [np.hstack(tiles[start : start + COLUMNS]) for start in range(0, len(tiles), COLUMNS)]
        with writing(path):
            self._folder.mkdir(parents=True, exist_ok=True)
            path.write_bytes(encode_png(np.vstack(rows)))
