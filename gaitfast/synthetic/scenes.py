"""Synthetic scenes for the segmenter: a window on a frame, the same window on its background, and the truth.

Pictures are float32 `[3, H, W]` from 0 to 1 until the camera takes them.
"""

from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple

import cv2
import numpy as np

from gaitfast.synthetic.drawing import bounds, draw, paint, project
from gaitfast.synthetic.figures import pose
from gaitfast.synthetic.people import Material, Outfit, Walker

WINDOW = (96, 64)
PERSON_HEIGHT = 80  # pixels, of someone whom the window fits
_POSES = 3  # of each person, a tenth of a second apart
_CANVAS = 256
_Y, _X = np.indices(WINDOW, np.float32) + 0.5


class Verdict(IntEnum):
    """What a window holds. It is about the person who is nearest to its middle."""

    WHOLE = 0
    NOBODY = 1  # which includes someone who isn't upright
    PARTIAL = 2
    SEVERAL = 3


class Example(NamedTuple):
    frame: np.ndarray  # uint8 [H, W, 3]
    background: np.ndarray
    mask: np.ndarray  # float32 [H, W]
    verdict: int
    place: np.ndarray  # of the whole person, seen or not: see `_Person`


class _Person(NamedTuple):
    outlines: np.ndarray  # one for each pose
    colours: np.ndarray
    place: np.ndarray  # x and y from the window's middle, and log height; all in units of PERSON_HEIGHT


