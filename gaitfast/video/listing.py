"""`list_tracks`: who is in a video, when, and how much of each walk is usable."""

import math
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from gaitfast.core.progress import Progress, silent
from gaitfast.video.annotate import BoxLog, check_destination, write_annotated
from gaitfast.video.following import follow_people
from gaitfast.video.options import Source, VideoOptions
from gaitfast.video.sheets import ContactSheets
from gaitfast.video.sightings import Box, Sighting

_DEFAULTS = VideoOptions()
_MAX_FRAME_SECONDS = 0.25  # a longer step from one sighting to the next is a gap


@dataclass
class TrackSummary:
    """Sums up a track's sightings, which `add` takes in order."""

    track: int
    start: float = math.inf  # seconds
    end: float = -math.inf
    frames: int = 0
    usable: int = 0  # frames that enter the gait feature
    usable_seconds: float = 0.0
    faults: Counter[str] = field(default_factory=Counter)  # the other frames
    first_box: Box | None = None

    def add(self, sighting: Sighting) -> None:
        if sighting.fault is not None:
            self.faults[sighting.fault] += 1
        else:
            self.usable += 1
            self.usable_seconds += min(sighting.time - self.end, _MAX_FRAME_SECONDS) if self.frames else 0
        self.frames += 1
        self.start, self.end = min(self.start, sighting.time), sighting.time
        self.first_box = self.first_box or sighting.box

    def overlaps(self, other: "TrackSummary") -> bool:
        """Whether the two are in view at once."""
        return self.start <= other.end and other.start <= self.end


def list_tracks(
    source: Source,
    options: VideoOptions = _DEFAULTS,
    *,
    annotate: Source | None = None,
    sheets: Source | None = None,
    progress: Progress = silent,
) -> list[TrackSummary]:
    """The tracks of a video file or a folder of frames, by number.

    Args:
        annotate: a new video file, which gets each track's box and number.
        sheets: a new or empty folder, which gets a picture of each track's crops.
    """
    if annotate is not None:
        check_destination(annotate)
    contact_sheets = None if sheets is None else ContactSheets(Path(sheets))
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
