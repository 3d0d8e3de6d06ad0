"""One person in one frame, and the reasons for which a frame stays out of the gait feature."""

from dataclasses import dataclass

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

Box = tuple[float, float, float, float]


@dataclass(frozen=True)
class Sighting:
    """`crop` and `mask` are aligned as a store's frames are, and are None exactly when there is a `fault`."""

    track: int  # from 1, and the same on every pass over a video
    frame: int  # from 0
    time: float  # seconds
    box: Box  # x1 y1 x2 y2 in the upright frame, smoothed over time
    crop: np.ndarray | None  # uint8 [3, 64, 64], RGB times the mask
    mask: np.ndarray | None  # uint8 [64, 64]
    fault: str | None  # why this frame stays out of the gait feature
    last: bool = False  # of its track
