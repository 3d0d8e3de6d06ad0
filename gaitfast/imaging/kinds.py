"""Tells what an image of a walk is: a mask, a person cut out on black, or a whole photograph."""

from enum import Enum

import cv2
import numpy as np

from gaitfast.imaging.images import decode_frame, decode_mask, is_one_colour

MAX_BLACK = 16  # JPEG's noise stays below it
MAX_MASK_MIDTONES = 0.3  # of the pixels: a soft mask has them only along its outline
MIN_BLACK_BORDER = 0.8
OUTLINE = 7  # pixels across the edge, where JPEG blurs even a mask of one colour
MIN_COLOUR_DISTANCE = 24
MIN_COLOURED = 0.25  # of a cutout's pixels that are far from grey, and far from its usual colour


class Kind(Enum):
    MASK = "mask"
    CUTOUT = "cutout"
    PHOTOGRAPH = "photograph"


def kind_of(data: bytes) -> Kind:
    mask = decode_mask(data)
    if is_one_colour(mask, mask.max()) and not mask.all():
        return Kind.MASK
    if _is_cutout(decode_frame(data), mask):
        return Kind.CUTOUT
    midtones = np.count_nonzero((mask > 8) & (mask < 247))
    return Kind.PHOTOGRAPH if midtones > MAX_MASK_MIDTONES * mask.size else Kind.MASK


def decode_cutout_mask(data: bytes) -> np.ndarray:
    return (decode_mask(data) > MAX_BLACK).view(np.uint8)


def _is_cutout(frame: np.ndarray, mask: np.ndarray) -> bool:
    """Brightness would make a poor mask of it: dark clothes would be holes."""
    if not np.array_equal(frame.max(2), mask):  # an alpha channel is the mask
        return False
    lit = mask > MAX_BLACK
    border = np.concatenate([lit[0], lit[-1], lit[:, 0], lit[:, -1]])
    pixels = frame[cv2.erode(lit.view(np.uint8), np.ones((OUTLINE, OUTLINE))) > 0]
    if not len(pixels) or 1 - border.mean() < MIN_BLACK_BORDER:
        return False
    distances = np.ptp(pixels, axis=1), np.abs(pixels - np.median(pixels, 0)).max(1)
    return all((distance > MIN_COLOUR_DISTANCE).mean() > MIN_COLOURED for distance in distances)
