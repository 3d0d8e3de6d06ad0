"""A walk's labels, and its aligned frames."""

from dataclasses import dataclass

import numpy as np

from gaitfast.imaging.skips import Skip


@dataclass(frozen=True)
class Walk:
    """One sequence of one subject from one view. `length` counts its frames."""

    subject: str
    condition: str
    view: str
    length: int


@dataclass(frozen=True)
class AlignedWalk:
    """What a store keeps of one walk."""

    walk: Walk
    frames: np.ndarray  # uint8 [T, C, H, W]
    masks: np.ndarray | None  # uint8 [T, H, W]; None where the frames are silhouettes, or have no masks
    gei: np.ndarray  # float32 [H, W]


Outcome = tuple[AlignedWalk | None, list[Skip]]  # the walk if it is usable, and what was left out
