"""Aligns a track's sightings, and decides in which of them the person walks."""

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gaitfast.imaging.align import MIN_FRAMES, Cutout, crop_cutouts
from gaitfast.imaging.bodies import NEIGHBOURS, find_bodies
from gaitfast.ops.native import native
from gaitfast.video.sightings import FROM_ALIGNMENT, HIDDEN, RIGID, SMALL, STILL, RawSighting, Sighting

BURST = 32  # frames that are judged at once, with NEIGHBOURS more on either side
MIN_HEIGHT = 32  # working pixels
MIN_WHOLENESS = 0.55
MAX_MENDING = 0.08  # of the height; where more is missing, so is the head or a shin
VERDICT_SMOOTHING = 0.1  # seconds: one frame alone can't tell a slim profile from half a person
CROP_SMOOTHING = 0.04  # seconds: evens out the pixel grid, and keeps the bounce of each step
BOX_SMOOTHING = 0.15
MAX_HELD = 1000  # sightings of something that hasn't yet proved to be a person

MIN_SPEED = 0.15  # heights a second; a walker makes 0.75
MIN_GROWTH = 0.04  # of the height in a second, for someone who walks toward the camera or away
STEP_SECONDS = 0.45
MIN_STRIDE = 0.012  # how much the legs' picture changes in a step of anyone who travels
MIN_STRIDE_IN_PLACE = 0.05

_LEGS = slice(40, 64)  # rows of a mask


class Judge:
    """Holds a track's latest sightings until enough have followed to smooth, align and judge them.

    It gives them out once the track has shown a person. The track then takes the next of `numbers`.
    """

    def __init__(self, numbers: Iterator[int], shape: tuple[int, ...], scale: np.ndarray) -> None:
        self.number: int | None = None
        self.faults: Counter[str | None] = Counter()
        self._numbers, self._shape, self._scale = numbers, shape, scale
        self._recent: list[RawSighting] = []
        self._done = 0  # of the recent ones, which stay as the neighbours of later ones
        self._held: deque[Sighting] = deque(maxlen=MAX_HELD)
        self._personlike = 0

    def add(self, raw: RawSighting) -> list[Sighting]:
        self._recent.append(raw)
        if len(self._recent) < self._done + BURST + NEIGHBOURS:
            return []
        sightings = self._release(self._done + BURST)
        self._recent, self._done = self._recent[-2 * NEIGHBOURS :], NEIGHBOURS
        return sightings

    def finish(self) -> list[Sighting]:
        if self._personlike + len(self._recent) < MIN_FRAMES:  # a flicker
            self.faults.update(raw.fault for raw in self._recent)
            return []
        sightings = self._release(len(self._recent))
        return [*sightings[:-1], replace(sightings[-1], last=True)] if sightings else []

    def _release(self, end: int) -> list[Sighting]:
        times = np.array([raw.time for raw in self._recent])
        boxes = _fit_lines(times, np.array([raw.box for raw in self._recent]), BOX_SMOOTHING)[0]
        boxes = (boxes.clip(0, np.tile(self._shape[::-1], 2)) * self._scale).tolist()
        judged = self._judge(times)
        for index in range(self._done, end):
            raw = self._recent[index]
            crop, mask, fault = judged.get(index, (None, None, raw.fault or HIDDEN))
            self.faults[fault] += 1
            self._personlike += index in judged and fault in (None, STILL)
            self._held.append(Sighting(0, raw.frame, raw.time, tuple(boxes[index]), crop, mask, fault))
        if self._personlike < MIN_FRAMES:
            return []
        self.number = self.number or next(self._numbers)
        sightings = [replace(sighting, track=self.number) for sighting in self._held]
        self._held.clear()
        return sightings

    def _judge(self, times: np.ndarray) -> dict[int, tuple[np.ndarray | None, np.ndarray | None, str | None]]:
        """The crop, the mask and the fault of each sighting that shows one whole person, by its index."""
        beliefs = np.array([raw.wholeness for raw in self._recent])
        weights = _nearness(times, VERDICT_SMOOTHING) * (beliefs > 0)
        is_sound = (beliefs > 0) & (weights @ beliefs > MIN_WHOLENESS * weights.sum(1))
        sound = {index: self._recent[index] for index in np.flatnonzero(is_sound).tolist()}
        if not sound:
            return {}
        times = times[is_sound]
        boxes, faults = _locate(list(sound.values()), self._shape)
        if (is_whole := _faultless(faults)).any():
            boxes[is_whole] = _fit_lines(times[is_whole], boxes[is_whole], CROP_SMOOTHING)[0]
        masks, crops = crop_cutouts(
            [
                Cutout(raw.mask, raw.pixels, tuple(box - np.tile(raw.origin, 2)))
                for raw, box in zip(sound.values(), boxes, strict=True)
            ]
        )
        assert crops is not None
        masks = masks[:, 0]
        if is_whole.any():
            faults[is_whole] = _motion_faults(times[is_whole], boxes[is_whole], masks[is_whole])
        return {
            index: (None, None, fault) if fault else (crop, mask, None)
            for index, crop, mask, fault in zip(sound, crops, masks, faults, strict=True)
        }


