"""`align_video`: a data set's video as one walk for a store."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from gaitfast.imaging import limits
from gaitfast.imaging.align import MIN_FRAMES, TOO_SHORT, assemble_walk
from gaitfast.imaging.skips import Skip
from gaitfast.imaging.walks import Outcome
from gaitfast.video.errors import UnusableVideo
from gaitfast.video.following import follow_people
from gaitfast.video.masks.background import CAMERA_MOVES, VIEW_CHANGES
from gaitfast.video.options import Source, VideoOptions
from gaitfast.video.sightings import Sighting

MAX_RIVAL = 0.6  # of the walker's prominence that a passer-by may have
SEVERAL = "several people walk in it, and none stands out"
_DEFAULTS = VideoOptions()


@dataclass
class _Candidate:
    usable: list[Sighting] = field(default_factory=list)
    faults: list[tuple[int, str]] = field(default_factory=list)

    @property
    def prominence(self) -> float:
        """The subject of a data set's video is the one who is large in the picture for long."""
        return sum(sighting.box[3] - sighting.box[1] for sighting in self.usable)

    def walks_beside(self, other: "_Candidate") -> bool:
        return (
            self.usable[0].frame <= other.usable[-1].frame and other.usable[0].frame <= self.usable[-1].frame
        )


def align_video(
    labels: tuple[str, str, str],
    source: Source,
    options: VideoOptions = _DEFAULTS,
    *,
    where: str | None = None,
    colour: bool = True,
) -> Outcome:
    """Aligns the main walker of a video file or a folder of frames. A bad video is a skip, not an error.

    Args:
        labels: the walk's subject, condition and view.
        where: the video's name in skips.
        colour: False gives silhouettes.
    """
    where = str(source) if where is None else where
    try:
        walker, others = _main_walker(source, options)
    except UnusableVideo as error:
        cure = " (try --masks maskrcnn or detr-sam)" * (error.cause in (CAMERA_MOVES, VIEW_CHANGES))
        return None, [Skip("walk", where, error.cause + cure)]
    skips = [Skip("frame", f"{where}, frame {frame + 1}", fault) for frame, fault in walker.faults]
    skips += [Skip("track", where, "not the main walker of its video")] * others
    if len(walker.usable) < MIN_FRAMES:
        return None, [*skips, Skip("walk", where, TOO_SHORT)]
    masks = np.array([sighting.mask for sighting in walker.usable])
    crops = np.array([sighting.crop for sighting in walker.usable]) if colour else None
    return assemble_walk(labels, masks, crops), skips


def _main_walker(source: Source, options: VideoOptions) -> tuple[_Candidate, int]:
    """The most prominent track, and how many others there are."""
    tracks: defaultdict[int, _Candidate] = defaultdict(_Candidate)
    for held, sighting in enumerate(follow_people(source, options)):
        if held >= limits.MAX_WALK_FRAMES:
            raise UnusableVideo(f"it is past the limit of {limits.MAX_WALK_FRAMES:,} frames a walk")
        if sighting.fault is None:
            tracks[sighting.track].usable.append(sighting)
        else:
            tracks[sighting.track].faults.append((sighting.frame, sighting.fault))
    walker, *others = sorted(tracks.values(), key=lambda track: -track.prominence)
    rival = MAX_RIVAL * walker.prominence
    if any(other.prominence > rival and other.walks_beside(walker) for other in others):
        raise UnusableVideo(SEVERAL)
    return walker, len(others)
