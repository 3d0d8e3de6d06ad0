"""One person in one frame, as found and as given out, and the sum of a track's sightings."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Protocol

import cv2
import numpy as np
import torch

from gaitfast import ops
from gaitfast.imaging.align import SOFT_EDGE
from gaitfast.imaging.bodies import CUT, MOSTLY_MISSING, TOO_SMALL
from gaitfast.video.frames import Frame
from gaitfast.video.masks import People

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

MAX_FOREIGN = 0.03  # of someone's area that another's may have inside their box
_LOOK = (6, 1)  # bands from head to foot, whose colours tell people apart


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

    def add(self, sighting: Sighting) -> None:
        """Counts the track's next sighting."""
        if sighting.fault is not None:
            self.faults[sighting.fault] += 1
        else:
            self.usable += 1
            self.usable_seconds += min(sighting.time - self.end, _MAX_FRAME_SECONDS) if self.frames else 0
        self.frames += 1
        self.start, self.end = min(self.start, sighting.time), sighting.time
        self.first_box = self.first_box or sighting.box


class _Span(Protocol):
    @property
    def start(self) -> float: ...
    @property
    def end(self) -> float: ...


def in_view_at_once(first: _Span, second: _Span) -> bool:
    """Whether two tracks share a moment, and so are of different people."""
    return first.start <= second.end and second.start <= first.end


@dataclass(frozen=True)
class RawSighting:
    """A sighting before it is aligned and judged, in working pixels. It may not even be of a person."""

    frame: int
    time: float
    box: Box
    area: int
    look: np.ndarray  # [4, bands]: the mean colour of each band, and how much of it the mask covers
    origin: tuple[int, int]  # x and y of `mask` and `pixels` in the frame
    mask: np.ndarray
    pixels: np.ndarray
    fault: str | None


def cut_out(frame: Frame, people: People) -> list[RawSighting]:
    """Copies what a masker found out of the frame, so that the frame can go."""
    if not len(people.boxes):
        return []
    pixels = frame.working
    masks = torch.from_numpy(people.masks).expand(len(people.boxes), -1, -1)
    looks, boxes = _looks(pixels, masks, people.boxes), people.boxes.tolist()
    height, width = pixels.shape[:2]
    sightings = []
    for index, (mask, (x1, y1, x2, y2)) in enumerate(zip(masks.numpy(), boxes, strict=True)):
        area = _solid_area(mask, x1, y1, x2, y2)
        edge = int(SOFT_EDGE * (y2 - y1)) + 1
        if _solid_area(mask, max(x1 - edge, 0), max(y1 - edge, 0), x2 + edge, y2 + edge) > area:
            edge = 0  # someone else is that near
        left, top = max(x1 - edge, 0), max(y1 - edge, 0)
        window = np.s_[top : y2 + edge, left : x2 + edge]
        fault = None
        if min(x1, y1, width - x2, height - y2) <= 1:
            fault = AT_BORDER
        elif _foreign_area(index, masks.numpy(), boxes) > MAX_FOREIGN * area:
            fault = MERGED
        body = area, looks[index], (left, top), mask[window].copy(), pixels[window].copy()
        sightings.append(RawSighting(frame.index, frame.time, (x1, y1, x2, y2), *body, fault))
    return sightings


def _looks(pixels: np.ndarray, masks: torch.Tensor, boxes: np.ndarray) -> np.ndarray:
    """The mean colour of each band along the middle of each box, where its mask is set."""
    windows, indices = torch.from_numpy(boxes).float(), torch.from_numpy(np.zeros(len(boxes), np.int64))
    frames = torch.from_numpy(pixels)[None]
    colour = ops.soft_mask_crop(frames, masks, windows, size=_LOOK, frame_indices=indices).numpy()[..., 0]
    cover = ops.soft_mask_crop(masks[..., None], masks, windows, size=_LOOK).numpy()[..., 0]
    return np.concatenate([np.minimum(colour / (cover + 1e-6), 1), cover], 1)


def _solid_area(mask: np.ndarray, x1: int, y1: int, x2: int, y2: int) -> int:
    return cv2.countNonZero(mask[y1:y2, x1:x2] & 128) if x1 < x2 and y1 < y2 else 0


def _foreign_area(index: int, masks: np.ndarray, boxes: list[list[int]]) -> int:
    """The pixels of others in this one's box."""
    x1, y1, x2, y2 = boxes[index]
    return sum(
        _solid_area(masks[other], max(x1, left), max(y1, top), min(x2, right), min(y2, bottom))
        for other, (left, top, right, bottom) in enumerate(boxes)
        if other != index and left < x2 and x1 < right
    )