def backdrop(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """uint8 `[H, W, 3]`: overlapping discs, boxes and lines of all sizes, as in a photograph."""
    height, width = shape
    base, tint = rng.uniform(25, 235) + rng.normal(0, 25 * rng.random(), 3), rng.uniform(0, 35)
    spread = rng.choice([5, 15, 40, 70])
    canvas = np.full((height, width, 3), base.clip(0, 255), np.uint8)
    for _ in range(rng.choice([1, 2, 5, 15, 60]) * height * width // 6000):
        colour = (base + spread * rng.normal() + tint * rng.normal(size=3)).tolist()
        x, y, size = int(rng.integers(width)), int(rng.integers(height)), int(2 * 40 ** rng.random() ** 1.5)
        match rng.integers(5):
            case 0:
                cv2.circle(canvas, (x, y), size // 2, colour, -1, cv2.LINE_AA)
            case 1 | 2:
                cv2.rectangle(canvas, (x, y, *rng.integers(1, 2 * size, 2).tolist()), colour, -1)
            case _:
                angle = rng.choice([0, np.pi / 2]) + rng.normal(0, rng.choice([0.02, 0.5]))
                dx, dy = (
                    (rng.uniform(10, 120) * np.array([np.cos(angle), np.sin(angle)])).astype(int).tolist()
                )
                cv2.line(canvas, (x - dx, y - dy), (x + dx, y + dy), colour, 1 + size // 10, cv2.LINE_AA)
    return canvas


class Scenes:
    """An endless source of examples, which are put together from a stock of people and backdrops."""

    def __init__(self, rng: np.random.Generator, stock: int) -> None:
        self._rng = rng
        self._outlines = np.concatenate([_cast(rng, 50) for _ in range(-(-stock // 50))])
        self._backdrops = [
            backdrop(rng, (_CANVAS, _CANVAS)).transpose(2, 0, 1).copy() for _ in range(stock // 20)
        ]
        self._noises = {
            cell: cv2.resize(rng.standard_normal((1024 // cell,) * 2, np.float32), (1024, 1024))
            for cell in (1, 2, 4, 8, 16, 32)
        }

    def example(self) -> Example:
        scene = self._scenery()
        people = [self._person(scene, *self._place())] if self._chance(0.82) else []
        if people and self._chance(0.25):
            x, y, size = people[0].place + self._rng.normal(0, (0.3, 0.17, 0.1))
            people.append(self._person(scene, x, y, size))
        people.sort(key=lambda person: np.square(person.place) @ (3, 1, 0.5))
        figures = [self._figure(person) for person in people]
        shapes = [figure[3] for figure in figures]
        if not people and self._chance(0.2):  # on its side or on its head
            figures.append(self._turned(self._figure(self._person(scene, *self._rng.normal(0, 0.1, 3)))))
        if self._chance(0.12 if people else 0.4):
            figures.append(self._thing())

        in_front = self._in_front()
        shown = self._in_frame()
        if self._chance(0.07):
            frame, background = self._silhouettes([figure[3] for figure in figures], in_front)
        else:
            frame = self._shaded(scene, shapes, people)
            for figure in figures[::-1] if self._chance(0.7) else figures[1:] + figures[:1]:
                frame += figure[:3] - figure[3] * frame
            frame += in_front * (scene - frame)
            frame, background = self._filmed(frame, self._learnt(scene, people))
        frame, background = (cv2.copyTo(picture, shown) for picture in (frame, background))
        if not people:
            return Example(frame, background, np.zeros(WINDOW, np.float32), Verdict.NOBODY, np.zeros(3))
        mask, verdict = _truth(people[0], shapes, (1 - in_front) * shown)
        return Example(frame, background, mask, verdict, people[0].place)

    def _chance(self, share: float) -> bool:
        return self._rng.random() < share

    def _between(self, low: float, high: float) -> float:
        return low + (high - low) * self._rng.random()

    def _window(self, canvas: np.ndarray) -> np.ndarray:
        y, x = (
            int(self._between(0, room - side)) for room, side in zip(canvas.shape[-2:], WINDOW, strict=True)
        )
        return canvas[..., y : y + WINDOW[0], x : x + WINDOW[1]]

    def _noise(self, cell: int) -> np.ndarray:
        """Blotches that are about `cell` pixels across."""
        return self._window(self._noises[cell])

    def _texture(self) -> np.ndarray:
        return self._window(self._backdrops[self._rng.integers(len(self._backdrops))]) * np.float32(1 / 255)

    def _scenery(self) -> np.ndarray:
        scene = self._texture()
        if self._chance(0.4):  # a floor
            horizon = int(self._between(20, 90))
            scene[:, horizon:] = self._texture()[:, horizon:]
        grain = self._between(0, 0.45) ** 3 * self._noise(2 ** int(self._between(0, 3)))
        return scene * (1 + self._between(0, 0.08) * self._noise(32) + grain)

    def _place(self) -> tuple[float, float, float]:
        """Mostly where a tracker would put the window, and otherwise around some part of the person."""
        if self._chance(0.72):
            return tuple(self._rng.normal(0, (0.05, 0.03, 0.045)))
        size = self._between(-0.55, 0.95)
        return self._rng.normal(0, 0.13), self._between(-1, 1) * (0.08 + 0.5 * abs(np.expm1(size))), size

    def _person(self, scene: np.ndarray, *place: float) -> _Person:
        rng = self._rng
        count = len(Material)
        colours = rng.random((count, 1)) ** 1.7 + 0.2 * rng.random((count, 1)) ** 2 * rng.normal(
            size=(count, 3)
        )
        behind = scene[:, rng.integers(WINDOW[0], size=count), WINDOW[1] // 2].T
        alike = behind + rng.normal(0, 0.07, (count, 1)) + rng.normal(0, 0.015, (count, 3))
        colours = np.where(rng.random((count, 1)) < 0.22, alike, colours)
        top = colours[Material.YOKE : Material.SLEEVES + 1]
        top[rng.random(len(top)) < 0.85] = colours[Material.NOTHING]
        if self._chance(0.15):  # all in one colour
            colours[Material.YOKE :] = colours[Material.NOTHING]
        colours[Material.SKIN] = self._between(0.25, 1) * np.array([0.92, 0.72, 0.6])
        colours[Material.HAIR] = self._between(0.2, 0.95) ** 2.5 * np.array([0.9, 0.75, 0.6])
        outlines = self._outlines[rng.integers(len(self._outlines))]
        return _Person(outlines, (255 * colours).clip(0, 255), np.array(place))

    def _figure(self, person: _Person, moment: int = 0) -> np.ndarray:
        """`[4, H, W]`: the person on black, with folds and patterns, and their mask."""
        x, y, size = person.place
        height = PERSON_HEIGHT * np.exp(size)
        feet = np.array([WINDOW[1] / 2 + PERSON_HEIGHT * x, WINDOW[0] / 2 + PERSON_HEIGHT * y + height / 2])
        (materials,) = draw(
            person.outlines[moment, None], (2 * WINDOW[0], 2 * WINDOW[1]), 2 * feet, 2 * height
        )
        figure = np.array(cv2.split(paint(materials, person.colours, 2)), np.float32) / 255
        colour, mask = figure[:3], figure[3]
        if self._chance(0.25):
            patch = mask * (self._noise(16) > 0.2) * (feet[1] - 0.85 * height < _Y)
            colour += self._between(0.2, 1) * patch * (self._texture() - colour)
        lit = np.roll(cv2.blur(mask, (5, 5)), self._rng.integers(-3, 4), 1) - 0.8
        folds = self._between(0, 0.18) * self._noise(8) + self._between(0, 0.1) * self._noise(2)
        colour *= 1 + folds + self._between(-0.3, 0.6) * lit
        return figure

    def _turned(self, figure: np.ndarray) -> np.ndarray:
        angle = self._rng.choice([90, 180, 270]).item()
        turn = cv2.getRotationMatrix2D((32, 48), angle, 1 if angle == 180 else self._between(0.8, 3))
        return np.array([cv2.warpAffine(plane, turn, WINDOW[::-1]) for plane in figure])

    def _thing(self) -> np.ndarray:
        """Something else that moves: leaves, a door, a sliver of a wall, part of a car."""
        x, y = self._rng.normal((32, 48), (14, 14)).tolist()
        across, down = (_X - x) / (3 * 12 ** self._rng.random()), (_Y - y) / self._between(8, 50)
        reach = np.maximum(abs(across), abs(down)) if self._chance(0.5) else np.hypot(across, down)
        ragged = self._between(0, 1) ** 2 * self._noise(2 ** int(self._between(1, 5)))
        mask = (6 * (1 - reach + ragged)).clip(0, 1) * min(1, self._between(0.2, 2))
        return np.concatenate([self._texture() * mask, mask[None]])

    def _in_front(self) -> np.ndarray:
        """Where the scene hides whoever passes: a post, a rail, a desk."""
        match int(self._between(0, 36)):
            case 0:
                return (self._between(1, 7) - abs(_X - self._between(12, 52))).clip(0, 1)
            case 1:
                return (self._between(1, 7) - abs(_Y - self._between(10, 90) + 0.2 * _X)).clip(0, 1)
            case 2:
                return (_Y - self._between(40, 80)).clip(0, 1)
            case 3:
                return (self._rng.choice([-1, 1]).item() * (_X - self._between(20, 44))).clip(0, 1)
            case 4:
                return self._thing()[3].round()
        return np.zeros(WINDOW, np.float32)

    def _in_frame(self) -> np.ndarray:
        """A window is black beyond the edges of the frame."""
        shown = np.ones(WINDOW, np.uint8)
        for side in (shown, shown[::-1], shown.T, shown.T[::-1]):
            if self._chance(0.08):
                side[: int(self._between(1, 34 if self._chance(0.4) else 9))] = 0
        return shown

    def _shaded(self, scene: np.ndarray, shapes: list[np.ndarray], people: list[_Person]) -> np.ndarray:
        """The scene with shadows on the wall and the floor, and with reflections."""
        light = 1 + self._between(0, 0.5) ** 3 * self._noise(32)
        if not people and self._chance(0.3):  # of someone beyond the window
            people = [self._person(scene, *self._place())]
            shapes = [self._figure(people[0])[3]]
        for shape, (x, y, size) in zip(shapes, (person.place for person in people), strict=True):
            x, ground = 32 + PERSON_HEIGHT * x, 48 + PERSON_HEIGHT * (y + 0.48 * np.exp(size))
            casts = (  # each one's chance, shift, slant, stretch and darkness
                (0.4, self._between(-30, 30), self._between(-0.3, 0.3), self._between(0.6, 1.05), 0.55),
                (0.5, 0, self._between(-1.7, 1.7), self._rng.normal(0, 0.22), 0.85),
                (0.15, 0, 0, -1, 0.35),
            )
            for chance, shift, slant, stretch, darkness in casts:
                if self._chance(chance):
                    move = np.array(
                        [[1, slant, shift - slant * ground], [0, stretch, (1 - stretch) * ground]]
                    )
                    blur = 2 * int(9 * self._rng.random() ** 2) + 1
                    shadow = cv2.blur(cv2.warpAffine(shape, move, WINDOW[::-1]), (blur, blur))
                    light *= 1 - self._between(0.05, darkness) * shadow
            contact = np.exp(-np.square((_X - float(x)) / 16) - np.square((_Y - float(ground)) / 3))
            light *= 1 - self._between(0, 0.4) * contact
        return scene * light

    def _learnt(self, scene: np.ndarray, people: list[_Person]) -> np.ndarray:
        """The background as a median gives it, with what is left of someone who lingered."""
        if self._chance(0.22 if people else 0.3):
            ghost = people[0] if people else self._person(scene, *self._place())
            offset = self._rng.normal(0, (self._rng.choice([0.03, 0.25]), 0.02, 0.06))
            first, second = (self._figure(ghost._replace(place=ghost.place + k * offset), k) for k in (1, 2))
            share = second[3] if self._chance(0.7) else 1
            scene = scene + min(1, self._between(0.4, 2)) * share * (first[:3] - first[3] * scene)
        elif people and self._chance(0.1):  # painted in from its surroundings
            hole = cv2.dilate(self._figure(people[0], 1)[3], np.ones((5, 5), np.uint8))
            scene = scene + hole * (np.array([cv2.blur(plane, (25, 25)) for plane in scene]) - scene)
        return scene * (1 + self._between(0, 0.08) * self._rng.standard_normal() + 0.015 * self._noise(32))

    def _filmed(self, frame: np.ndarray, background: np.ndarray) -> list[np.ndarray]:
        """Both through one camera, though not quite in register."""
        is_grey, blur, halo = self._chance(0.35), self._between(0.2, 0.9), self._between(-1.5, 1.2)
        scale = min(1, self._between(0.4, 2))
        pictures = []
        for picture, is_frame in ((frame, True), (background, False)):
            picture = picture + self._between(0, 0.15 if is_frame else 0.08) ** 2 * self._noise(
                1 + (scale < 1)
            )
            pixels = cv2.convertScaleAbs(cv2.merge(list(picture.clip(0, 1))), alpha=255)
            if not is_frame:
                move = np.eye(2, 3)
                move[:, 2] = self._rng.normal(0, 1.5 * self._rng.random() ** 3 + 3 * self._chance(0.04), 2)
                pixels = cv2.warpAffine(pixels, move, WINDOW[::-1], borderMode=cv2.BORDER_REPLICATE)
            pixels = cv2.resize(cv2.GaussianBlur(pixels, (3, 3), blur), None, fx=scale, fy=scale)
            if halo > 0:
                pixels = cv2.addWeighted(pixels, 1 + halo, cv2.blur(pixels, (5, 5)), -halo, 0)
            if is_frame and self._chance(0.35):
                quality = [cv2.IMWRITE_JPEG_QUALITY, int(self._between(35, 95))]
                pixels = cv2.imdecode(cv2.imencode(".jpg", pixels, quality)[1], cv2.IMREAD_COLOR)
            if is_grey:
                pixels = cv2.cvtColor(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
            pictures.append(cv2.resize(pixels, WINDOW[::-1]))
        return pictures

    def _silhouettes(self, shapes: list[np.ndarray], in_front: np.ndarray) -> list[np.ndarray]:
        """A mask from elsewhere, as a frame on a black background: ragged, and with holes."""
        shape = cv2.blur(np.max([0 * in_front, *shapes], 0) * (1 - in_front), (3, 3))
        ragged = shape * (1 + self._between(0, 0.4) * self._noise(4)) - self._between(0.25, 0.6)
        ragged -= self._noise(8) > self._between(0.9, 3)
        mask = (255 * (self._between(2, 8) * ragged + 0.5).clip(0, 1)).astype(np.uint8)
        return [cv2.merge([mask] * 3), np.zeros((*WINDOW, 3), np.uint8)]


def _cast(rng: np.random.Generator, count: int) -> np.ndarray:
    """Outlines `[count, poses, parts, 11]` of people under all sorts of cameras, each from y = -1 to 0."""
    walkers = [Walker.random(rng, 1.3) for _ in range(count)]
    for index in range(count // 10):  # some stand
        walkers[index] = replace(walkers[index], stride=0.15, knee_lift=0.1, knee_give=0.2, arm_swing=0.05)
    outfits = [
        replace(Outfit.random(rng, coat=rng.random() < 0.2), bag=max(0, int(rng.integers(-8, 4))))
        for _ in range(count)
    ]
    for index in rng.integers(count, size=count // 7).tolist():  # long coats and dresses
        hem, flare, padding = rng.uniform((0.15, -0.03, 0.01), (0.36, 0.01, 0.035))
        outfits[index] = replace(outfits[index], hem=hem, flare=flare, padding=padding, looseness=1.0)
    column = (count, 1)
    outlines = project(
        pose(walkers, outfits, rng.uniform(0, 10, column) + 0.1 * np.arange(_POSES)),
        view=rng.uniform(0, 360, column),
        pitch=rng.exponential(11, column).clip(max=50) - 3,
        distance=1 / rng.uniform(0.04, 0.5, column),
    )
    _, top, _, bottom = bounds(outlines[:, 0]).T[..., None, None, None]
    outlines[..., [1, 6]] -= bottom
    wide, tall = rng.uniform(0.88, 1.25, top.shape) / (bottom - top), 1 / (bottom - top)
    outlines[..., :10] *= np.concatenate([wide, tall, wide**2, wide * tall, tall**2] * 2, -1)
    return outlines


def _truth(person: _Person, shapes: list[np.ndarray], visible: np.ndarray) -> tuple[np.ndarray, Verdict]:
    """The mask of someone who is whole goes on behind a thin post."""
    shape, *others = shapes
    seen = shape * visible
    rows = np.count_nonzero(seen.sum(1) > 0.5)
    is_whole = rows > 0.94 * PERSON_HEIGHT * np.exp(person.place[2]) and seen.sum() > 0.88 * shape.sum()
    if any((other * shape).sum() > 0.04 * shape.sum() for other in others):
        return seen, Verdict.SEVERAL
    if is_whole and shape[:, [0, -1]].sum() < 8:
        return shape, Verdict.WHOLE
    return seen, Verdict.PARTIAL if seen.sum() > 30 else Verdict.NOBODY
