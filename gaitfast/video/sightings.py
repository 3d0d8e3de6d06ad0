"""One person in one frame, as found and as given out, and the sum of a track's sightings."""

import math
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from gaitfast.imaging.bodies import CUT, MOSTLY_MISSING, TOO_SMALL

MERGED = "merged with another person"
HIDDEN = "partly hidden"
STILL = "standing still"
NOT_A_PERSON = "not shaped like a person"
RIGID = "moving without walking"
SMALL = "too small"
AT_BORDER = "cut by the border"
FROM_ALIGNMENT = {"": None, CUT: AT_BORDER, MOSTLY_MISSING: HIDDEN, TOO_SMALL: SMALL}

_MAX_FRAME_SECONDS = 0.25  # a longer step from one sighting to the next is a gap

Box = tuple[float, float, float, float]
NOWHERE = (0.0, 0.0, 0.0, 0.0)  # the box of a walk that was read aligned

# A walk is a track with this much that is usable: at least one whole step, at any frame rate.
WALK_FRAMES = 15
WALK_SECONDS = 0.5


@dataclass(frozen=True)
class Sighting:
    """One person in one frame.

    Attributes:
        track: the track's number, from 1, which is the same on every pass over a video.
        frame: the frame's number, from 0.
        time: in seconds.
        box: x1, y1, x2 and y2 in the upright frame, smoothed over time.
        crop: uint8 `[3, 64, 64]`, RGB times the mask, aligned as a store's frames are. None after a fault.
        mask: uint8 `[64, 64]`, likewise.
        fault: why this frame stays out of the gait feature, or None.
        last: whether the track ends with it.
    """

    track: int
    frame: int
    time: float
    box: Box
    crop: np.ndarray | None
    mask: np.ndarray | None
    fault: str | None
    last: bool = False


@dataclass
class TrackSummary:
    """When one person was in view, and how much of their walk is usable.

    Attributes:
        track: the track's number.
        start: the time of its first frame, in seconds.
        end: the time of its last frame.
        frames: how many frames it has.
        usable: how many of them enter the gait feature.
        usable_seconds: how long those last.
        faults: how many frames are left out, by cause.
        first_box: x1, y1, x2 and y2 in its first frame.
    """

    track: int
    start: float = math.inf
    end: float = -math.inf
    frames: int = 0
    usable: int = 0
    usable_seconds: float = 0.0
    faults: Counter[str] = field(default_factory=Counter)
    first_box: Box | None = None
    _usable_span: tuple[float, float] = field(default=(math.inf, -math.inf), repr=False)

    @property
    def problem(self) -> str | None:
        """Why the track so far is no walk that can be judged, if it isn't."""
        if self.usable >= WALK_FRAMES and self.usable_seconds >= WALK_SECONDS:
            return None
        left_out = "".join(f"; {count} {fault}" for fault, count in self.faults.most_common(2))
        return (
            f"too short to judge: {self.usable} usable frames in {self.usable_seconds:.1f} s, where "
            f"{WALK_FRAMES} and {WALK_SECONDS} s are needed{left_out}"
        )

    def walks_beside(self, other: "TrackSummary") -> bool:
        """Whether the two were seen whole at the same time, and so are two people beyond doubt."""
        return self._usable_span[0] <= other._usable_span[1] and other._usable_span[0] <= self._usable_span[1]

    def add(self, sighting: Sighting) -> None:
        """Counts the track's next sighting."""
        if sighting.fault is not None:
            self.faults[sighting.fault] += 1
        else:
            self.usable += 1
            self._usable_span = min(self._usable_span[0], sighting.time), sighting.time
            self.usable_seconds += min(sighting.time - self.end, _MAX_FRAME_SECONDS) if self.frames else 0
        self.frames += 1
        self.start, self.end = min(self.start, sighting.time), sighting.time
        self.first_box = self.first_box or sighting.box


@dataclass(frozen=True, eq=False)
class RawSighting:
    """A sighting before it is aligned and judged, in working pixels. It may not even be of a person."""

    frame: int
    time: float
    box: Box  # around what is seen
    extent: Box  # around the whole person, seen or not
    look: np.ndarray  # [bands, 4]: the mean colour of each band from head to foot, and its area
    origin: tuple[int, int]  # x and y of `mask` and `pixels` in the frame
    mask: np.ndarray
    pixels: np.ndarray
    fault: str | None
    wholeness: float  # the segmenter's belief that this is one whole person; 0 after a fault beyond doubt


def overlap(first: Box, second: Box) -> float:
    """Intersection over union."""
    width = min(first[2], second[2]) - max(first[0], second[0])
    height = min(first[3], second[3]) - max(first[1], second[1])
    if width <= 0 or height <= 0:
        return 0.0
    areas = sum((x2 - x1) * (y2 - y1) for x1, y1, x2, y2 in (first, second))
    return width * height / (areas - width * height)