def _locate(sound: list[RawSighting], shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The boxes that `prepare` would give these sightings, and their faults."""
    bodies = find_bodies(
        [native.label_runs(raw.mask) for raw in sound],
        np.array([raw.origin for raw in sound]),
        np.tile(shape, (len(sound), 1)),
    )
    faults = np.array([FROM_ALIGNMENT[fault] for fault in bodies.faults], object)
    seen = np.array([raw.box for raw in sound])
    heights = bodies.boxes[:, 3] - bodies.boxes[:, 1]
    faults[seen[:, 3] - seen[:, 1] < (1 - MAX_MENDING) * heights] = HIDDEN
    faults[heights < MIN_HEIGHT] = SMALL
    return np.where(_faultless(faults)[:, None], bodies.boxes, seen), faults


def _faultless(faults: np.ndarray) -> np.ndarray:
    return ~faults.astype(bool)


def _motion_faults(times: np.ndarray, boxes: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """For each frame, None or why it isn't walking. `boxes` are the alignment's."""
    heights = boxes[:, 3] - boxes[:, 1]
    places = np.column_stack([boxes[:, 0] + heights / 2, boxes[:, 3], heights])
    across, down, growth = (_fit_lines(times, places, 0.3)[1] / heights[:, None]).T
    travels = (np.hypot(across, down) > MIN_SPEED) | (np.abs(growth) > MIN_GROWTH)
    stride = _strides(times, masks[:, _LEGS])
    faults = np.full(len(times), None)
    faults[~travels & (stride < MIN_STRIDE_IN_PLACE)] = STILL
    faults[travels & (stride < MIN_STRIDE)] = RIGID if stride.max() < MIN_STRIDE_IN_PLACE else STILL
    return faults


def _fit_lines(times: np.ndarray, values: np.ndarray, seconds: float) -> tuple[np.ndarray, np.ndarray]:
    """Smoothed `values` `[T, N]` and their slopes, from a line through the frames within about `seconds`."""
    lags = times - times[:, None]
    weights = _nearness(times, seconds)
    mean_lag = (weights * lags).sum(1, keepdims=True)
    lags -= mean_lag
    slopes = (weights * lags) @ values / ((weights * lags**2).sum(1, keepdims=True) + 1e-9)
    return weights @ values - slopes * mean_lag, slopes


def _nearness(times: np.ndarray, seconds: float) -> np.ndarray:
    """`[T, T]`: each row weighs the frames around its own, and sums to 1."""
    weights = np.exp(-0.5 * ((times - times[:, None]) / seconds) ** 2)
    return weights / weights.sum(1, keepdims=True)


def _strides(times: np.ndarray, legs: np.ndarray) -> np.ndarray:
    """How much the legs change within a step before each frame and within one after it: the lesser."""
    pictures = legs.reshape(len(legs), -1).astype(np.float32)
    products = pictures @ pictures.T
    energy = products.diagonal()
    change = 1 - 2 * products / (energy + energy[:, None] + 1)
    lags = times - times[:, None]
    sides = []
    for lag in (lags, -lags):
        is_near = (lag > 0) & (lag <= STEP_SECONDS)
        is_covered = (lag * is_near).max(1) >= 0.7 * STEP_SECONDS
        sides.append(np.where(is_covered, (change * is_near).max(1), np.inf))
    lesser = np.minimum(*sides)
    return np.where(np.isfinite(lesser), lesser, (change * (np.abs(lags) <= 2 * STEP_SECONDS)).max(1))
