"""Holds a track's latest frames until enough have followed to smooth, align and judge them."""

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from gaitfast.imaging.align import MIN_FRAMES, Cutout, crop_cutouts
from gaitfast.imaging.bodies import NEIGHBOURS, find_bodies
from gaitfast.ops.native import native
from gaitfast.video.figures import Figure
from gaitfast.video.judging import faultless, fit_lines, motion_faults, outlier_faults, shape_faults
from gaitfast.video.sightings import FROM_ALIGNMENT, HIDDEN, MERGED, SMALL, STILL, Box, Sighting

BURST = 32  # frames that are judged at once, with NEIGHBOURS more on either side
MIN_HEIGHT = 32  # working pixels
MAX_MENDING = 0.08  # of the height; where more is missing, so is the head or a shin
CROP_SMOOTHING = 0.04  # seconds: evens out the pixel grid, and keeps the bounce of each step
BOX_SMOOTHING = 0.15
MAX_HELD = 1000  # sightings of something that hasn't yet proved to be a person


@dataclass
class Moment:
    frame: int
    time: float
    box: Box
    figure: Figure | None  # only where there is no fault
    fault: str | None


class Footage:
    """Gives out a track's sightings once it has shown a person. It then takes the next of `numbers`."""

    def __init__(self, numbers: Iterator[int], shape: tuple[int, ...], scale: np.ndarray) -> None:
        self.number: int | None = None
        self.faults: Counter[str | None] = Counter()
        self._numbers, self._shape, self._scale = numbers, shape, scale
        self._moments: list[Moment] = []
        self._done = 0  # of the moments, which stay as the neighbours of later ones
        self._held: deque[Sighting] = deque(maxlen=MAX_HELD)
        self._personlike = 0

    def add(self, moment: Moment) -> list[Sighting]:
        self._moments.append(moment)
        if len(self._moments) < self._done + BURST + NEIGHBOURS:
            return []
        sightings = self._release(self._done + BURST)
        self._moments, self._done = self._moments[-2 * NEIGHBOURS :], NEIGHBOURS
        return sightings

    def finish(self, *, held_two: bool = False) -> list[Sighting]:
        if held_two:
            self._moments = [replace(moment, figure=None, fault=MERGED) for moment in self._moments]
        if self._personlike + len(self._moments) < MIN_FRAMES:  # a flicker
            self.faults.update(moment.fault for moment in self._moments)
            return []
        sightings = self._release(len(self._moments))
        return [*sightings[:-1], replace(sightings[-1], last=True)] if sightings else []

    def _release(self, end: int) -> list[Sighting]:
        moments = self._moments
        times = np.array([moment.time for moment in moments])
        boxes = fit_lines(times, np.array([moment.box for moment in moments]), BOX_SMOOTHING)[0]
        boxes = (boxes.clip(0, np.tile(self._shape[::-1], 2)) * self._scale).tolist()
        judged = self._judge()
        for index in range(self._done, end):
            moment = moments[index]
            crop, mask, fault = judged.get(index, (None, None, moment.fault))
            self.faults[fault] += 1
            self._personlike += index in judged and fault in (None, STILL, MERGED)
            self._held.append(Sighting(0, moment.frame, moment.time, tuple(boxes[index]), crop, mask, fault))
        if self._personlike < MIN_FRAMES:
            return []
        self.number = self.number or next(self._numbers)
        sightings = [replace(sighting, track=self.number) for sighting in self._held]
        self._held.clear()
        return sightings

    def _judge(self) -> dict[int, tuple[np.ndarray | None, np.ndarray | None, str | None]]:
        """The crop, the mask and the fault of each moment that has a figure, by its index."""
        figures = {index: moment.figure for index, moment in enumerate(self._moments) if moment.figure}
        if not figures:
            return {}
        times = np.array([self._moments[index].time for index in figures])
        boxes, faults = _locate(list(figures.values()), self._shape)
        if (is_whole := faultless(faults)).any():
            boxes[is_whole] = fit_lines(times[is_whole], boxes[is_whole], CROP_SMOOTHING)[0]
        masks, crops = crop_cutouts(
            [
                Cutout(figure.mask, figure.pixels, tuple(box - np.tile(figure.origin, 2)))
                for figure, box in zip(figures.values(), boxes, strict=True)
            ]
        )
        assert crops is not None
        masks = masks[:, 0]
        faults[is_whole] = outlier_faults(times[is_whole], masks[is_whole], shape_faults(masks[is_whole]))
        if (is_whole := faultless(faults)).any():
            faults[is_whole] = motion_faults(times[is_whole], boxes[is_whole], masks[is_whole])
        return {
            index: (None, None, fault) if fault else (crop, mask, None)
            for index, crop, mask, fault in zip(figures, crops, masks, faults, strict=True)
        }


def _locate(figures: list[Figure], shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The boxes that `prepare` would give these figures, and their faults."""
    bodies = find_bodies(
        [native.label_runs(figure.mask) for figure in figures],
        np.array([figure.origin for figure in figures]),
        np.tile(shape, (len(figures), 1)),
    )
    faults = np.array([FROM_ALIGNMENT[fault] for fault in bodies.faults], object)
    seen = np.array([figure.box for figure in figures])
    heights = bodies.boxes[:, 3] - bodies.boxes[:, 1]
    faults[seen[:, 3] - seen[:, 1] < (1 - MAX_MENDING) * heights] = HIDDEN
    faults[heights < MIN_HEIGHT] = SMALL
    return np.where(faultless(faults)[:, None], bodies.boxes, seen), faults
