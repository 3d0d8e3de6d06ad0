"""Masks for a fixed camera: whatever differs from the empty scene."""

import logging
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path

import cv2
import numpy as np

from gaitfast.core.files import PathLike
from gaitfast.imaging.images import decode_frame
from gaitfast.imaging.limits import read_file
from gaitfast.imaging.skips import UnusableFrame
from gaitfast.video.frames import Frame, Pacer, is_image, read_frames, shrink
from gaitfast.video.masks.masker import MIN_HEIGHT, Masker, People, find_blobs, people_in
from gaitfast.video.masks.outline import soft_mask
from gaitfast.video.masks.pixels import smooth
from gaitfast.video.masks.scene import Scene
from gaitfast.video.options import UnusableVideo

PREVIEW_SECONDS = 4.0
SAMPLE_SECONDS = 0.16
MAX_CHANGED = 0.5  # of the picture; more is no person
MAX_BLIND_SECONDS = 1.5  # for which something may block the lens

CAMERA_MOVES = "the camera moves"
VIEW_CHANGES = "the camera moves, or the scene is cut or lit anew"


MAX_SHIFT = 0.8  # pixels of the thumbnail
_THUMBNAIL_PIXELS = 400 * 300
_PATCH = (15, 15)
_PATIENCE = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.03)
_TILES = 8  # a side; each gives its best corner
_MIN_CORNERS = 8  # that agree; a walker's trunk has fewer
_MIN_SPREAD = 0.45  # of the frame's width, which they span
_CHECK_SECONDS = 0.22
_ANCHOR_SECONDS = 4.0  # the scene changes in time, and the background model follows a drift this slow

logger = logging.getLogger(__name__)


class BackgroundModel(Masker):
    """Learns the scene from the video's first seconds, or from a clip or a picture of it without people."""

    def __init__(self, empty_scene: PathLike | None = None, *, refuses_motion: bool = True) -> None:
        self._empty_scene = None if empty_scene is None else Path(empty_scene)
        self.preview_seconds = PREVIEW_SECONDS if empty_scene is None else 0.0
        self._refuses_motion = refuses_motion
        self._camera: CameraWatch | None = CameraWatch()
        self._scene: Scene | None = None
        self._blind_since: float | None = None
        self._has_seen = False

    def preview(self, frames: Iterable[Frame]) -> None:
        self._scene = Scene.from_samples(_samples(frames))

    def find(self, frame: Frame) -> People:
        if self._camera and self._camera.has_moved(frame.working, frame.time):
            self._report(CAMERA_MOVES, frame.time)
        pixels = smooth(frame.working)
        scene = self._scene = self._scene or self._read_empty_scene(pixels)
        changed = scene.changes(pixels)
        mask = np.zeros_like(changed)
        if not self._is_blind(changed, frame.time):
            blobs = scene.learn(pixels, changed, find_blobs(changed), frame.time)
            for blob in (blob for blob in blobs if blob.height >= MIN_HEIGHT):
                window = blob.window(2, mask.shape)
                own = changed[window] & blob.draw(window)
                np.maximum(
                    mask[window], soft_mask(pixels[window], scene.pixels[window], own), out=mask[window]
                )
        return people_in(mask)

    def finish(self) -> None:
        if self._blind_since is not None and not self._has_seen:
            self._report(VIEW_CHANGES, self._blind_since)

    def _is_blind(self, changed: np.ndarray, time: float) -> bool:
        if cv2.countNonZero(changed) <= MAX_CHANGED * changed.size:
            self._blind_since, self._has_seen = None, True
        elif self._blind_since is None:
            self._blind_since = time
        elif time - self._blind_since > MAX_BLIND_SECONDS:
            self._report(VIEW_CHANGES, self._blind_since)
        return self._blind_since is not None

    def _report(self, cause: str, time: float) -> None:
        if self._refuses_motion:
            detail = (
                f"That starts at about {time:.1f} s, and the default masks need a fixed camera. "
                "Use --masks maskrcnn or --masks detr-sam, cut that part off, or film from a tripod."
            )
            raise UnusableVideo(cause, detail)
        if self._camera:
            logger.warning("At about %.1f s %s, so the background model's masks may be wrong.", time, cause)
        self._camera = None

    def _read_empty_scene(self, first: np.ndarray) -> Scene:
        path = self._empty_scene
        assert path is not None, "preview comes before find"
        if is_image(path):
            try:
                samples = [smooth(shrink(decode_frame(read_file(str(path)))))]
            except UnusableFrame as cause:
                raise UnusableVideo(f"the picture of the background is {cause}", source=path) from cause
        else:
            samples = _samples(takewhile(lambda frame: frame.time < PREVIEW_SECONDS, read_frames(path)))
        scene = Scene.from_samples(samples)
        if scene.pixels.shape != first.shape or (self._refuses_motion and is_shifted(scene.pixels, first)):
            detail = f"{path} must come from the same camera, in the same place and at the same size."
            raise UnusableVideo("the clip of the empty scene shows another view", detail)
        return scene


