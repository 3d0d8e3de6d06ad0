"""Links sightings from frame to frame by their place, size and colours.

When in doubt a track ends and another begins: a broken track costs some frames, and one that passes to
another person gives a wrong name. Lengths are shares of a person's height.
"""

import math
import operator
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from gaitfast.video.sightings import MERGED, Box, RawSighting, overlap

MAX_GAP_SECONDS = 1.2  # that a track waits for its person to be seen whole and alone again
LOST_SECONDS = 0.25  # without any sighting, after which the person's place is no longer searched
SPEED_SECONDS, LOOK_SECONDS = 0.4, 1.0  # over which each is averaged
# A match costs 1 for each of these that it is off by. It is refused from MAX_COST on.
PLACE_ERROR = 0.2
PLACE_ERROR_A_SECOND = 0.35  # more, for each second without a sighting
HEIGHT_ERROR = 0.2
LOOK_ERROR = 0.04  # root mean square of colours from 0 to 1
MAX_COST = 3.5
MIN_LEAD = 0.8  # by which a track that comes back must beat any other pairing
MIN_OVERLAP = 0.3  # of a track's box and a sighting, from which its person is in the sighting
SETTLING_FRAMES = 4  # whole ones. Until then a track gives way to an older one that wants its person back.


class Trail:
    """What the tracker remembers of one person, to find them in the next frame."""

    def __init__(self, raw: RawSighting) -> None:
        self.last = raw
        self.whole_frames = 0
        self._look = raw.look
        self._born = self._whole = self._moved = raw.time
        self._box, self._velocity = np.array(raw.extent, float), np.zeros(2)

    @property
    def is_settled(self) -> bool:
        return self.whole_frames >= SETTLING_FRAMES

    def box_at(self, time: float) -> Box:
        x1, y1, x2, y2 = self._box.tolist()
        x, y = (self._velocity * (time - self._moved)).tolist()
        return x1 + x, y1 + y, x2 + x, y2 + y

    def cost(self, raw: RawSighting, expected: Box) -> float:
        x1, y1, x2, y2 = map(operator.sub, raw.extent, expected)
        height = expected[3] - expected[1]
        leeway = PLACE_ERROR + PLACE_ERROR_A_SECOND * (raw.time - self._moved)
        cost = math.hypot(x1 + x2, y1 + y2) / (2 * height * leeway) + abs(y2 - y1) / (height * HEIGHT_ERROR)
        if cost >= MAX_COST or not self.is_settled:
            return min(cost, MAX_COST)
        weights = np.minimum(raw.look[:, 3], self._look[:, 3])
        squares = np.square(raw.look - self._look)[:, :3].sum(1) / 3
        return min(cost + math.sqrt(squares @ weights / (weights.sum() + 1)) / LOOK_ERROR, MAX_COST)

    def follow(self, raw: RawSighting) -> None:
        self.last = raw
        if raw.fault == MERGED and self.is_settled:  # it may be the other one, so the track keeps its course
            return
        error = np.subtract(raw.extent, self.box_at(raw.time))
        span = max(raw.time - self._moved, min(raw.time - self._born, SPEED_SECONDS), 0.1)
        self._velocity += (error[:2] + error[2:]) / (2 * span)
        self._box, self._moved = np.array(raw.extent, float), raw.time
        if raw.fault is None:
            self.whole_frames += 1
            share = max(min((raw.time - self._whole) / LOOK_SECONDS, 0.3), 1 / self.whole_frames)
            self._look = self._look + share * (raw.look - self._look)
            self._whole = raw.time

    def has_ended(self, time: float) -> bool:
        if not self.is_settled:
            return time - self.last.time > LOST_SECONDS
        return time - self._whole > MAX_GAP_SECONDS


class Tracker:
    def __init__(self) -> None:
        self.trails: list[Trail] = []
        self._time = -math.inf  # of the frame before

    def expected(self, time: float) -> list[Box]:
        return [trail.box_at(time) for trail in self.trails if time - trail.last.time <= LOST_SECONDS]

    def step(self, found: list[RawSighting], time: float) -> tuple[dict[Trail, RawSighting], list[Trail]]:
        """The sighting of each track that is in this frame, and the tracks that have ended."""
        expected = {trail: trail.box_at(time) for trail in self.trails}
        settled = [trail for trail in self.trails if trail.is_settled]
        near = [expected[trail] for trail in settled if trail.last.time == self._time]
        found = [_shared(raw) if _count_in(raw, near) > 1 else raw for raw in found]
        sightings: dict[Trail, RawSighting] = {}
        for trails, lead in (  # those who were seen whole just now choose first, and new tracks last
            ([trail for trail in settled if trail.last.time == self._time and not trail.last.fault], 0),
            (settled, MIN_LEAD),
            ([trail for trail in self.trails if not trail.is_settled], 0),
        ):
            whole = [raw for raw in found if raw.fault is None and raw not in sightings.values()]
            sightings |= _match(whole, {t: expected[t] for t in trails if t not in sightings}, lead)
        for trail in sorted(self.trails, key=lambda trail: not trail.is_settled):
            if trail not in sightings and (raw := _faulty(found, trail, expected[trail], sightings.values())):
                sightings[trail] = raw
        sightings |= {Trail(raw): raw for raw in found if raw not in sightings.values()}
        self.trails, self._time = list(dict.fromkeys([*self.trails, *sightings])), time
        for trail, raw in sightings.items():
            trail.follow(raw)
            if raw.fault == MERGED and not raw.wholeness:
                sightings[trail] = replace(raw, box=trail.box_at(time))
        ended = [trail for trail in self.trails if trail.has_ended(time)]
        self.trails = [trail for trail in self.trails if trail not in ended]
        return sightings, ended


def _count_in(raw: RawSighting, boxes: list[Box]) -> int:
    return sum(overlap(raw.extent, box) >= MIN_OVERLAP for box in boxes)


def _shared(raw: RawSighting) -> RawSighting:
    """One person may hide another entirely, which only the tracks can know."""
    return replace(raw, fault=MERGED, wholeness=0.0)


def _match(whole: list[RawSighting], expected: dict[Trail, Box], lead: float) -> dict[Trail, RawSighting]:
    if not (whole and expected):
        return {}
    trails = list(expected)
    costs = np.array([[trail.cost(raw, box) for raw in whole] for trail, box in expected.items()])
    return {
        trails[row]: whole[column]
        for row, column in zip(*_assign(costs), strict=True)
        if costs[row, column] < MAX_COST and (not lead or _lead(costs, row, column) >= lead)
    }


def _faulty(
    found: list[RawSighting], trail: Trail, expected: Box, taken: Collection[RawSighting]
) -> RawSighting | None:
    """The sighting with a fault where this track should be. People who were seen apart may share one."""
    free = [
        raw for raw in found if raw.fault and (raw not in taken or (raw.fault == MERGED and trail.is_settled))
    ]
    best = max(free, key=lambda raw: overlap(raw.extent, expected), default=None)
    return best if best and overlap(best.extent, expected) >= MIN_OVERLAP else None


def _assign(costs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if 1 in costs.shape:  # one walker alone is spared SciPy's slow import
        return tuple(np.array(np.unravel_index([costs.argmin()], costs.shape)))
    from scipy.optimize import linear_sum_assignment

    return linear_sum_assignment(costs)


def _lead(costs: np.ndarray, row: int, column: int) -> float:
    """How much dearer the best assignment without this pair is."""
    without = costs.copy()
    without[row, column] = MAX_COST
    return without[_assign(without)].sum() - costs[_assign(costs)].sum()
