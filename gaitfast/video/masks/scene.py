"""The empty scene: recovered from frames that have people in them, and then kept up to date."""

from collections.abc import Sequence
from functools import reduce

import cv2
import numpy as np

from gaitfast.video.frames import Pacer, shrink
from gaitfast.video.masks.masker import MIN_HEIGHT, Blob, find_blobs
from gaitfast.video.masks.pixels import MIN_CONTRAST, above, contrast, light_change, relit, square

UPDATE_SECONDS = 0.25
UPDATE_RATE = 0.15
NOISE_RATE = 0.05
NOISE_FACTOR = 3.0
MIN_VOTE = 0.45
MAX_NOISE = 60
EDGE_SHIFT = 0.33  # of the step across three pixels
SETTLE_SECONDS = 30  # after which a thing that doesn't stir, such as a parked car, joins the scene
GHOST_EDGES = 1.5  # how much stronger than the frame's the scene's edges are around a ghost

_THUMBNAIL_PIXELS = 400 * 300
_LAGS = (1, 2, 4)  # samples that are compared; a far walker's outline barely moves from one to the next
_BINS = 32  # a channel
_ODDS = 5  # how much more common in what moves than around it a foreign colour is
_MIN_SHARE = 0.002  # of what moves, that a walker's colour has
_MIN_PASSING = 0.08  # of its pixels, that lie where another colour is usual
_MIN_STIRRING = 0.02  # the same for a walker who stays in one place; a signpost has none
_MAX_MOTLEY = 0.6  # of the scene, in colours with less than that share
_MIN_UPRIGHTNESS = 1.3  # height over width
_MOVING, _WALKER = 1, 2  # degrees of suspicion, which add up


class Scene:
    """All pictures are smoothed ones."""

    def __init__(self, backdrop: np.ndarray, noise: np.ndarray) -> None:
        self.pixels = backdrop
        self._mean: np.ndarray = backdrop.astype(np.float32)
        self._noise = noise.astype(np.float32)
        self._threshold = self._thresholds()
        self._contrast = np.zeros_like(noise)
        self._changed: np.ndarray | None = None
        self._updates = Pacer(UPDATE_SECONDS)
        self._previous = backdrop  # the frame of the last update
        self._rest = np.zeros(noise.shape, np.uint8)  # updates for which each changed pixel hasn't stirred

    @classmethod
    def from_samples(cls, samples: Sequence[np.ndarray]) -> "Scene":
        scene = cls(*estimate_backdrop(samples))
        for sample in samples[::-4]:  # someone who stood for most of them has left by the last
            for blob in find_blobs(scene.changes(sample)):
                if blob.height >= MIN_HEIGHT and scene._is_ghost(blob, sample):
                    scene._absorb(blob, sample)
        scene._changed = None
        return scene

    def changes(self, pixels: np.ndarray) -> np.ndarray:
        """Takes on the frame's light, and gives 255 where the frame still differs."""
        if (change := light_change(self.pixels, pixels, self._changed)) is not None:
            self._mean = cv2.transform(self._mean, change)
            self.pixels = _to_bytes(self._mean)
        self._contrast = contrast(pixels, self.pixels)
        # A vote drops specks, and fills in plain clothes that match part of a pattern behind them.
        votes = cv2.blur(cv2.compare(self._contrast, self._threshold, cv2.CMP_GT), (5, 5))
        self._changed = above(votes, 255 * MIN_VOTE)
        return self._changed

    def learn(self, pixels: np.ndarray, changed: np.ndarray, blobs: list[Blob], time: float) -> list[Blob]:
        """Learns from the frame whose `changes` these are. Returns the blobs that aren't scenery."""
        if not self._updates.admits(time):
            return blobs
        rest, self._rest = self._rest, np.zeros_like(self._rest)
        blobs = [blob for blob in blobs if not self._settles(blob, pixels, rest)]
        # What is thin and keeps changing, such as tape or twigs in the wind, raises the threshold there.
        free: np.ndarray = cv2.bitwise_not(cv2.dilate(cv2.erode(changed, square(5)), square(17)))
        cv2.accumulateWeighted(pixels, self._mean, UPDATE_RATE, free & ~changed)
        cv2.accumulateWeighted(cv2.min(self._contrast, MAX_NOISE), self._noise, NOISE_RATE, free)
        self.pixels, self._previous = _to_bytes(self._mean), pixels
        self._threshold = self._thresholds()
        return blobs

    def _thresholds(self) -> np.ndarray:
        """Higher where there is noise, and on edges, which tremble and which compression smears."""
        edges = cv2.morphologyEx(cv2.cvtColor(self.pixels, cv2.COLOR_RGB2GRAY), cv2.MORPH_GRADIENT, square(3))
        return cv2.max(
            cv2.convertScaleAbs(self._noise, alpha=NOISE_FACTOR, beta=MIN_CONTRAST / 2),
            cv2.max(cv2.convertScaleAbs(edges, alpha=EDGE_SHIFT), MIN_CONTRAST),
        )

    def _settles(self, blob: Blob, pixels: np.ndarray, rest: np.ndarray) -> bool:
        """Absorbs a blob that doesn't stir, if it is a ghost or has rested for long."""
        window = blob.window(0, rest.shape)
        stirred = contrast(pixels[window], self._previous[window]) > self._threshold[window]
        if np.count_nonzero(stirred) > 0.05 * blob.area:
            return False
        rested = round(cv2.mean(rest[window], blob.draw(window))[0]) + 1
        if rested < SETTLE_SECONDS / UPDATE_SECONDS and not self._is_ghost(blob, pixels):
            self._rest[window] = rested
            return False
        self._absorb(blob, pixels)
        return True

    def _is_ghost(self, blob: Blob, pixels: np.ndarray) -> bool:
        """A ghost is the place of something that has left: its outline is in the scene, not in the frame."""
        window = blob.window(3, pixels.shape)
        rim = cv2.morphologyEx(blob.draw(window), cv2.MORPH_GRADIENT, square(3))
        before, now = (
            sum(cv2.mean(cv2.morphologyEx(image[window], cv2.MORPH_GRADIENT, square(5)), rim))
            for image in (self.pixels, pixels)
        )
        return before > GHOST_EDGES * now

    def _absorb(self, blob: Blob, pixels: np.ndarray) -> None:
        window = blob.window(2, pixels.shape)
        inside = cv2.dilate(blob.draw(window), square(5)) > 0
        self._mean[window][inside] = self.pixels[window][inside] = pixels[window][inside]


