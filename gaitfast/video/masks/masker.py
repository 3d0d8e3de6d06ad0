"""The interface of everything that finds people, and how one mask of everybody is sorted into people.

A head or legs that came loose go back to their body.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from gaitfast.imaging.bodies import GAP_PER_AREA
from gaitfast.video.frames import Frame

MIN_HEIGHT = 24  # pixels of a figure
MIN_PIECE = 8  # pixels
MAX_PIECES = 100  # the largest; more are noise
# In shares of the height of the two pieces together, or of its square:
MAX_SIDE_GAP = 0.12
MAX_STACK_GAP = 0.22
MAX_STACK_OFFSET = 0.14
MIN_FILL = 0.1  # one person has 0.12 to 0.27, and two, one above the other, half of that
MAX_SCRAP_FILL = 0.05  # an arm or a lower leg
MAX_REACH = 0.4  # of a hand or a foot
MAX_SPLIT_WIDTH = 0.6  # of a person whom a post cuts in two
MAX_SPLIT_FILL = 0.22


class People(NamedTuple):
    """Who is in a frame, in the pixels of `Frame.working`. Each is the part of a mask inside a box.

    Attributes:
        masks: uint8 `[N, H, W]`, which may be soft; or `[1, H, W]`, which all share.
        boxes: int `[N, 4]`: x1, y1, x2 and y2 around the pixels from 128 up, with x2 and y2 exclusive.
    """

    masks: np.ndarray
    boxes: np.ndarray


class Masker(ABC):
    """Finds the people in the frames of one video, which it gets in order."""

    preview_seconds = 0.0  # of the video's start that `preview` gets, before `find` gets the first frame

    def preview(self, frames: Iterable[Frame]) -> None:  # noqa: B027 - most maskers need none
        """Gets the frames of the first `preview_seconds`, to learn from."""

    @abstractmethod
    def find(self, frame: Frame) -> People:
        """Returns the people in `frame.working`."""

    def finish(self) -> None:  # noqa: B027
        """Called after the last frame, to report on the video as a whole."""


@dataclass
class Blob:
    x1: int
    y1: int
    x2: int
    y2: int
    axis: float  # x of the middle of its largest piece
    area: float

    @property
    def height(self) -> int:
        return self.y2 - self.y1

    def absorb(self, other: "Blob") -> None:
        self.x1, self.y1 = min(self.x1, other.x1), min(self.y1, other.y1)
        self.x2, self.y2 = max(self.x2, other.x2), max(self.y2, other.y2)
        self.area += other.area


def people_in(mask: np.ndarray) -> People:
    """The figures in one soft mask of everybody."""
    blobs = find_blobs(mask & 128)
    boxes = [(blob.x1, blob.y1, blob.x2, blob.y2) for blob in blobs if blob.height >= MIN_HEIGHT]
    return People(mask[None], np.array(boxes, np.int64).reshape(-1, 4))


def find_blobs(binary: np.ndarray) -> list[Blob]:
    """Groups of the pieces that aren't 0, the largest first."""
    pieces = []
    for contour in cv2.findContours(binary, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        x, y, width, height = cv2.boundingRect(contour)
        if width * height >= MIN_PIECE:
            # The outline runs through the centres of the outermost pixels.
            area = cv2.contourArea(contour) + width + height
            pieces.append(Blob(x, y, x + width, y + height, x + width / 2, area))
    blobs = sorted(pieces, key=lambda piece: -piece.area)[:MAX_PIECES]
    while len(joined := _join(blobs)) < len(blobs):
        blobs = joined
    return blobs


def _join(pieces: list[Blob]) -> list[Blob]:
    blobs: list[Blob] = []
    for piece in pieces:
        near = (blob for blob in blobs if abs(blob.axis - piece.axis) < blob.y2 - blob.y1)
        if owners := [blob for blob in near if _belong_together(blob, piece)]:
            min(owners, key=lambda blob: abs(blob.axis - piece.axis)).absorb(piece)
        elif piece.height >= MIN_HEIGHT / 3:
            blobs.append(piece)
    return blobs


def _belong_together(body: Blob, piece: Blob) -> bool:
    height = max(body.y2, piece.y2) - min(body.y1, piece.y1)
    side_gap = max(body.x1 - piece.x2, piece.x1 - body.x2) / height
    if side_gap > MAX_SIDE_GAP:
        return False
    stack_gap = max(body.y1 - piece.y2, piece.y1 - body.y2) / height
    if max(side_gap, stack_gap) > min(MAX_STACK_GAP, GAP_PER_AREA * piece.area / height**2):
        return False
    fill = (body.area + piece.area) / height**2
    if height <= 1.1 * body.height:  # beside the body
        width = (max(body.x2, piece.x2) - min(body.x1, piece.x1)) / height
        is_scrap = piece.area <= MAX_SCRAP_FILL * height**2 and piece.height < 0.6 * height
        is_limb = is_scrap and max(piece.x2 - body.axis, body.axis - piece.x1) <= MAX_REACH * height
        return is_limb or (width <= MAX_SPLIT_WIDTH and fill <= MAX_SPLIT_FILL)
    offset = abs(body.axis - piece.axis) / height
    is_below = piece.y2 > body.y2  # a leg may be far out
    return fill >= MIN_FILL and offset <= MAX_STACK_OFFSET * (2 if is_below else 1)
