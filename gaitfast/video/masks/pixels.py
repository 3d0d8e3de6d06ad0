"""How two pictures of one scene differ: in their light, and in what they show."""

from functools import cache

import cv2
import numpy as np

from gaitfast.imaging.levels import brightest

MIN_CONTRAST = 6  # levels of 255 from which a pixel counts as changed
_GRID = 32  # points a side at which the light is measured


def smooth(pixels: np.ndarray) -> np.ndarray:
    """Evens out the noise of the sensor and of compression."""
    return cv2.GaussianBlur(pixels, (3, 3), 0)


def contrast(pixels: np.ndarray, others: np.ndarray) -> np.ndarray:
    """uint8 `[H, W]`: the difference in the channel that differs most."""
    return brightest(cv2.absdiff(pixels, others))


def above(image: np.ndarray, level: float) -> np.ndarray:
    """255 where a uint8 image exceeds the level."""
    return cv2.threshold(image, level, 255, cv2.THRESH_BINARY)[1]


@cache
def square(side: int) -> np.ndarray:
    return np.ones((side, side), np.uint8)


def light_change(
    before: np.ndarray, after: np.ndarray, ignored: np.ndarray | None = None
) -> np.ndarray | None:
    """The gain and offset of each channel that light `before` like `after`, as a matrix for `cv2.transform`.

    A line through the median change of the darker and of the brighter points, which people barely move.
    None if the change is under one level.
    """
    grid = tuple(slice(side // (2 * _GRID), None, max(1, side // _GRID)) for side in before.shape[:2])
    levels, changed = (image[grid].reshape(-1, 3).astype(np.float32) for image in (before, after))
    if ignored is not None and (seen := ignored[grid].ravel() == 0).mean() > 0.3:
        levels, changed = levels[seen], changed[seen]
    half = len(levels) // 2
    if half == 0:
        return None
    order = np.argsort(levels.sum(1), kind="stable")[: 2 * half]
    halves = np.hstack([levels, changed - levels])[order].reshape(2, half, 6)
    (dark, dark_change), (bright, bright_change) = np.sort(halves, 1)[:, half // 2].reshape(2, 2, 3)
    if max(np.abs(dark_change).max(), np.abs(bright_change).max()) < 1.5:
        return None
    level, change = (dark + bright) / 2, (dark_change + bright_change) / 2
    spread = bright - dark
    # A scene of one brightness can't tell gain from offset, and exposure is a gain.
    slope = np.where(spread > 16, (bright_change - dark_change) / np.maximum(spread, 1), change / (level + 1))
    if (slope < -0.7).any():  # a fade or a covered lens, which would wipe the picture out
        return None
    return np.column_stack([np.diag(1 + slope), change - slope * level])


def relit(pixels: np.ndarray, like: np.ndarray) -> np.ndarray:
    change = light_change(pixels, like)
    return pixels if change is None else cv2.transform(pixels, change)
