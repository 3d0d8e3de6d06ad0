"""The empty scene, as the camera would see it now and in the present light."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike

from gaitfast.imaging.levels import brightest
from gaitfast.video.frames import shrink

THUMBNAIL_PIXELS = 400 * 300
MIN_CONTRAST = 10  # levels of 255 from which a pixel counts as changed,
NOISE_FACTOR = 3.0  # and this many times its usual contrast more
NOISE_RATE = 0.1
UPDATE_RATE = 0.3
MAX_STEP = 24  # levels of a difference that an update heeds, so that a passing thing leaves little trace
MAX_SHIFT = 0.03  # of the picture, after which the scene is moved to where the camera now looks
MIN_SEEN = 0.2  # of the samples, in which a pixel of the first scene is free
MIN_LOCAL_GAIN, MAX_LOCAL_GAIN = 0.03, 0.25  # less is noise, and more is a thing
_GRID = 32  # points a side at which the light is measured

type Rect = tuple[int, int, int, int]  # x, y, width and height; it may reach beyond the frame


def thumbnail_of(pixels: np.ndarray) -> np.ndarray:
    return shrink(pixels, THUMBNAIL_PIXELS)


class Scene:
    """A picture of the scene, with the movement and the light that turn it into the latest frame's."""

    def __init__(self, pixels: np.ndarray) -> None:
        self._pixels, self._thumbnail = pixels, thumbnail_of(pixels)
        self._pose: np.ndarray | None = None  # from the scene's thumbnail to the frame's
        self._noise = np.zeros(self._thumbnail.shape[:2], np.float32)

    def see(
        self, pixels: np.ndarray, thumbnail: np.ndarray, movement: np.ndarray | None, people: ArrayLike = ()
    ) -> None:
        """Goes on to the next frame. `movement` is the camera's, and `people` are boxes in the thumbnail."""
        self._frame, self._frame_thumbnail = pixels, thumbnail
        if movement is not None:
            self._pose = movement if self._pose is None else movement @ self._pose
        seen = warp(self._thumbnail, self._pose, thumbnail)
        self._light = light_change(seen, thumbnail)
        self._seen = relit(seen, self._light)
        self._gains = _local_gains(self._seen, thumbnail, people)

    def window(self, rect: Rect) -> np.ndarray:
        """Where the scene isn't known yet, it shows the frame."""
        if self._pose is None:
            pixels = cut(self._pixels, rect)
        else:
            shift = np.array([[1, 0, -rect[0]], [0, 1, -rect[1]], [0, 0, 1]])
            pose = shift @ enlarged(self._pose, self._thumbnail, self._pixels)
            pixels = warp(self._pixels, pose, cut(self._frame, rect))
        return self._locally_lit(relit(pixels, self._light), self._pixels, rect[:2])

    def changes(self) -> np.ndarray:
        """255 where the thumbnail differs from the scene by more than it usually does there."""
        difference = cv2.absdiff(self._frame_thumbnail, self._locally_lit(self._seen, self._seen, (0, 0)))
        self._contrast = cv2.blur(brightest(difference), (3, 3))
        limit = cv2.convertScaleAbs(self._noise, alpha=NOISE_FACTOR, beta=MIN_CONTRAST)
        return cv2.compare(self._contrast, limit, cv2.CMP_GT)

    def learn(self, free: np.ndarray) -> None:
        """After `changes`, moves toward the frame where `free`, a mask of the thumbnail's size, is set."""
        height, width = self._frame.shape[:2]
        cv2.accumulateWeighted(cv2.min(self._contrast, MAX_STEP), self._noise, NOISE_RATE, free)
        if self._pose is not None and _shift(self._pose, free.shape) > MAX_SHIFT:
            self._pixels, self._pose, self._light = self.window((0, 0, width, height)), None, None
        pixels, frame = relit(self._pixels, self._light), self._frame
        free = cv2.resize(free, (width, height), interpolation=cv2.INTER_NEAREST)
        if self._pose is not None:  # moving the scene each time would blur it
            back = np.linalg.inv(enlarged(self._pose, self._thumbnail, pixels))
            frame, free = warp(frame, back, pixels), warp(free, back, np.zeros_like(free))
        step: Any = (MAX_STEP,) * 3
        near = cv2.min(cv2.max(frame, cv2.subtract(pixels, step)), cv2.add(pixels, step))
        self._pixels = cv2.copyTo(
            cv2.addWeighted(pixels, 1 - UPDATE_RATE, near, UPDATE_RATE, 0), free, pixels
        )
        self._thumbnail = thumbnail_of(self._pixels)

    def _locally_lit(self, part: np.ndarray, whole: np.ndarray, origin: tuple[int, int]) -> np.ndarray:
        if self._gains is None:
            return part
        y, x = np.divide(whole.shape[:2], _GRID)
        place = np.array([[x, 0, x / 2 - origin[0]], [0, y, y / 2 - origin[1]]])
        gains = cv2.warpAffine(self._gains, place, part.shape[1::-1], borderMode=cv2.BORDER_REPLICATE)
        return cv2.multiply(part, cv2.merge([gains] * 3), scale=1 / 128)


