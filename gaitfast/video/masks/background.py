"""The default masks. What differs from the empty scene says where to look, and the segmenter looks."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path

import cv2
import numpy as np

from gaitfast.core.files import PathLike
from gaitfast.imaging.images import decode_frame
from gaitfast.imaging.limits import read_file
from gaitfast.imaging.skips import UnusableFrame
from gaitfast.video.frames import Frame, Pacer, is_image, read_frames, shrink
from gaitfast.video.masks.camera import Camera
from gaitfast.video.masks.masker import MIN_HEIGHT, find_blobs
from gaitfast.video.masks.scene import Scene, enlarged, light_change, median, relit, thumbnail_of, warp
from gaitfast.video.masks.windows import Finder, find_people
from gaitfast.video.options import UnusableVideo
from gaitfast.video.sightings import Box, RawSighting

PREVIEW_SECONDS = 4.0
MAX_SAMPLES = 16  # of the preview
SURE = 0.8  # the wholeness from which a sample needs no second look
SEARCH_SECONDS = 0.15  # between searches for newcomers
CROWD = 3  # people, from whom a search waits for the next update, to save time
UPDATE_SECONDS = 0.3
MAX_CANDIDATES = 6  # of a search, the largest
MARGIN = 0.06  # of a person's height, around them, that the scene doesn't learn from
MAX_CHANGED = 0.5  # of the picture; with more, the scene is lost and starts anew
MAX_LOST = 0.3  # of the searches, from which a video with nobody in it is blamed on the camera

CAMERA_MOVES = "the camera moves too much to be followed"

logger = logging.getLogger(__name__)


class BackgroundModel(Finder):
    """Learns the scene from the video's first seconds, or from a clip or a picture of it without people."""

    def __init__(self, empty_scene: PathLike | None = None) -> None:
        self._empty_scene = None if empty_scene is None else Path(empty_scene)
        self.preview_seconds = PREVIEW_SECONDS if empty_scene is None else 0.0
        self._searches, self._updates = Pacer(SEARCH_SECONDS), Pacer(UPDATE_SECONDS)
        self._searched = self._lost = 0
        self._camera: Camera | None = None

    def preview(self, frames: Iterable[Frame]) -> None:
        """A median holds whoever lingers, so it is taken anew without the people.

        They are looked for against the plain median, and then against one that leaves out all that stirs.
        """
        images, covered = _samples(frame.working for frame in frames)
        plain = median(images, covered)
        changes = [cv2.medianBlur(seen.changes(), 3) for seen in _showing(plain, images)]
        stirring = (np.max(changes[max(index - 1, 0) : index + 2], 0) for index in range(len(images)))
        calm = median(
            images, [mask & _calm(part, mask) for mask, part in zip(covered, stirring, strict=True)]
        )
        people = [list[RawSighting]() for _ in images]
        for pixels, step in ((plain, 1), (calm, 1), (calm, -1)):
            boxes: list[Box] = []  # each sample's people say where to look in the next
            scenes = _showing(pixels, images[::step])
            for image, found, scene in zip(images[::step], people[::step], scenes, strict=True):
                if all(raw.wholeness < SURE for raw in found):
                    frame = Frame(0, 0.0, image.shape[:2], image.view)
                    found += find_people(frame, scene.window, boxes + _candidates(scene.changes(), image, []))
                boxes = [raw.extent for raw in found]
        # A sample in which nobody was found may still hold the people of the nearest other one.
        peopled = [index for index, found in enumerate(people) if found] or [0]
        nearest = (min(peopled, key=lambda other: abs(other - index)) for index in range(len(images)))
        vacant = (_vacant(people[index], plain, plain) for index in nearest)
        self._scene = Scene(median(images, list(map(np.bitwise_and, covered, vacant))))

    def find(self, frame: Frame, expected: Sequence[Box]) -> list[RawSighting]:
        pixels, thumbnail = frame.working, thumbnail_of(frame.working)
        is_first = self._camera is None
        if self._camera is None:
            self._camera = Camera(
                thumbnail if self._empty_scene is None else self._read(self._empty_scene, pixels)
            )
        people = np.multiply(expected, len(thumbnail) / len(pixels))
        self._scene.see(pixels, thumbnail, self._camera.follow(thumbnail, people), people)
        if not self._searches.admits(frame.time) or (
            len(expected) >= CROWD and not self._updates.is_due(frame.time)
        ):
            return find_people(frame, self._scene.window, expected)
        changed = self._scene.changes()
        self._searched += 1
        if cv2.countNonZero(changed) > MAX_CHANGED * changed.size:
            if is_first and self._empty_scene:
                raise _another_view(self._empty_scene)
            self._scene, self._lost = Scene(pixels.copy()), self._lost + 1
            return []
        found = find_people(frame, self._scene.window, [*expected, *_candidates(changed, pixels, expected)])
        if self._updates.admits(frame.time):
            self._scene.learn(_vacant(found, pixels, thumbnail))
        return found

    def finish(self, found_anyone: bool) -> None:
        if self._lost <= MAX_LOST * self._searched:
            return
        cure = "Use --masks maskrcnn or --masks detr-sam, which need no background."
        if not found_anyone:
            raise UnusableVideo(CAMERA_MOVES, cure)
        logger.warning("In much of the video %s, so people may be missed. %s", CAMERA_MOVES, cure)

    def _read(self, path: Path, first: np.ndarray) -> np.ndarray:
        """Takes the scene from the file, and returns its thumbnail."""
        if is_image(path):
            try:
                pixels = shrink(decode_frame(read_file(str(path))))
            except UnusableFrame as cause:
                raise UnusableVideo(f"the picture of the background is {cause}", source=path) from cause
        else:
            start = takewhile(lambda frame: frame.time < PREVIEW_SECONDS, read_frames(path))
            pixels = median(*_samples(frame.working for frame in start))
        if pixels.shape != first.shape:
            raise _another_view(path)
        self._scene = Scene(pixels)
        return thumbnail_of(pixels)


