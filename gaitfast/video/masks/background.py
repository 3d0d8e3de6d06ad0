"""Masks for a fixed camera: whatever differs from the empty scene."""

import logging
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path

import cv2
import numpy as np

from gaitfast.imaging.skips import UnusableFrame
from gaitfast.video.decoding import is_image, read_frames, read_image
from gaitfast.video.errors import UnusableVideo
from gaitfast.video.frames import Frame, Pacer, shrink
from gaitfast.video.masks.blobs import MIN_HEIGHT, find_blobs, people_in
from gaitfast.video.masks.camera import CameraWatch, is_shifted
from gaitfast.video.masks.masker import Masker, People
from gaitfast.video.masks.outline import soft_mask
from gaitfast.video.masks.pixels import smooth
from gaitfast.video.masks.scene import Scene
from gaitfast.video.options import Source

PREVIEW_SECONDS = 4.0
SAMPLE_SECONDS = 0.16
MAX_CHANGED = 0.5  # of the picture; more is no person
MAX_BLIND_SECONDS = 1.5  # for which something may block the lens

CAMERA_MOVES = "the camera moves"
VIEW_CHANGES = "the camera moves, or the scene is cut or lit anew"

logger = logging.getLogger(__name__)


class BackgroundModel(Masker):
    """Learns the scene from the video's first seconds, or from a clip or a picture of it without people."""

    def __init__(self, empty_scene: Source | None = None, *, refuses_motion: bool = True) -> None:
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
                samples = [smooth(shrink(read_image(path)))]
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
