"""Shows the segmenter a window on each person, and makes sightings of its answers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch

from gaitfast.imaging.align import SOFT_EDGE
from gaitfast.synthetic.scenes import PERSON_HEIGHT, WINDOW, Verdict
from gaitfast.video.frames import Frame
from gaitfast.video.masks.masker import MIN_HEIGHT, Masker
from gaitfast.video.masks.scene import Rect, cut
from gaitfast.video.masks.segmenter import bundled_segmenter
from gaitfast.video.sightings import AT_BORDER, HIDDEN, MERGED, NOT_A_PERSON, Box, RawSighting, overlap

ATTEMPTS = 3  # to fit a window to its person
WINDOWS_A_THREAD = 2
MAX_MISFIT = (0.13, 0.07, 0.12)  # of a window, as the segmenter's `places`
MAX_OVERLAP = 0.55  # of two boxes, from which they hold the same person
MAX_TOUCH = 0.1  # of the boxes of two people in a mask from elsewhere
# Gait models learn from crisp silhouettes, and blurred ones all look alike to them.
_SHARPEN = np.clip(128 + 5 * (np.arange(256) - 120), 0, 255).astype(np.uint8)
_BANDS = 6  # from head to foot, whose colours tell people apart
_FAULTS = {Verdict.NOBODY: NOT_A_PERSON, Verdict.PARTIAL: HIDDEN, Verdict.SEVERAL: MERGED}


class Finder(ABC):
    """What the tracker needs of any source of masks. `Masker` explains the preview."""

    preview_seconds = 0.0

    @abstractmethod
    def preview(self, frames: Iterable[Frame]) -> None: ...

    @abstractmethod
    def find(self, frame: Frame, expected: Sequence[Box]) -> list[RawSighting]:
        """`expected` is where the people of the frame before should be by now."""

    @abstractmethod
    def finish(self, found_anyone: bool) -> None: ...


class MaskerFinder(Finder):
    """Takes a masker's masks as they are. The segmenter only judges them."""

    def __init__(self, masker: Masker) -> None:
        self._masker, self.preview_seconds = masker, masker.preview_seconds

    def preview(self, frames: Iterable[Frame]) -> None:
        self._masker.preview(frames)

    def find(self, frame: Frame, expected: Sequence[Box]) -> list[RawSighting]:
        people = self._masker.find(frame)
        boxes, sightings = people.boxes.tolist(), []
        for index, box in enumerate(boxes):
            rect, edge = _window_on(box, frame), int(SOFT_EDGE * (box[3] - box[1])) + 1
            x, y = box[0] - edge, box[1] - edge
            own = cut(people.masks[index % len(people.masks)], (x, y, box[2] + edge - x, box[3] + edge - y))
            mask, pixels = cut(own, (rect[0] - x, rect[1] - y, *rect[2:])), cut(frame.working, rect)
            (answer,) = _ask([cv2.merge([small := _fitted(mask)] * 3)], [np.zeros((*WINDOW, 3), np.uint8)])
            if any(overlap(box, other) > MAX_TOUCH for other in boxes if other is not box):
                answer = answer._replace(fault=MERGED, wholeness=0.0)
            sightings.append(_sighting(frame, rect, pixels, mask, answer._replace(mask=small)))
        return [raw for raw in sightings if raw]

    def finish(self, found_anyone: bool) -> None:
        self._masker.finish()


def find_people(
    frame: Frame, background: Callable[[Rect], np.ndarray], boxes: Sequence[Box]
) -> list[RawSighting]:
    """Looks at each box, and again where the segmenter says that its person really is."""
    found: list[tuple[float, RawSighting]] = []
    for attempts_left in reversed(range(ATTEMPTS)):
        if not boxes:
            break
        rects, boxes = [_window_on(box, frame) for box in boxes], []
        cuts = [cut(frame.working, rect) for rect in rects]
        answers = _ask([_fitted(pixels) for pixels in cuts], [_fitted(background(rect)) for rect in rects])
        for rect, pixels, answer in zip(rects, cuts, answers, strict=True):
            if answer.fault == NOT_A_PERSON:
                continue
            if attempts_left and (np.abs(answer.place) > MAX_MISFIT).any():
                boxes.append(_box_at(answer.place, rect))
                continue
            mask = cv2.LUT(cv2.resize(answer.mask, rect[2:]), _SHARPEN)
            if raw := _sighting(frame, rect, pixels, mask, answer):
                found.append((np.abs(answer.place).sum() - raw.wholeness, raw))
        boxes = [box for box in boxes if all(overlap(box, raw.extent) < MAX_OVERLAP for _, raw in found)]
    distinct: list[RawSighting] = []
    for _, raw in sorted(found, key=lambda pair: pair[0]):
        if all(overlap(raw.extent, other.extent) < MAX_OVERLAP for other in distinct):
            distinct.append(raw)
    return distinct