def _local_gains(scene: np.ndarray, frame: np.ndarray, people: ArrayLike) -> np.ndarray | None:
    """Light that flickers in bands or patches, on a grid where 128 is no change. None for even light."""
    old, new = (
        cv2.resize(cv2.resize(image, (2 * _GRID, 2 * _GRID)), (_GRID, _GRID))[..., 1] + np.float32(16)
        for image in (scene, frame)
    )
    changes = new / old - 1
    weights = (np.abs(changes) < MAX_LOCAL_GAIN).astype(np.float32)
    for x1, y1, x2, y2 in (
        (np.reshape(people, (-1, 4)) * _GRID / np.tile(frame.shape[1::-1], 2)).clip(0).astype(int)
    ):
        weights[y1 : y2 + 1, max(x1 - 1, 0) : x2 + 2] = 0
    if np.count_nonzero(weights * np.abs(changes) > MIN_LOCAL_GAIN) < 0.35 * _GRID**2:
        return None
    # A narrow average where there is enough to see, and a wide one across people.
    sums, counts = (
        cv2.GaussianBlur(grid, (3, 3), 0) + 0.02 * cv2.GaussianBlur(grid, (15, 3), 0)
        for grid in (weights * changes, weights)
    )
    return cv2.convertScaleAbs(1 + sums / (counts + 1e-4), alpha=128)


def _shift(pose: np.ndarray, shape: tuple[int, ...]) -> float:
    """How far it moves the picture's corners, as a share of the sides."""
    corners = np.array([[[0.0, 0], [1, 0], [0, 1], [1, 1]]]) * shape[::-1]
    return float(np.abs((cv2.perspectiveTransform(corners, pose) - corners) / shape[::-1]).max())


def cut(image: np.ndarray, rect: Rect) -> np.ndarray:
    """A copy of the rectangle, which is black beyond the image."""
    x, y, width, height = rect
    window = np.zeros((height, width, *image.shape[2:]), np.uint8)
    part = image[max(y, 0) : max(y + height, 0), max(x, 0) : max(x + width, 0)]
    window[max(-y, 0) :, max(-x, 0) :][: len(part), : part.shape[1]] = part
    return window


def warp(image: np.ndarray, pose: np.ndarray | None, onto: np.ndarray) -> np.ndarray:
    if pose is None:
        return image
    return cv2.warpPerspective(image, pose, onto.shape[1::-1], onto.copy(), borderMode=cv2.BORDER_TRANSPARENT)


def enlarged(pose: np.ndarray, thumbnail: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """The same movement in the pixels of the whole frame."""
    y, x = np.divide(pixels.shape[:2], thumbnail.shape[:2])
    scale = np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]])
    return scale @ pose @ np.linalg.inv(scale)


def light_change(before: np.ndarray, after: np.ndarray) -> np.ndarray | None:
    """The gain and offset of each channel that light `before` like `after`, as a matrix for `cv2.transform`.

    It is a line through the median change of the darker and of the brighter points, which people barely
    move. None if the change is under one level.
    """
    old, new = (
        cv2.resize(image, (_GRID, _GRID)).reshape(-1, 3).T.astype(np.float32) for image in (before, after)
    )
    halves = np.stack([old, new - old])[:, :, old.sum(0).argsort()].reshape(2, 3, 2, -1)
    (dark, bright), (dark_change, bright_change) = np.sort(halves)[..., _GRID**2 // 4].swapaxes(1, 2)
    if max(np.abs(dark_change).max(), np.abs(bright_change).max()) < 1.5:
        return None
    level, change, spread = (dark + bright) / 2, (dark_change + bright_change) / 2, bright - dark
    # A scene of one brightness can't tell gain from offset, and exposure is a gain.
    slope = np.where(spread > 32, (bright_change - dark_change) / np.maximum(spread, 1), change / (level + 1))
    if (slope < -0.7).any():  # a fade or a covered lens, which would wipe the picture out
        return None
    return np.column_stack([np.diag(1 + slope), change - slope * level])


def relit(pixels: np.ndarray, light: np.ndarray | None) -> np.ndarray:
    return pixels if light is None else cv2.transform(pixels, light)


def median(images: Sequence[np.ndarray], free: Sequence[np.ndarray]) -> np.ndarray:
    """Each pixel's median over the images in which it is free. The rest is painted in from around it."""
    # Black and white by turns take the place of what isn't free, which leaves the middle where it is.
    filler, rows = np.zeros_like(images[0]), []
    for image, mask in zip(images, free, strict=True):
        rows.append(cv2.copyTo(image, mask, filler.copy()))
        cv2.bitwise_not(filler, filler, ~mask)
    if len(rows) % 2 == 0:
        rows.append(filler)
    for end in range(len(rows) - 1, len(rows) // 2 - 1, -1):  # half a bubble sort, on whole images
        for i in range(end):
            rows[i], rows[i + 1] = cv2.min(rows[i], rows[i + 1]), cv2.max(rows[i], rows[i + 1])
    middle = rows[len(rows) // 2]
    hidden = (np.count_nonzero(free, 0) < MIN_SEEN * len(free)).view(np.uint8)
    if hidden.any():
        small = thumbnail_of(middle)
        holes = cv2.dilate(cv2.resize(hidden, small.shape[1::-1]), np.ones((3, 3), np.uint8))
        cv2.copyTo(
            cv2.resize(cv2.inpaint(small, holes, 3, cv2.INPAINT_TELEA), hidden.shape[::-1]), hidden, middle
        )
    return middle
