"""Synthetic people and their clothes. Lengths are shares of a person's height, and angles are radians."""

from dataclasses import dataclass, field, fields, replace
from enum import IntEnum
from functools import cache
from typing import Any

import numpy as np

Colour = tuple[int, ...]


class Material(IntEnum):
    """What a pixel of a drawn figure shows."""

    NOTHING = 0
    SKIN = 1
    HAIR = 2
    YOKE = 3  # a top is in three bands, from the shoulders down
    CHEST = 4
    WAIST = 5
    SLEEVES = 6
    TROUSERS = 7
    SHOES = 8
    BAG = 9


def _trait(mean: float, spread: float, *, heavy: float = 0, male: float = 0, tall: float = 0) -> Any:
    """A normal variable, with a spread of its own and a share in three factors that move many traits."""
    return field(default=mean, metadata={"normal": (mean, spread, heavy, male, tall)})


@cache
def _normals(kind: type) -> np.ndarray:
    return np.array([each.metadata["normal"] for each in fields(kind) if each.metadata])


def _draw(kind: type, rng: np.random.Generator, variety: float = 1.0) -> list[float]:
    normals = _normals(kind)
    draws = variety * rng.standard_normal(len(normals) + 3).clip(-2.5, 2.5)
    return (normals[:, 0] + normals[:, 1] * draws[3:] + normals[:, 2:] @ draws[:3]).tolist()


@dataclass(frozen=True)
class Walker:
    """An identity: everything about a figure that stays the same from walk to walk. Sizes are radii."""

    leg: float = _trait(0.515, 0.013, tall=0.01)  # the height of the hip joints
    shin: float = _trait(0.5, 0.012)  # its share of the leg
    foot: float = _trait(0.108, 0.005, male=0.003)
    arm: float = _trait(0.312, 0.01, male=0.004, tall=0.003)  # to the wrist
    head: float = _trait(0.069, 0.0025, tall=-0.003, heavy=0.001)
    head_depth: float = _trait(0.87, 0.035)  # as shares of that
    head_width: float = _trait(0.75, 0.03, heavy=0.01)
    hair: float = _trait(0.004, 0.003)  # thickness
    hair_length: float = _trait(-0.02, 0.04, male=-0.045)
    neck: float = _trait(0.029, 0.007, heavy=-0.003)  # length
    throat: float = _trait(0.034, 0.0015, heavy=0.002, male=0.002)
    shoulders: float = _trait(0.107, 0.004, heavy=0.005, male=0.005, tall=-0.002)
    shoulder_slope: float = _trait(0.04, 0.008)
    shoulder_tilt: float = _trait(0.0, 0.004)
    chest_depth: float = _trait(0.064, 0.003, heavy=0.006, tall=-0.002)
    waist: float = _trait(0.081, 0.003, heavy=0.008, male=0.002, tall=-0.002)
    belly: float = _trait(0.06, 0.003, heavy=0.008, tall=-0.002)
    hips: float = _trait(0.096, 0.003, heavy=0.006, male=-0.003, tall=-0.002)
    seat: float = _trait(0.064, 0.003, heavy=0.005, male=-0.001, tall=-0.002)
    legs_girth: float = _trait(1, 0.04, heavy=0.07, tall=-0.025)
    arms_girth: float = _trait(1, 0.04, heavy=0.08, male=0.04, tall=-0.025)
    lean: float = _trait(0.005, 0.028)
    hunch: float = _trait(0.006, 0.007)  # of the upper back
    hollow: float = _trait(0.006, 0.005, heavy=0.002)  # of the lower back
    stoop: float = _trait(0.3, 0.13)  # of the neck
    head_tilt: float = _trait(0.0, 0.035)
    side_lean: float = _trait(0.0, 0.012)
    cadence: float = _trait(0.93, 0.055, tall=-0.025)  # cycles a second
    stride: float = _trait(1.07, 0.1)  # the joints' ranges, as shares of the usual ones
    knee_lift: float = _trait(1, 0.08)
    knee_give: float = _trait(0.9, 0.3)
    push_off: float = _trait(1, 0.25)
    thigh_bias: float = _trait(0.0, 0.03)
    crouch: float = _trait(0.0, 0.04)
    knee_lag: float = _trait(0.0, 0.012)  # in cycles
    limp: float = _trait(0.0, 0.03)
    stance: float = _trait(-0.032, 0.016, male=0.006, heavy=0.004)  # how far apart the feet land
    bow: float = _trait(0.0, 0.02, male=0.008)
    toe_out: float = _trait(0.14, 0.1, male=0.03)
    sway: float = _trait(0.018, 0.01, male=0.004)
    twist: float = _trait(0.08, 0.035)  # of the shoulders
    arm_swing: float = _trait(0.29, 0.11)
    arm_bias: float = _trait(0.05, 0.25)  # how much more the left arm swings than the right
    arm_lag: float = _trait(0.0, 0.025)
    arm_carry: float = _trait(-0.06, 0.06)
    arm_spread: float = _trait(0.14, 0.035, heavy=0.015, male=0.015)
    arm_cross: float = _trait(0.15, 0.2)  # how far a forearm turns inwards as it swings
    elbow: float = _trait(0.38, 0.12)
    elbow_swing: float = _trait(0.7, 0.3)

    @classmethod
    def random(cls, rng: np.random.Generator, variety: float = 1.0) -> "Walker":
        """With a `variety` of 1, people differ about as much as adults do."""
        return cls(*_draw(cls, rng, variety))

    def on_another_walk(self, rng: np.random.Generator, pace: float = 1.0) -> "Walker":
        """Nobody walks twice in quite the same way. `pace` is the speed, as a share of the usual one."""
        cadence, stride, swing, lean, stoop, elbow, bias = rng.standard_normal(7).tolist()
        return replace(
            self,
            cadence=self.cadence * pace**0.5 * (1 + 0.02 * cadence),
            stride=self.stride * pace**0.5 * (1 + 0.025 * stride),
            arm_swing=self.arm_swing * pace * (1 + 0.12 * swing),
            arm_bias=self.arm_bias + 0.08 * bias,
            lean=self.lean + 0.008 * lean + 0.03 * (pace - 1),
            stoop=self.stoop + 0.06 * stoop,
            elbow=self.elbow + 0.03 * elbow,
        )


