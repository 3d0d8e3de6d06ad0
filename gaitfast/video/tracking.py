"""Links sightings from frame to frame by their place, size and colours.

When in doubt a track ends and another begins: a broken track costs some frames, and one that passes to
another person gives a wrong name. Lengths are shares of a person's height.
"""

import math
from dataclasses import replace

import numpy as np

from gaitfast.video.sightings import HIDDEN, MERGED, Box, RawSighting

MAX_GAP_SECONDS = 2.5  # that a track waits for its person to be seen alone again
SETTLING_SECONDS = 0.4  # until a track knows its person's size and speed
# A match costs 1 for each of these that it is off by. It is refused from MAX_COST on.
PLACE_ERROR = 0.2
PLACE_ERROR_A_SECOND = 0.35  # more, for each second without a sighting
HEIGHT_ERROR = 0.2
LOOK_ERROR = 0.055  # root mean square of colours from 0 to 1
MAX_COST = 3.5
MIN_LEAD = 0.8  # by which a track that comes back must beat any other pairing
MAX_UNLIKENESS = 0.15  # beyond which a sighting shows someone else too
MAX_RETURN_UNLIKENESS = 0.1  # the same, after the person was out of sight
MIN_LOOK_LEAD = 0.03  # over every other missing track, for someone who returns at an unexpected place
MAX_RETURN_OFFSET = 0.3
MIN_COVER = 0.35  # of a track's box inside a sighting that hides it
HEIGHT_RANGE = (0.85, 1.17)  # of the usual, outside which a sighting isn't the person whole and alone
MAX_GROWTH = 0.1  # by which that range widens, for each second unseen
FILL_RANGE = (0.62, 1.42)  # area over height squared


class Trail:
    """What the tracker remembers of one person, to find them in the next frame."""

    def __init__(self, raw: RawSighting, time: float) -> None:
        self.born = self.seen = self.moved = time  # `seen` whole and alone, or not known to be otherwise
        self.is_in_view = True
        self.held_two = False
        self._centre, self._size, self._velocity = _centre(raw.box), _size(raw.box), 0j  # each x + iy
        self._fill, self._look = _fill(raw), raw.look
        self._whole_since = math.inf if raw.fault else time

    @property
    def is_settled(self) -> bool:
        return self.seen - self._whole_since >= SETTLING_SECONDS

    def box_at(self, time: float) -> Box:
        centre, half = self._centre + self._velocity * (time - self.moved), self._size / 2
        return (
            centre.real - half.real,
            centre.imag - half.imag,
            centre.real + half.real,
            centre.imag + half.imag,
        )

    def cost(self, raw: RawSighting, expected: Box, time: float) -> float:
        if abs(raw.box[0] - expected[0]) > 2 * self._size.imag:
            return MAX_COST
        cost = _offset(raw.box, expected) / (PLACE_ERROR + PLACE_ERROR_A_SECOND * (time - self.moved))
        if cost >= MAX_COST:
            return MAX_COST
        resizing = abs(math.log(_height(raw.box) / _height(expected)))
        if self.is_in_view and (raw.fault or not self.is_settled):
            return min(cost + resizing, MAX_COST)
        return min(cost + resizing / HEIGHT_ERROR + self.unlikeness(raw) / LOOK_ERROR, MAX_COST)

    def follow(self, raw: RawSighting, time: float) -> str | None:
        """Moves on to the sighting, and says what is wrong with it."""
        fault = raw.fault or self._misfit(raw, time)
        elapsed, was_in_view = time - self.moved, self.is_in_view
        error = _centre(raw.box) - self._centre - self._velocity * elapsed
        if fault != MERGED:  # the middle of two people says little about either
            self._velocity += error / max(elapsed, min(time - self.born, 0.4))
        self._centre, self.moved, self.is_in_view = _centre(raw.box), time, True
        if fault in (MERGED, HIDDEN) and self.is_settled:
            return fault
        self.seen = time
        if fault is None:
            self._whole_since = min(self._whole_since, time)
        quick, slow = (1 - math.exp(-elapsed / lag) for lag in (0.15, min(time - self.born, 1.0)))
        if not (self.is_settled and was_in_view) or fault:
            quick = 1.0
        self._size += quick * (_size(raw.box) - self._size)
        if not (fault and self.is_settled):
            slow = slow if self.is_settled else 0.5
            self._fill += slow * (_fill(raw) - self._fill)
            self._look = self._look + slow * (raw.look - self._look)
        return fault

    def _misfit(self, raw: RawSighting, time: float) -> str | None:
        if not self.is_settled:
            return None
        height = _height(raw.box) / self._size.imag
        fill = _fill(raw) / self._fill
        leeway = 1 + MAX_GROWTH * (time - self.seen)
        if height < HEIGHT_RANGE[0] / leeway or fill < FILL_RANGE[0]:
            return HIDDEN
        if height > HEIGHT_RANGE[1] * leeway or fill > FILL_RANGE[1]:
            return MERGED
        most = MAX_UNLIKENESS if self.seen == self.moved and self.is_in_view else MAX_RETURN_UNLIKENESS
        return MERGED if self.unlikeness(raw) > most else None

    def unlikeness(self, raw: RawSighting) -> float:
        weights = np.minimum(raw.look[3], self._look[3]) ** 2
        return math.sqrt(
            (np.square(raw.look[:3] - self._look[:3]) @ weights).sum() / (3 * weights.sum() + 1e-9)
        )


