"""Clips of one synthetic walker before a fixed camera."""

from functools import partial

from tests.video.scenes import Walk, film


def _clip(person, take, path):
    film(path, [Walk.of(person, phase=0.3 * take)], size=(192, 144))


_CAST = {
    "alice-1": (0, 0),
    "alice-2": (0, 1),
    "bob-1": (1, 0),
    "bob-2": (1, 1),
    "unknown": (2, 0),
    "hall": (0, 2),
}
STAND_INS = {f"{name}.mp4": partial(_clip, *role) for name, role in _CAST.items()}