@dataclass(frozen=True)
class Outfit:
    """What may change between walks.

    Attributes:
        colours: RGB, one for each `Material`.
        bag: 0 for none, 1 on the back, 2 at the hip and 3 in the hand.
    """

    colours: tuple[Colour, ...]
    bag: int = 0
    padding: float = _trait(0.011, 0.007)  # of the top
    looseness: float = _trait(0.5, 0.35)  # 1 hangs straight from the chest
    hem: float = _trait(0.01, 0.035)  # below the hip joints
    flare: float = _trait(0.003, 0.004)
    collar: float = _trait(0.003, 0.006)
    hood: float = _trait(-0.02, 0.022)
    cap: float = _trait(-0.05, 0.035)
    sleeves: float = _trait(1, 1)  # short below 0
    trousers: float = _trait(0.014, 0.004)  # their slack
    cuffs: float = _trait(0.008, 0.004)
    skirt: float = _trait(-1.8, 1)  # there is one above 0
    soles: float = _trait(0.004, 0.002)
    bag_size: float = _trait(0.045, 0.007)
    bag_side: float = _trait(0, 1)

    @classmethod
    def random(cls, rng: np.random.Generator, *, coat: bool = False, bag: bool = False) -> "Outfit":
        """Everyday clothes, with a coat over them and a backpack if those are asked for."""
        outfit = cls(random_colours(rng), int(bag), *_draw(cls, rng))
        return outfit.with_coat(rng) if coat else outfit

    def with_coat(self, rng: np.random.Generator) -> "Outfit":
        colour = tuple(rng.integers(40, 256, 3).tolist())
        covered = range(Material.YOKE, Material.SLEEVES + 1)
        return replace(
            self,
            colours=tuple(colour if index in covered else own for index, own in enumerate(self.colours)),
            padding=max(self.padding, 0) + rng.uniform(0.006, 0.014),
            hem=rng.uniform(0.05, 0.17),
            looseness=1.0,
            sleeves=1.0,
        )


def random_colours(rng: np.random.Generator) -> tuple[Colour, ...]:
    """One for each `Material`. Most tops are plain, and some have a band or sleeves of another colour."""
    colours = rng.integers(40, 256, (len(Material), 3))
    top = colours[Material.YOKE : Material.SLEEVES + 1]
    top[rng.random(len(top)) < 0.8] = colours[Material.NOTHING]
    colours[Material.NOTHING] = 0
    colours[Material.SKIN] = rng.uniform(0.5, 1) * np.array([250, 200, 165])
    colours[Material.HAIR] = rng.uniform(0.45, 1) * np.array([180, 135, 95])
    return tuple(map(tuple, colours.tolist()))