def _samples(frames: Iterable[Frame]) -> list[np.ndarray]:
    pacer = Pacer(SAMPLE_SECONDS)
    return [smooth(frame.working) for frame in frames if pacer.admits(frame.time)]


class CameraWatch:
    """Notices a camera that moves: most of the scene's corners then shift together."""

    def __init__(self) -> None:
        self._checks, self._anchors = Pacer(_CHECK_SECONDS), Pacer(_ANCHOR_SECONDS)
        self._anchor: _View | None = None

    def has_moved(self, pixels: np.ndarray, time: float) -> bool:
        if not self._checks.admits(time):
            return False
        thumbnail = _thumbnail(pixels)
        moved = self._anchor is not None and self._anchor.is_shifted_in(thumbnail)
        if self._anchors.admits(time):
            self._anchor = _View(thumbnail)
        return moved


def is_shifted(before: np.ndarray, after: np.ndarray) -> bool:
    return _View(_thumbnail(before)).is_shifted_in(_thumbnail(after))


def _thumbnail(pixels: np.ndarray) -> np.ndarray:
    """Detail alone, without the brightness that a change of light would alter."""
    grey = shrink(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), _THUMBNAIL_PIXELS)
    return cv2.addWeighted(grey, 1, cv2.blur(grey, (31, 31)), -1, 128)


class _View:
    def __init__(self, thumbnail: np.ndarray) -> None:
        self._thumbnail = thumbnail
        height, width = (side // _TILES for side in thumbnail.shape)
        self._corners = np.zeros((0, 2), np.float32)
        if height and width:
            strength = cv2.cornerMinEigenVal(thumbnail, 7)[: height * _TILES, : width * _TILES]
            tiles = strength.reshape(_TILES, height, _TILES, width).swapaxes(1, 2).reshape(_TILES**2, -1)
            (row, column), (y, x) = np.divmod(np.arange(_TILES**2), _TILES), np.divmod(tiles.argmax(1), width)
            corners = np.column_stack([column * width + x, row * height + y])
            self._corners = corners[tiles.max(1) > 2e-5].astype(np.float32)

    def is_shifted_in(self, thumbnail: np.ndarray) -> bool:
        if len(self._corners) < _MIN_CORNERS:
            return False
        found, status, residuals = cv2.calcOpticalFlowPyrLK(
            self._thumbnail,
            thumbnail,
            self._corners,
            self._corners.copy(),
            winSize=_PATCH,
            criteria=_PATIENCE,
        )
        before, after, is_tracked = self._corners, found, status.ravel() == 1
        shifts = np.linalg.norm(after - before, axis=1)
        x, y = before.astype(int).T
        unshifted = cv2.boxFilter(cv2.absdiff(self._thumbnail, thumbnail), cv2.CV_32F, _PATCH)[y, x]
        # Noise drifts too, but fits no better where it lands.
        is_moved = is_tracked & (shifts > MAX_SHIFT) & (residuals.ravel() < 0.6 * unshifted)
        needed = max(_MIN_CORNERS, 1.5 * np.count_nonzero(is_tracked & (shifts < MAX_SHIFT / 2)))
        if np.count_nonzero(is_moved) < needed:
            return False
        # Loose enough for the parallax and the rolling shutter of a phone in the hand.
        tolerance = 0.5 + 0.1 * float(np.median(shifts[is_moved]))
        _, inliers = cv2.estimateAffine2D(before[is_moved], after[is_moved], ransacReprojThreshold=tolerance)
        agreeing = before[is_moved][inliers.ravel() == 1]
        return len(agreeing) >= needed and np.ptp(agreeing[:, 0]) >= _MIN_SPREAD * thumbnail.shape[1]
