"""Finds the walker in consecutive masks, among specks and streaks of background.

Masks arrive as labelled runs, and each step works on all frames at once. Lengths are shares of the
walker's height, so that resolution doesn't matter.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

MIN_HEIGHT_PIXELS = 12
MIN_RELATIVE_HEIGHT = 0.2  # of the tall frames: less is clutter in a frame without the walker
MIN_PART_AREA = 0.003  # a head is about 0.012, a shoe 0.005
MIN_COMPACTNESS = 0.1  # area over the square of the longest side: less is a streak
MIN_HEAD_THICKNESS = 0.045  # area over the longest side
MAX_CRACK = 0.03  # across so small a gap, a thin piece is hair and not a streak
GAP_PER_AREA = 18  # the larger a piece, the farther from the body it may lie
MAX_PART_GAP = 0.25
MAX_HEAD_OFFSET = 0.06  # from the body's axis
MAX_ARM_OFFSET = 0.15
MAX_FOOT_OFFSET = 0.35
FOOT_ZONE = 0.15
MAX_SCRAP_GAP = 0.12  # a hand is as small as a speck: this near, it stays in view but doesn't move the box
MAX_SCRAP_LENGTH = 0.45  # an arm
MIN_ROW_WIDTH = 0.02
HEIGHT_TOLERANCE = 0.05
MIN_FILL = 0.4  # of the walk's median
NEIGHBOURS = 12  # frames on either side that show how tall the walker is

TOO_SMALL = "nothing in it is large enough to be a person"
CUT = "the walker is cut by the border"
MOSTLY_MISSING = "most of the walker is missing"


@dataclass(frozen=True)
class Bodies:
    """One row a frame. Rectangles are x1 y1 x2 y2 in the frame's pixels, with x2 and y2 exclusive."""

    boxes: np.ndarray  # float [T, 4]: head to foot, square, centred on the body
    extents: np.ndarray  # int [T, 4]: around every piece of the walker
    faults: list[str]  # why the frame is unusable, or ""


def find_bodies(runs: Sequence[np.ndarray], origins: np.ndarray, shapes: np.ndarray) -> Bodies:
    """Locates one walker in each of T frames.

    Args:
        runs: each frame's `native.label_runs`, none of them empty.
        origins: `[T, 2]`, the x and y in the frame from which its runs count.
        shapes: `[T, 2]`, each frame's height and width.
    """
    count = len(runs)
    lengths = np.array([len(frame_runs) for frame_runs in runs])
    starts = np.cumsum(lengths) - lengths
    frame = np.repeat(np.arange(count), lengths)
    y, x1, x2, blob = np.concatenate(runs).T.astype(np.int64, order="C")
    blob_counts = np.maximum.reduceat(blob, starts) + 1
    blob += (np.cumsum(blob_counts) - blob_counts).repeat(lengths)
    blobs = _Blobs(np.repeat(np.arange(count), blob_counts), blob, y, x1, x2)
    parts, height = blobs.body_parts()

    # A run longer than the walker is tall belongs to a streak that crosses the body.
    widths = (x2 - x1) * (parts[blob] & (x2 - x1 <= height.repeat(lengths)))
    rows = y.max() + 1
    row_widths = np.bincount(frame * rows + y, widths, count * rows).reshape(count, rows)
    solid = row_widths >= MIN_ROW_WIDTH * height[:, None]
    top = solid.argmax(1) + origins[:, 1].astype(float)
    bottom = rows - solid[:, ::-1].argmax(1) + origins[:, 1].astype(float)
    area = row_widths.sum(1)
    centre = np.add.reduceat(widths * (x1 + x2), starts) / (2 * np.maximum(area, 1)) + origins[:, 0]

    faults = np.full(count, "", object)
    heights = (bottom - top) * solid.any(1)
    faults[heights < max(MIN_HEIGHT_PIXELS, MIN_RELATIVE_HEIGHT * np.quantile(heights, 0.9))] = TOO_SMALL
    left, right = -origins[:, 0], shapes[:, 1] - origins[:, 0]
    at_side = (widths > 0) & ((x1 == left.repeat(lengths)) | (x2 == right.repeat(lengths)))
    usable = faults == ""
    if usable.any():
        at_sides = np.bincount(frame[at_side], minlength=count) > 0
        faults[usable & _cut(top, bottom, at_sides, shapes, usable)] = CUT
    usable = faults == ""
    if usable.any():
        top[usable], bottom[usable] = _mend_heights(top[usable], bottom[usable])
        fill = area / (bottom - top) ** 2
        faults[usable & (fill < MIN_FILL * np.median(fill[usable]))] = MOSTLY_MISSING

    half = (bottom - top) / 2
    boxes = np.stack([centre - half, top, centre + half, bottom], 1)
    shift = np.tile(origins, 2)
    return Bodies(boxes, blobs.extents(parts, boxes - shift) + shift, faults.tolist())