def _to_bytes(mean: np.ndarray) -> np.ndarray:
    return cv2.convertScaleAbs(mean)


def estimate_backdrop(samples: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The scene in the first sample's light, uint8 `[H, W, 3]`, and each pixel's usual contrast with it.

    A plain median fails where someone stays for most of the clip, as a walker who approaches the camera does.
    So each pixel takes the median of the samples in which it is least suspect: outside anything that moves,
    and not of a walker's colour. What shows a walker in every sample is painted in from its surroundings.
    """
    samples = [relit(sample, samples[0]) for sample in samples]
    left_out, hidden = _find_walkers([shrink(sample, _THUMBNAIL_PIXELS) for sample in samples])
    size = samples[0].shape[1::-1]
    hidden, *left_out = (
        cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST) for mask in (hidden, *left_out)
    )
    backdrop = _median(samples, left_out)
    noise = _median([contrast(sample, backdrop) for sample in samples], left_out)
    if hidden.any():
        x, y, width, height = cv2.boundingRect(cv2.dilate(hidden, square(9)))
        window = np.s_[y : y + height, x : x + width]
        backdrop[window] = cv2.inpaint(backdrop[window], hidden[window], 3, cv2.INPAINT_TELEA)
        noise[hidden > 0] = np.median(noise[::8, ::8])
    return backdrop, noise


def _median(images: Sequence[np.ndarray], left_out: Sequence[np.ndarray]) -> np.ndarray:
    """Finds each pixel's median a bit at a time, which is many times faster than sorting."""
    rank = (sum((mask == 0).view(np.uint8) for mask in left_out) - np.uint8(1)) // 2
    channels = []
    for planes in zip(*map(cv2.split, images), strict=True):
        planes = tuple(
            np.maximum(plane, mask, out=plane) for plane, mask in zip(planes, left_out, strict=True)
        )
        median, is_below = np.zeros_like(rank), np.empty(rank.shape, bool)
        for bit in np.array([128, 64, 32, 16, 8, 4, 2, 1], np.uint8):
            trial, below = median + bit, np.zeros_like(median)
            for plane in planes:
                below += np.less(plane, trial, out=is_below).view(np.uint8)
            median += (below <= rank).view(np.uint8) * bit
        channels.append(median)
    return cv2.merge(channels)


def _find_walkers(samples: Sequence[np.ndarray]) -> tuple[list[np.ndarray], np.ndarray]:
    """Masks of what to leave out of each sample, and of where no sample shows the scene."""
    moving = _moving_parts(samples)
    share = np.count_nonzero(moving, 0) / len(samples)
    often, nearly_always = _mask(share > 0.5), _mask(share > 0.75)
    usual = _median(samples, [np.zeros_like(often)] * len(samples))
    is_foreign, is_stirring, is_passing = _sort_colours(samples, usual, moving, often)
    bins = _bins(usual)
    # Colours count only around a ghost in the plain median. Elsewhere a rare one is a road, or a signpost.
    ghosts = _figures_in(is_passing[bins] & often | is_foreign[bins] & nearly_always, is_stirring[bins])
    near: np.ndarray = cv2.dilate(ghosts, square(len(ghosts) // 12 | 1))
    suspicions = []
    for sample, mask in zip(samples, moving, strict=True):
        bins = _bins(sample)
        walker = near & cv2.dilate(is_passing[bins] & often | is_foreign[bins] & nearly_always, square(3))
        suspicions.append(mask & _MOVING | walker & _WALKER)
    least = reduce(cv2.min, suspicions)
    hidden = cv2.morphologyEx(_mask(least >= _WALKER), cv2.MORPH_CLOSE, square(7))
    hidden = cv2.dilate(hidden, square(5))  # or the walker's blurred rim would be painted inward
    return [_mask(suspicion > least) for suspicion in suspicions], hidden


def _mask(is_set: np.ndarray) -> np.ndarray:
    return is_set.view(np.uint8) * np.uint8(255)


def _sort_colours(
    samples: Sequence[np.ndarray], usual: np.ndarray, moving: Sequence[np.ndarray], busy: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Tables for `_bins`: the colours that are rare around what moves, and which of those stir or travel."""
    around = cv2.dilate(busy, square(len(busy) // 4 | 1))
    inside = _colours(samples, [mask & busy for mask in moving])
    outside = _colours(samples, [~mask & around for mask in moving])
    passing = _colours(samples, [around & _differs(sample, usual) for sample in samples])
    is_foreign = inside * outside.sum() > _ODDS * outside * inside.sum()
    is_stirring = is_foreign & (passing >= _MIN_STIRRING * inside)
    is_passing = is_foreign & (inside >= _MIN_SHARE * inside.sum()) & (passing >= _MIN_PASSING * inside)
    if outside[outside < _MIN_SHARE * outside.sum()].sum() > _MAX_MOTLEY * outside.sum():
        is_foreign = is_passing  # in a scene of many colours, a new one proves nothing
    return tuple(_mask(table.ravel()) for table in (is_foreign, is_stirring, is_passing))


def _bins(pixels: np.ndarray) -> np.ndarray:
    red, green, blue = (plane.astype(np.uint16) for plane in cv2.split(pixels // (256 // _BINS)))
    return (red * _BINS + green) * _BINS + blue


def _colours(samples: Sequence[np.ndarray], masks: Sequence[np.ndarray]) -> np.ndarray:
    """How often each colour lies under the masks, spread a little to the colours beside it."""
    counts: np.ndarray = reduce(
        np.add,
        (
            cv2.calcHist([sample], [0, 1, 2], mask, [_BINS] * 3, [0, 256] * 3)
            for sample, mask in zip(samples, masks, strict=True)
        ),
    )
    for axis in range(3):
        counts = 4 * counts + np.roll(counts, 1, axis) + np.roll(counts, -1, axis)
    return counts


def _moving_parts(samples: Sequence[np.ndarray]) -> list[np.ndarray]:
    """For each sample, the hull of whatever differs from the samples near it."""
    moved = [np.zeros(sample.shape[:2], np.uint8) for sample in samples]
    for lag in _LAGS:
        for index in range(lag, len(samples)):
            differs = _differs(samples[index - lag], samples[index])
            moved[index - lag] |= differs
            moved[index] |= differs
    return [_hulls(edges) for edges in moved]


def _differs(pixels: np.ndarray, others: np.ndarray) -> np.ndarray:
    step = contrast(pixels, others)
    return above(step, 2 * MIN_CONTRAST + 3 * float(np.median(step[::8, ::8])))


def _hulls(edges: np.ndarray) -> np.ndarray:
    """Plain clothes show motion only at their edges."""
    edges = edges & above(cv2.blur(edges, (5, 5)), 45)  # specks aside
    reach = square(len(edges) // 8 | 1)
    hulls = cv2.dilate(edges, reach)
    for contour in cv2.findContours(hulls, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        cv2.fillConvexPoly(hulls, cv2.convexHull(contour), 255)
    return cv2.dilate(cv2.erode(hulls, reach), square(5))


def _figures_in(mask: np.ndarray, stirring: np.ndarray) -> np.ndarray:
    """The parts that are upright and stir. The rest is foliage, water or a thing that people pass."""
    reach = len(mask) // 16 | 1
    groups = cv2.dilate(cv2.morphologyEx(mask, cv2.MORPH_OPEN, square(5)), square(reach))
    groups = cv2.morphologyEx(groups, cv2.MORPH_OPEN, np.ones((2 * reach + 1, 1), np.uint8))  # shadows aside
    figures = np.zeros_like(mask)
    for contour in cv2.findContours(groups, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        part = mask & cv2.drawContours(np.zeros_like(mask), [contour], 0, 255, cv2.FILLED)
        _, _, width, height = cv2.boundingRect(part)
        if height >= _MIN_UPRIGHTNESS * width and cv2.countNonZero(part & stirring) > 0.3 * cv2.countNonZero(
            part
        ):
            figures |= part
    return figures
