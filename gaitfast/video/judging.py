"""Aligns a track's sightings, and decides from the aligned masks which of them show one person walking.

Lengths are shares of the height, which is a mask's 64 rows.
"""

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gaitfast.imaging.align import MIN_FRAMES, Cutout, crop_cutouts
from gaitfast.imaging.bodies import NEIGHBOURS, find_bodies
from gaitfast.ops.native import native
from gaitfast.video.sightings import (
    FROM_ALIGNMENT,
    HIDDEN,
    MERGED,
    NOT_A_PERSON,
    RIGID,
    SMALL,
    STILL,
    RawSighting,
    Sighting,
)

BURST = 32  # frames that are judged at once, with NEIGHBOURS more on either side
MIN_HEIGHT = 32  # working pixels
MAX_MENDING = 0.08  # of the height; where more is missing, so is the head or a shin
CROP_SMOOTHING = 0.04  # seconds: evens out the pixel grid, and keeps the bounce of each step
BOX_SMOOTHING = 0.15
MAX_HELD = 1000  # sightings of something that hasn't yet proved to be a person

FILL_RANGE = (0.085, 0.33)  # of the mask's square
MAX_PAIR_FILL = 0.62
MAX_GAPS = 0.2  # of the rows between head and ankles, that are empty
MAX_HEAD_WIDTH = 0.235
MAX_HEAD_OFFSET = 0.13  # from the centre of mass
MAX_CHEST_WIDTH = 0.43
BUST_HEAD_WIDTH, BUST_SHIN_WIDTH = 0.195, 0.28  # an upper body, scaled up as if it were whole, exceeds both
# Two people, one above the other, stay under all of these.
STACK_HEAD_WIDTH, STACK_CHEST_WIDTH, STACK_FILL = 0.095, 0.15, 0.135
NEIGHBOUR_SECONDS = 0.5
MAX_UNLIKENESS = 0.16
MIN_SOUND_SHARE, MAX_MERGED_SHARE = 0.5, 0.3
MIN_SPEED = 0.15  # heights a second; a walker makes 0.75
MIN_GROWTH = 0.04  # of the height in a second, for someone who walks toward the camera or away
STEP_SECONDS = 0.45
MIN_STRIDE = 0.012  # how much the legs' picture changes in a step of anyone who travels
MIN_STRIDE_IN_PLACE = 0.05

_HEAD, _SKULL, _CHEST, _LEGS, _SHINS = slice(1, 7), slice(3, 7), slice(13, 26), slice(40, 64), slice(48, 58)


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

    def finish(self, *, held_two: bool = False) -> list[Sighting]:
        if held_two:
            self._recent = [replace(raw, fault=MERGED) for raw in self._recent]
        if self._personlike + len(self._recent) < MIN_FRAMES:  # a flicker
            self.faults.update(raw.fault for raw in self._recent)
            return []
        sightings = self._release(len(self._recent))
        return [*sightings[:-1], replace(sightings[-1], last=True)] if sightings else []

    def _release(self, end: int) -> list[Sighting]:
        times = np.array([raw.time for raw in self._recent])
        boxes = _fit_lines(times, np.array([raw.box for raw in self._recent]), BOX_SMOOTHING)[0]
        boxes = (boxes.clip(0, np.tile(self._shape[::-1], 2)) * self._scale).tolist()
        judged = self._judge()
        for index in range(self._done, end):
            raw = self._recent[index]
            crop, mask, fault = judged.get(index, (None, None, raw.fault))
            self.faults[fault] += 1
            self._personlike += index in judged and fault in (None, STILL, MERGED)
            self._held.append(Sighting(0, raw.frame, raw.time, tuple(boxes[index]), crop, mask, fault))
        if self._personlike < MIN_FRAMES:
            return []
        self.number = self.number or next(self._numbers)
        sightings = [replace(sighting, track=self.number) for sighting in self._held]
        self._held.clear()
        return sightings

    def _judge(self) -> dict[int, tuple[np.ndarray | None, np.ndarray | None, str | None]]:
        """The crop, the mask and the fault of each sighting that has no fault yet, by its index."""
        sound = {index: raw for index, raw in enumerate(self._recent) if not raw.fault}
        if not sound:
            return {}
        times = np.array([raw.time for raw in sound.values()])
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
        faults[is_whole] = _outlier_faults(times[is_whole], masks[is_whole], _shape_faults(masks[is_whole]))
        if (is_whole := _faultless(faults)).any():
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