class _Blobs:
    """The connected pieces of foreground in all frames, sorted by frame."""

    def __init__(
        self, frame: np.ndarray, blob: np.ndarray, y: np.ndarray, x1: np.ndarray, x2: np.ndarray
    ) -> None:
        self.frame = frame
        self.area = np.bincount(blob, x2 - x1)
        self.moment = np.bincount(blob, (x2 - x1) * (x1 + x2)) / 2
        self.rects = _enclose(blob, len(frame), x1, y, x2, y + 1)
        width, self.height = (self.rects[:, 2:] - self.rects[:, :2]).T
        self.length = np.maximum(width, self.height)

    def body_parts(self) -> tuple[np.ndarray, np.ndarray]:
        """Which blobs make up the body, and its rough height in each frame.

        The body starts as the bulkiest upright blob, and takes in sizeable neighbours until none is left.
        """
        thickness, uprightness = self.area / self.length, self.height / self.length
        order = np.lexsort((self.area * thickness * uprightness, self.frame))
        parts = np.zeros(len(order), bool)
        parts[order[np.cumsum(np.bincount(self.frame)) - 1]] = True
        while True:
            body = self._around(parts)
            own_height = body[:, 3] - body[:, 1]
            height = np.maximum(own_height, _trend(own_height))
            axis = np.bincount(self.frame, self.moment * parts) / np.bincount(self.frame, self.area * parts)
            joining = ~parts & self._could_belong(body, axis[self.frame], height[self.frame])
            if not joining.any():
                return parts, height
            parts |= joining

    def _could_belong(self, body: np.ndarray, axis: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """Which blobs have the size, shape and place of a head, an arm or a foot of the body so far."""
        left, top, right, bottom = self.rects.T
        above, at_feet = top < body[self.frame, 1], bottom > body[self.frame, 3] - FOOT_ZONE * scale
        max_offset = np.where(above, MAX_HEAD_OFFSET, np.where(at_feet, MAX_FOOT_OFFSET, MAX_ARM_OFFSET))
        area, gap = self.area / scale**2, self._gaps(body) / scale
        return (
            (area >= MIN_PART_AREA)
            & (self.area >= MIN_COMPACTNESS * self.length**2)
            & (~above | (gap <= MAX_CRACK) | (self.area / self.length >= MIN_HEAD_THICKNESS * scale))
            & (gap <= np.minimum(GAP_PER_AREA * area, MAX_PART_GAP))
            & (np.maximum(left - axis, axis - right) <= max_offset * scale)
        )

    def extents(self, parts: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        """The rectangle around the parts and the scraps beside them, or above and below them in the box."""
        body = self._around(parts)
        body[:, 1::2] = boxes[:, 1::2]
        box = boxes[self.frame]
        level = (self.rects[:, 3] > box[:, 1]) & (self.rects[:, 1] < box[:, 3])
        scale = box[:, 3] - box[:, 1]
        at_feet = self.rects[:, 3] > box[:, 3] - FOOT_ZONE * scale
        near = self._gaps(body) <= np.where(at_feet, MAX_PART_GAP, MAX_SCRAP_GAP) * scale
        return self._around(parts | (level & near & (self.length <= MAX_SCRAP_LENGTH * scale)))

    def _around(self, chosen: np.ndarray) -> np.ndarray:
        return _enclose(self.frame[chosen], self.frame[-1] + 1, *self.rects[chosen].T)

    def _gaps(self, rects: np.ndarray) -> np.ndarray:
        """How far each blob lies outside its frame's rectangle."""
        rects = rects[self.frame]
        return np.maximum(self.rects[:, :2] - rects[:, 2:], rects[:, :2] - self.rects[:, 2:]).max(1)


def _enclose(groups: np.ndarray, count: int, *edges: np.ndarray) -> np.ndarray:
    """The rectangle around each group of rectangles: int `[count, 4]`."""
    rects = np.zeros((4, count), np.int64)
    rects[:2] = np.iinfo(np.int64).max
    for extreme, result, edge in zip((np.minimum,) * 2 + (np.maximum,) * 2, rects, edges, strict=True):
        extreme.at(result, groups, edge)
    return rects.T


def _cut(
    top: np.ndarray, bottom: np.ndarray, at_sides: np.ndarray, shapes: np.ndarray, usable: np.ndarray
) -> np.ndarray:
    """The frames whose border hides part of the walker."""
    if np.median(((bottom - top) / shapes.min(1))[usable]) > 0.9:  # cropped already: touching is normal
        return np.zeros_like(usable)
    at_ends = (top == 0) | (bottom == shapes[:, 0])
    # Where most frames touch, the walker is walking along the border and not through it.
    return at_sides | (at_ends if at_ends[usable].mean() < 0.5 else False)


def _mend_heights(top: np.ndarray, bottom: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where a lost head or an attached shadow changes the height, moves the edge that jumped back."""
    height = _trend(bottom - top)
    error = np.abs(bottom - top - height)
    wrong = error > np.maximum(HEIGHT_TOLERANCE * height, 4 * np.median(error))
    wrong &= height >= MIN_HEIGHT_PIXELS  # a line through erratic heights can fall below zero
    top_jumped = np.abs(top - _trend(top)) > np.abs(bottom - _trend(bottom))
    return (
        np.where(wrong & top_jumped, bottom - height, top),
        np.where(wrong & ~top_jumped, top + height, bottom),
    )


def _trend(values: np.ndarray) -> np.ndarray:
    """Each value as a robust line through its neighbours predicts it, for a walker who may be approaching."""
    half = min(NEIGHBOURS, (len(values) - 1) // 2)
    if half < 3:
        return np.full(len(values), np.median(values))
    frames = np.arange(len(values))[:, None]
    window = np.clip(frames, half, len(values) - 1 - half) + np.arange(-half, half + 1)
    near = values[window]
    slope = np.sort(near[:, half:] - near[:, : half + 1])[:, half // 2, None] / half
    return np.sort(near - slope * (window - frames))[:, half]
