"""Tells what an image of a walk is: a mask, a person cut out on black, or a whole photograph."""

from enum import Enum

import cv2
import numpy as np

from gaitfast.imaging.images import decode_pixels
from gaitfast.imaging.levels import border_of, brightest, is_one_colour, light_on_black, mask_from
from gaitfast.imaging.skips import BLANK, UnusableFrame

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
    """Raises `UnusableFrame` for a blank image too, which could be of any kind."""
    colours, alpha = decode_pixels(data)
    mask = mask_from(colours, alpha)
    if colours.ndim == 3 and _is_cutout(colours, mask):
        return Kind.CUTOUT
    if not (mask := light_on_black(mask)).any():
        raise UnusableFrame(BLANK)
    if is_one_colour(mask, mask.max()) and not mask.all():
        return Kind.MASK
    midtones = np.count_nonzero((mask > 8) & (mask < 247))
    return Kind.PHOTOGRAPH if midtones > MAX_MASK_MIDTONES * mask.size else Kind.MASK


def decode_cutout_mask(data: bytes) -> np.ndarray:
    return (mask_from(*decode_pixels(data)) > MAX_BLACK).view(np.uint8)


def _is_cutout(frame: np.ndarray, mask: np.ndarray) -> bool:
    """Brightness would make a poor mask of it: dark clothes would be holes."""
    if not np.array_equal(brightest(frame), mask):  # the mask has come from its alpha, or its two colours
        return False
    lit = mask > MAX_BLACK
    pixels = frame[cv2.erode(lit.view(np.uint8), np.ones((OUTLINE, OUTLINE))) > 0]
    if not len(pixels) or 1 - border_of(lit).mean() < MIN_BLACK_BORDER:
        return False
    distances = np.ptp(pixels, axis=1), np.abs(pixels - np.median(pixels, 0)).max(1)
    return all((distance > MIN_COLOUR_DISTANCE).mean() > MIN_COLOURED for distance in distances)
