"""Follows a camera that drifts, shakes, pans or zooms, by the corners of the scene."""

import cv2
import numpy as np
from numpy.typing import ArrayLike

TILES = 9  # a side. Each gives its best corner, so that a walker's many corners don't outvote the scene's.
MIN_STRENGTH = 1.5e-4  # of a corner. A scene with weaker ones is so plain that a shift hardly changes it.
MIN_CORNERS = 12  # that agree on a movement,
MIN_SPREAD = 0.25  # and the share of the picture that they span
WIDE_SPREAD = 0.5  # from which they also show a change of perspective
MIN_KEPT = 0.6  # of the key frame's corners; with fewer, the frame becomes the key frame
MAX_ERROR = 0.5  # pixels,
PERSPECTIVE = 0.1  # and this share of the movement more
MIN_SHIFT = 0.2  # pixels; less is noise
REST_FRAMES = 10  # without a movement, after which every third frame is enough to notice the next

_PATIENCE = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.03)


class Camera:
    """Takes thumbnails. A view that it can't follow, such as a blank wall, counts as standing still."""

    _corners: np.ndarray  # [N, 1, 2], in the key frame
    _pose: np.ndarray  # from the key frame to the latest

    def __init__(self, thumbnail: np.ndarray) -> None:
        self._take_key(_detail(thumbnail))
        self._resting = 0  # frames

    def follow(self, thumbnail: np.ndarray, people: ArrayLike = ()) -> np.ndarray | None:
        """The homography from the previous thumbnail to this one, or None if the camera hasn't moved.

        Corners in or beside the boxes of `people` don't count.
        """
        self._resting += 1
        if self._resting > REST_FRAMES and self._resting % 3:
            return None
        detail, movement, kept = _detail(thumbnail), None, 0
        if len(self._corners) >= MIN_CORNERS:
            expected = cv2.perspectiveTransform(self._corners, self._pose)
            found, is_found, _ = cv2.calcOpticalFlowPyrLK(
                *(self._key, detail, self._corners, expected.copy()),
                winSize=(13, 13),
                criteria=_PATIENCE,
                flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
            )
            x1, y1, x2, y2 = np.reshape(people, (-1, 4)).T
            x, y, margin = found[..., 0], found[..., 1], 0.2 * (y2 - y1)
            counts = (is_found[:, 0] > 0) & ~(
                (x1 - margin < x) & (x < x2 + margin) & (y1 < y) & (y < y2)
            ).any(1)
            movement, kept = _agreed(expected[counts, 0], found[counts, 0], detail.size)
        if kept <= MIN_KEPT * len(self._corners):
            self._take_key(detail)
        elif movement is not None:
            self._pose = movement @ self._pose
        self._resting *= movement is None
        return movement

    def _take_key(self, detail: np.ndarray) -> None:
        self._key, self._pose = detail, np.eye(3)
        height, width = (max(1, side // TILES) for side in detail.shape)
        strength = cv2.resize(cv2.cornerMinEigenVal(detail, 7), (TILES * width, TILES * height))
        tiles = strength.reshape(TILES, height, TILES, width).swapaxes(1, 2).reshape(TILES**2, -1)
        (row, column), (y, x) = np.divmod(np.arange(TILES**2), TILES), np.divmod(tiles.argmax(1), width)
        corners = np.column_stack([column * width + x, row * height + y]) * detail.shape[::-1]
        self._corners = (corners / strength.shape[::-1])[tiles.max(1) > MIN_STRENGTH, None].astype(np.float32)


def _detail(thumbnail: np.ndarray) -> np.ndarray:
    """Each pixel over the brightness around it, which a change of light leaves alone."""
    grey = cv2.add(cv2.cvtColor(thumbnail, cv2.COLOR_RGB2GRAY), 8)
    return cv2.divide(grey, cv2.blur(grey, (15, 15)), scale=128)


def _agreed(before: np.ndarray, after: np.ndarray, area: int) -> tuple[np.ndarray | None, int]:
    """The movement that most corners make, if any, and how many make it."""
    if len(before) < MIN_CORNERS:
        return None, 0
    shifts = np.linalg.norm(after - before, axis=1)
    still = int(np.sum(shifts < MIN_SHIFT))
    if 2 * still > len(before):
        return None, still
    # A rigid fit comes first: a homography could bend to suit both a walker and the lines of the scene.
    tolerance = MAX_ERROR + PERSPECTIVE * float(np.median(shifts))
    rigid, agrees = cv2.estimateAffinePartial2D(before, after, ransacReprojThreshold=tolerance, maxIters=200)
    before, after = before[agrees.ravel() > 0], after[agrees.ravel() > 0]
    spread = cv2.contourArea(cv2.convexHull(before)) / area if len(before) >= max(MIN_CORNERS, still) else 0
    if spread < MIN_SPREAD:
        return None, still
    homography = cv2.findHomography(before, after)[0] if spread > WIDE_SPREAD else None
    return np.vstack([rigid, (0, 0, 1)]) if homography is None else homography, len(before)