def _shape_faults(masks: np.ndarray) -> np.ndarray:
    """For each of uint8 `[T, 64, 64]`, None or why it isn't one whole person."""
    solid = masks >= 128
    widths = solid.mean(2)
    fill = widths.mean(1)
    skull, chest, shins = (widths[:, rows].mean(1) for rows in (_SKULL, _CHEST, _SHINS))
    head = solid[:, _HEAD].sum(1) >= 2
    left, right = head.argmax(1) / 64, 1 - head[:, ::-1].argmax(1) / 64
    is_odd_headed = (right - left > MAX_HEAD_WIDTH) | (np.abs((left + right) / 2 - 0.5) > MAX_HEAD_OFFSET)
    is_broad = is_odd_headed | (fill > FILL_RANGE[1]) | (chest > MAX_CHEST_WIDTH)
    has_shoulders = skull < 0.9 * chest
    is_stack = (fill < STACK_FILL) & (skull < STACK_HEAD_WIDTH) & (chest < STACK_CHEST_WIDTH)
    rules = (
        (is_broad & has_shoulders & (fill < MAX_PAIR_FILL), MERGED),
        (is_broad | (fill < FILL_RANGE[0]), NOT_A_PERSON),
        ((widths[:, 8:56] < 0.02).mean(1) > MAX_GAPS, HIDDEN),
        (is_stack | _has_two_heads(solid), MERGED),
        ((skull > BUST_HEAD_WIDTH) & (shins > BUST_SHIN_WIDTH), HIDDEN),
    )
    faults = np.full(len(masks), None)
    for applies, fault in reversed(rules):  # the first that applies counts
        faults[applies] = fault
    return faults


def _has_two_heads(solid: np.ndarray) -> np.ndarray:
    rows = solid[:, 2:12]
    thick = rows[..., :-2] & rows[..., 1:-1] & rows[..., 2:]
    runs = (thick[..., 1:] & ~thick[..., :-1]).sum(2)
    span = 1 - (rows.argmax(2) + rows[..., ::-1].argmax(2)) / 64  # a hole in one head makes two runs too
    return ((runs >= 2) & (span > BUST_HEAD_WIDTH)).sum(1) >= 2


def _outlier_faults(times: np.ndarray, masks: np.ndarray, faults: np.ndarray) -> np.ndarray:
    """Adds to `_shape_faults` the frames that pass by chance, or whose trunk is unlike its neighbours'."""
    is_sound = _faultless(faults)
    if is_sound.any():
        near = _nearness(times, NEIGHBOUR_SECONDS)
        trunks = masks[:, : _LEGS.start].reshape(len(masks), -1).astype(np.float32)
        sound = (near * is_sound).astype(np.float32)
        usual = sound @ trunks / (sound.sum(1, keepdims=True) + 1e-9)
        unlike = 1 - 2 * (trunks * usual).sum(1) / ((trunks**2).sum(1) + (usual**2).sum(1) + 1)
        faults = np.where(is_sound & (unlike > MAX_UNLIKENESS), HIDDEN, faults)
        is_doubted = (sound.sum(1) < MIN_SOUND_SHARE) | (near @ (faults == MERGED) > MAX_MERGED_SHARE)
        if (is_chance := is_sound & is_doubted).any():
            faults[is_chance] = Counter(faults[~is_sound]).most_common(1)[0][0]
    return faults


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