class _Answer(NamedTuple):
    mask: np.ndarray  # uint8
    place: np.ndarray
    wholeness: float
    fault: str | None


@torch.inference_mode()
@torch.autocast("cpu", enabled=False)
def _ask(frames: list[np.ndarray], backgrounds: list[np.ndarray]) -> list[_Answer]:
    """On the CPU, where so small a batch takes less time than its way to a GPU and back."""
    threads = torch.get_num_threads()
    # With less work, threads mostly wait for each other, and on a busy machine for many times as long.
    torch.set_num_threads(min(threads, 1 + len(frames) // WINDOWS_A_THREAD))
    try:
        outputs = bundled_segmenter()(*(torch.from_numpy(np.array(each)) for each in (frames, backgrounds)))
        masks = outputs.masks.sigmoid_().mul_(255).round_().byte().numpy()
        beliefs = outputs.verdicts.softmax(1).tolist()
    finally:
        torch.set_num_threads(threads)
    return [
        _Answer(
            mask,
            place,
            p[Verdict.WHOLE],
            None if p[Verdict.WHOLE] > 0.5 else _FAULTS[max(_FAULTS, key=p.__getitem__)],
        )
        for mask, place, p in zip(masks, outputs.places.numpy(), beliefs, strict=True)
    ]


def _window_on(box: Box, frame: Frame) -> Rect:
    x1, y1, x2, y2 = box
    scale = min(max(y2 - y1, MIN_HEIGHT), 1.5 * len(frame.working)) / PERSON_HEIGHT
    height, width = round(scale * WINDOW[0]), round(scale * WINDOW[1])
    return round((x1 + x2 - width) / 2), round((y1 + y2 - height) / 2), width, height


def _box_at(place: np.ndarray, rect: Rect) -> Box:
    """Of a person's usual proportions."""
    unit = rect[3] * PERSON_HEIGHT / WINDOW[0]
    across, down, size = place.tolist()
    x, y = rect[0] + rect[2] / 2 + unit * across, rect[1] + rect[3] / 2 + unit * down
    half = unit * math.exp(size) / 2
    return x - 0.4 * half, y - half, x + 0.4 * half, y + half


def _fitted(window: np.ndarray) -> np.ndarray:
    """A large window goes by way of twice the size, which is nearly as smooth as INTER_AREA, and faster."""
    if len(window) > 2 * WINDOW[0]:
        window = cv2.resize(window, (2 * WINDOW[1], 2 * WINDOW[0]))
    return cv2.resize(window, WINDOW[::-1])


def _look(frame: Frame, pixels: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Colours are measured against the frame's brightness, so that flicker leaves them alone."""
    weights = mask.reshape(_BANDS, 1, -1) / np.float32(255)
    areas = weights.sum(2)
    colours = (weights @ pixels.reshape(_BANDS, -1, 3).astype(np.float32))[:, 0] / (areas + 0.01)
    return np.hstack([colours / (colours + frame.brightness + 20), areas])


def _sighting(
    frame: Frame, rect: Rect, pixels: np.ndarray, mask: np.ndarray, answer: _Answer
) -> RawSighting | None:
    """From the frame and the mask in a window. None if the mask is blank."""
    x, y, width, height = cv2.boundingRect(mask & 128)
    if height < MIN_HEIGHT / 2:
        return None
    x1, y1, x2, y2 = box = rect[0] + x, rect[1] + y, rect[0] + x + width, rect[1] + y + height
    rows, columns = frame.working.shape[:2]
    if min(x1, y1, columns - x2, rows - y2) <= 0:
        answer = answer._replace(fault=AT_BORDER, wholeness=0.0)
    edge = int(SOFT_EDGE * height) + 1
    left, top = max(x - edge, 0), max(y - edge, 0)
    part, origin = np.s_[top : y + height + edge, left : x + width + edge], (rect[0] + left, rect[1] + top)
    look = np.zeros((_BANDS, 4)) if answer.fault else _look(frame, _fitted(pixels), answer.mask)
    body = look, origin, mask[part].copy(), pixels[part].copy()
    return RawSighting(
        frame.index, frame.time, box, _box_at(answer.place, rect), *body, answer.fault, answer.wholeness
    )