class Tracker:
    def __init__(self) -> None:
        self.trails: list[Trail] = []

    def step(self, found: list[RawSighting], time: float) -> tuple[dict[Trail, RawSighting], list[Trail]]:
        """The sighting of each track that is in this frame, and the tracks that ended before it."""
        expected = {trail: trail.box_at(time) for trail in self.trails}
        owners = self._match(found, expected, time)
        occupants = self._occupants(found, owners, expected)
        crowds = {index: trails for index, trails in occupants.items() if len(trails) > 1}
        self._end_pairs(found, owners, crowds, expected)
        ended = [trail for trail in self.trails if self._has_ended(trail, trail in owners.values(), time)]
        self.trails = [trail for trail in self.trails if trail not in ended]
        sightings: dict[Trail, RawSighting] = {}
        in_view = set()
        for index, raw in enumerate(found):
            members = [trail for trail in crowds.get(index, []) if trail not in ended]
            owner = owners.get(index)
            if members:  # each is taken to be where it is expected
                sightings |= {trail: replace(raw, box=expected[trail], fault=MERGED) for trail in members}
                continue
            if owner is None or owner in ended:
                owner, fault = Trail(raw, time), raw.fault
                self.trails.append(owner)
            else:
                fault = owner.follow(raw, time)
            hides_someone = any(trail is not owner for trail in occupants.get(index, []))
            sightings[owner] = replace(raw, fault=MERGED if hides_someone else fault)
            in_view.add(owner)
        for trail in self.trails:
            trail.is_in_view = trail in in_view
        return sightings, ended

    def _match(self, found: list[RawSighting], expected: dict[Trail, Box], time: float) -> dict[int, Trail]:
        """Each sighting's track. Settled tracks choose first, so that they win their people back."""
        owners: dict[int, Trail] = {}
        for settled in (True, False):
            trails = [trail for trail in self.trails if trail.is_settled == settled]
            free = [index for index in range(len(found)) if index not in owners]
            if not (trails and free):
                continue
            costs = np.array(
                [[trail.cost(found[i], expected[trail], time) for i in free] for trail in trails]
            )
            rows, columns = _assign(costs)
            for row, column in zip(rows.tolist(), columns.tolist(), strict=True):
                trail, raw = trails[row], found[free[column]]
                if costs[row, column] < MAX_COST and (
                    trail.is_in_view
                    or (self._is_back(trail, raw, expected[trail]) and _lead(costs, row, column) >= MIN_LEAD)
                ):
                    owners[free[column]] = trail
        return owners

    def _is_back(self, trail: Trail, raw: RawSighting, expected: Box) -> bool:
        """Whether this has the colours of a missing track, and can't be anyone else who is missing."""
        unlikeness = trail.unlikeness(raw)
        if trail.is_settled and unlikeness > MAX_RETURN_UNLIKENESS:
            return False
        return _offset(raw.box, expected) <= MAX_RETURN_OFFSET or all(
            other.unlikeness(raw) > unlikeness + MIN_LOOK_LEAD
            for other in self.trails
            if other is not trail and not other.is_in_view and other.is_settled
        )

    def _occupants(
        self, found: list[RawSighting], owners: dict[int, Trail], expected: dict[Trail, Box]
    ) -> dict[int, list[Trail]]:
        """The settled tracks in each sighting: its own, and those that it hides."""
        members = {index: [trail] for index, trail in owners.items() if trail.is_settled}
        for trail in self.trails:
            if found and trail.is_settled and trail not in owners.values():
                covers = [_cover(expected[trail], raw.box) for raw in found]
                if max(covers) >= MIN_COVER:
                    members.setdefault(covers.index(max(covers)), []).append(trail)
        return members

    def _end_pairs(
        self,
        found: list[RawSighting],
        owners: dict[int, Trail],
        crowds: dict[int, list[Trail]],
        expected: dict[Trail, Box],
    ) -> None:
        """Marks the tracks whose sighting has just split into two people."""
        newcomers = [raw for index, raw in enumerate(found) if index not in owners | crowds]
        for index, trail in owners.items():
            if trail.is_in_view and index not in crowds:
                trail.held_two = any(_are_halves(found[index], new, expected[trail]) for new in newcomers)

    @staticmethod
    def _has_ended(trail: Trail, is_matched: bool, time: float) -> bool:
        patience = MAX_GAP_SECONDS if trail.is_settled else SETTLING_SECONDS
        return trail.held_two or (
            time - trail.seen > patience and not (is_matched and trail.moved == trail.seen)
        )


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


def _are_halves(one: RawSighting, other: RawSighting, before: Box) -> bool:
    return _cover(other.box, before) > 0.6 and all(
        _height(raw.box) > 0.45 * _height(before) and 0.11 < _fill(raw) < 0.3 for raw in (one, other)
    )


def _centre(box: Box) -> complex:
    return complex(box[0] + box[2], box[1] + box[3]) / 2


def _size(box: Box) -> complex:
    return complex(box[2] - box[0], box[3] - box[1])


def _height(box: Box) -> float:
    return box[3] - box[1]


def _offset(box: Box, other: Box) -> float:
    """Of head and feet, the one that fits better counts, as the other may be hidden."""
    across = (box[0] + box[2] - other[0] - other[2]) / 2
    down = min(abs(box[1] - other[1]), abs(box[3] - other[3]))
    return math.hypot(across, down) / max(_height(box), _height(other))


def _fill(raw: RawSighting) -> float:
    return raw.area / _height(raw.box) ** 2


def _cover(box: Box, by: Box) -> float:
    """The share of `box` that lies in `by`."""
    width, height = min(box[2], by[2]) - max(box[0], by[0]), min(box[3], by[3]) - max(box[1], by[1])
    return max(width, 0) * max(height, 0) / ((box[2] - box[0]) * _height(box))