def _another_view(path: Path) -> UnusableVideo:
    detail = f"{path} must come from the same camera, in the same place and at the same size."
    return UnusableVideo("the clip of the empty scene shows another view", detail)


def _samples(pictures: Iterable[np.ndarray]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Evenly spaced pictures, each in the view and the light of the first, and the part that each covers."""
    kept, stride, pose = list[tuple[np.ndarray, np.ndarray | None]](), 1, None
    for index, pixels in enumerate(pictures):
        thumbnail = thumbnail_of(pixels)
        if index == 0:
            camera, first = Camera(thumbnail), pixels
        elif (movement := camera.follow(thumbnail)) is not None:
            pose = movement if pose is None else movement @ pose
        if index % stride == 0:
            kept.append((pixels, None if pose is None else np.linalg.inv(enlarged(pose, thumbnail, pixels))))
        if len(kept) > MAX_SAMPLES:
            kept, stride = kept[::2], 2 * stride
    images, black = [warp(pixels, back, first) for pixels, back in kept], np.zeros(first.shape[:2], np.uint8)
    covered = [cv2.inRange(warp(~black, back, black), 255, 255) for _, back in kept]
    return [relit(image, light_change(image, first)) for image in images], covered


def _showing(pixels: np.ndarray, images: Iterable[np.ndarray]) -> Iterator[Scene]:
    scene = Scene(pixels)
    for image in images:
        scene.see(image, thumbnail_of(image), None)
        yield scene


def _calm(changed: np.ndarray, like: np.ndarray) -> np.ndarray:
    """0 where someone may be. Of a walker who stays in one place, little changes but the legs."""
    calm, scale = np.full_like(like, 255), len(like) / len(changed)
    reach = len(changed) // 16 | 1
    near = cv2.dilate(changed, np.ones((reach, reach), np.uint8))
    for outline in cv2.findContours(near, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        x, y, width, height = (round(scale * value) for value in cv2.boundingRect(outline))
        calm[max(y - min(width, height), 0) : y + height, x : x + width] = 0
    return calm


def _candidates(changed: np.ndarray, pixels: np.ndarray, known: Sequence[Box]) -> list[Box]:
    """Around what has changed in the thumbnail, apart from the people who are known."""
    scale = len(pixels) / len(changed)
    changed = cv2.morphologyEx(changed, cv2.MORPH_OPEN, np.ones((3, 2), np.uint8))
    for x1, y1, x2, y2 in np.divide(known, scale).reshape(-1, 4):
        margin = MARGIN * (y2 - y1)
        cv2.rectangle(
            changed, (int(x1 - margin), int(y1 - margin)), (int(x2 + margin), int(y2 + margin)), 0, -1
        )
    blobs = [blob for blob in find_blobs(changed) if scale * blob.height >= 0.7 * MIN_HEIGHT]
    boxes = [(blob.axis - 1, blob.y1, blob.axis + 1, blob.y2) for blob in blobs[:MAX_CANDIDATES]]
    return [(scale * x1, scale * y1, scale * x2, scale * y2) for x1, y1, x2, y2 in boxes]


def _vacant(found: Sequence[RawSighting], pixels: np.ndarray, like: np.ndarray) -> np.ndarray:
    """255 where nobody is, at the size of `like`."""
    vacant, scale = np.full(like.shape[:2], 255, np.uint8), len(like) / len(pixels)
    for raw in found:
        outlines = cv2.findContours(
            raw.mask & 192, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE, offset=raw.origin
        )
        scaled = [(scale * outline).astype(np.int32) for outline in outlines[0]]
        for thickness in (cv2.FILLED, 1 + round(2 * MARGIN * scale * (raw.box[3] - raw.box[1]))):
            cv2.drawContours(vacant, scaled, -1, 0, thickness)
    return vacant
