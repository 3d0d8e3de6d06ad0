"""Synthetic people with their own build and way of walking, seen from any side, and stores of them.

A figure is a list of convex parts, each the hull of two ellipsoids. Lengths are shares of the figure's
height and angles are radians. The axes are the walker's own: forward, left, up.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from gaitfast.core.files import PathLike
from gaitfast.core.progress import Progress, silent
from gaitfast.data.preparing import Summary, write_plan
from gaitfast.data.readers.base import Plan
from gaitfast.errors import GaitfastError
from gaitfast.imaging.align import MIN_FRAMES, Shot, align_walk
from gaitfast.imaging.walks import Outcome

Colour = tuple[int, ...]
Radii = tuple[float, float, float]

_CORNERS = 16  # of each part's outline
_SUBPIXEL_BITS = 4

VIEWS = tuple(f"{degrees:03d}" for degrees in range(0, 181, 18))
FRAME_RATE = 20
_SCENE = (128, 112, 3)


def _between(low: float, high: float) -> Any:
    return field(metadata={"range": (low, high)})


@dataclass(frozen=True)
class Walker:
    """An identity: everything about a figure that stays the same from walk to walk."""

    leg: float = _between(0.44, 0.55)
    arm: float = _between(0.31, 0.41)
    head: float = _between(0.056, 0.078)  # radius
    shoulders: float = _between(0.09, 0.135)  # half widths
    hips: float = _between(0.075, 0.115)
    girth: float = _between(0.8, 1.35)  # scales the trunk's depth and the limbs' thickness
    belly: float = _between(0.0, 0.03)
    cadence: float = _between(0.85, 1.15)  # cycles a second
    stride: float = _between(0.27, 0.5)
    knee_lift: float = _between(0.7, 1.25)
    stance: float = _between(-0.02, 0.07)  # how far apart the feet land
    arm_swing: float = _between(0.1, 0.6)
    arm_bias: float = _between(-0.4, 0.4)  # how much more the left arm swings than the right
    arm_spread: float = _between(0.04, 0.22)
    elbow: float = _between(0.1, 0.7)
    lean: float = _between(-0.04, 0.12)
    stoop: float = _between(0.0, 0.45)  # of the neck
    sway: float = _between(0.01, 0.07)

    @classmethod
    def random(cls, rng: np.random.Generator) -> "Walker":
        return cls(*(rng.uniform(*trait.metadata["range"]) for trait in fields(cls)))


@dataclass(frozen=True)
class Outfit:
    """What changes between walks. Colours are RGB; None leaves the coat or the bag at home."""

    shirt: Colour
    trousers: Colour
    shoes: Colour
    skin: Colour
    coat: Colour | None
    bag: Colour | None

    @classmethod
    def random(cls, rng: np.random.Generator, *, coat: bool = False, bag: bool = False) -> "Outfit":
        shirt, trousers, shoes, coat_colour, bag_colour = map(tuple, rng.integers(40, 256, (5, 3)).tolist())
        skin = tuple(round(level) for level in rng.uniform(0.5, 1) * np.array([250, 200, 165]))
        return cls(shirt, trousers, shoes, skin, coat_colour if coat else None, bag_colour if bag else None)


@dataclass(frozen=True)
class _Part:
    ends: tuple[np.ndarray, np.ndarray]  # each [T, 3]
    radii: tuple[Radii, Radii]
    colour: Colour
    layer: float = 0.0  # brings clothes in front of what they cover


def render_walk(
    walker: Walker,
    outfit: Outfit,
    *,
    view: float,
    times: np.ndarray,
    background: np.ndarray,
    feet: np.ndarray | tuple[float, float],
    height: np.ndarray | float,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields an RGB frame, uint8 `[H, W, 3]`, and its soft mask, uint8 `[H, W]`, for each moment.

    Args:
        walker: the build and the way of walking, such as `Walker.random(rng)`.
        outfit: the clothes, such as `Outfit.random(rng)`.
        view: degrees, as in CASIA-B: 0 faces the camera, 90 walks to the left, 180 walks away.
        times: `[T]`, seconds.
        background: uint8 `[H, W, 3]`.
        feet: the x and y of the ground under the walker, in pixels; `[T, 2]` for a walker who travels.
        height: the walker's height in pixels; `[T]` for one who comes nearer.
    """
    parts = _pose(walker, outfit, 2 * np.pi * walker.cadence * times)
    outlines, nearness = _project(parts, np.radians(view))
    pixels = outlines * np.reshape(height, (-1, 1, 1, 1)) * (1, -1) + np.reshape(feet, (-1, 1, 1, 2))
    polygons = np.rint(pixels * 2**_SUBPIXEL_BITS).astype(np.int32)
    # Antialiased drawing blends all four channels, so the fourth becomes the soft mask.
    empty = np.dstack([background, np.zeros_like(background[..., 0])])
    for corners, order in zip(polygons, np.argsort(nearness).tolist(), strict=True):
        canvas = empty.copy()
        for index in order:
            cv2.fillConvexPoly(
                canvas, corners[index], (*parts[index].colour, 255), cv2.LINE_AA, _SUBPIXEL_BITS
            )
        yield canvas[..., :3], np.ascontiguousarray(canvas[..., 3])


def _pose(walker: Walker, outfit: Outfit, phase: np.ndarray) -> list[_Part]:
    """The figure's parts at each phase of the gait cycle, with its lower foot on the ground."""
    pelvis = np.zeros((len(phase), 3))
    trunk = 1 - walker.leg - 2.2 * walker.head
    spine = -_hanging(-walker.lean + 0 * phase, walker.sway * np.sin(phase))
    chest = pelvis + (trunk - 0.045) * spine
    parts = _trunk_and_head(walker, outfit, pelvis, chest)
    for side, limb_phase in ((1, phase), (-1, phase + np.pi)):
        parts += _leg(walker, outfit, pelvis, side, limb_phase) + _arm(
            walker, outfit, chest, side, limb_phase
        )
    ground = np.min(
        [end[:, 2] - radii[2] for p in parts for end, radii in zip(p.ends, p.radii, strict=True)], 0
    )
    lift = np.outer(-ground, (0, 0, 1))
    return [_Part((p.ends[0] + lift, p.ends[1] + lift), p.radii, p.colour, p.layer) for p in parts]


def _trunk_and_head(walker: Walker, outfit: Outfit, pelvis: np.ndarray, chest: np.ndarray) -> list[_Part]:
    depth = 0.058 * walker.girth
    waist = 0.65 * pelvis + 0.35 * chest + (walker.belly / 2, 0, 0)
    head = chest + (0.045 + 1.2 * walker.head) * -_hanging(np.array([-walker.lean - walker.stoop]), 0)
    waist_radii = (depth + walker.belly, 0.9 * walker.hips + walker.belly / 2, 0.05)
    skull = (0.9 * walker.head, 0.75 * walker.head, walker.head)
    parts = [
        _Part((pelvis, waist), ((depth, walker.hips, 0.055), waist_radii), outfit.trousers, -0.02),
        _Part((waist, chest), (waist_radii, (depth, walker.shoulders, 0.05)), outfit.shirt, 0.02),
        _Part((chest, head), (_ball(0.027), _ball(0.025)), outfit.skin, -0.05),
        _Part((head, head), (skull, skull), outfit.skin, 0.02),
    ]
    if outfit.coat is not None:
        hem, collar = (
            (depth + 0.025, walker.hips + 0.02, 0.02),
            (depth + 0.012, walker.shoulders + 0.008, 0.055),
        )
        parts.append(_Part((pelvis - (0, 0, 0.09), chest), (hem, collar), outfit.coat, 0.07))
    if outfit.bag is not None:
        behind, pack = (depth + 0.035, 0, 0.03), (0.045, 0.075, 0.045)
        parts.append(_Part((waist - behind + (0, 0, 0.05), chest - behind), (pack, pack), outfit.bag, 0.04))
    return parts


def _leg(walker: Walker, outfit: Outfit, pelvis: np.ndarray, side: int, phase: np.ndarray) -> list[_Part]:
    thigh = walker.stride * (np.sin(phase) + 0.2)
    # The knee folds while the leg swings through, and gives a little as the heel lands.
    bend = walker.knee_lift * np.exp(2.5 * (np.cos(phase + 0.35) - 1))
    bend += 0.2 * np.exp(4 * (np.cos(phase - 2.3) - 1))
    bone = (walker.leg - 0.03) / 2
    hip = pelvis + np.array([0, side * 0.52 * walker.hips, 0])
    knee = hip + bone * _hanging(thigh, side * walker.stance)
    ankle = knee + bone * _hanging(thigh - bend, side * walker.stance)
    toe = ankle + 0.085 * _hanging(0.6 * (thigh - bend) + 1.45, side * 0.15)
    upper, middle, lower = (_ball(radius * walker.girth) for radius in (0.046, 0.032, 0.021))
    return [
        _Part((hip, knee), (upper, middle), outfit.trousers, -0.06),
        _Part((knee, ankle), (middle, lower), outfit.trousers, -0.06),
        _Part((ankle, toe), (_ball(0.024), _ball(0.016)), outfit.shoes, -0.06),
    ]


def _arm(walker: Walker, outfit: Outfit, chest: np.ndarray, side: int, phase: np.ndarray) -> list[_Part]:
    swing = -walker.arm_swing * (1 + side * walker.arm_bias) * np.sin(phase)
    shoulder = chest + np.array([0, side * (walker.shoulders - 0.01), 0])
    elbow = shoulder + 0.47 * walker.arm * _hanging(swing - 0.05, side * walker.arm_spread)
    hand = elbow + 0.53 * walker.arm * _hanging(1.3 * swing + walker.elbow, side * walker.arm_spread / 2)
    padding = 0 if outfit.coat is None else 0.006
    upper, middle, lower = (_ball(radius * walker.girth + padding) for radius in (0.028, 0.022, 0.016))
    sleeve = tuple(
        round(0.8 * level) for level in outfit.coat or outfit.shirt
    )  # shaded, to show on the trunk
    return [
        _Part((shoulder, elbow), (upper, middle), sleeve, 0.03),
        _Part((elbow, hand), (middle, lower), sleeve if outfit.coat else outfit.skin, 0.03),
    ]


def _hanging(forward: np.ndarray, outward: np.ndarray | float) -> np.ndarray:
    """The unit vector `[T, 3]` that points down, swung forward and to the left by these angles."""
    along = np.cos(outward)
    return np.stack(
        np.broadcast_arrays(along * np.sin(forward), np.sin(outward), -along * np.cos(forward)), 1
    )


def _ball(radius: float) -> Radii:
    return radius, radius, radius


def _project(parts: list[_Part], view: float) -> tuple[np.ndarray, np.ndarray]:
    """Outlines `[T, parts, corners, 2]`, x to the right and y up, and nearness to the camera `[T, parts]`."""
    screen = np.array([[-np.sin(view), 0], [np.cos(view), 0], [0, 1]])
    ends = np.array([part.ends for part in parts]).transpose(2, 0, 1, 3)  # [T, parts, 2, 3]
    squared_axes = np.array([part.radii for part in parts]) ** 2 @ screen**2  # [parts, 2, 2]
    angles = np.linspace(0, 2 * np.pi, _CORNERS, endpoint=False)
    directions = np.stack([np.cos(angles), np.sin(angles)], 1)
    # In each direction, the hull's corner is the farthest point of whichever ellipse reaches farther.
    rims = squared_axes[:, :, None] * directions / np.sqrt(squared_axes @ directions.T**2)[..., None]
    points = (ends @ screen)[:, :, :, None] + rims  # [T, parts, 2, corners, 2]
    reach = (points * directions).sum(-1, keepdims=True)
    outlines = np.where(reach[:, :, 0] >= reach[:, :, 1], points[:, :, 0], points[:, :, 1])
    nearness = ends.mean(2) @ np.array([np.cos(view), np.sin(view), 0]) + [part.layer for part in parts]
    return outlines, nearness


def write_synthetic_store(
    destination: PathLike,
    *,
    subjects: int,
    views: Sequence[str] = VIEWS,
    conditions: Sequence[str] = ("nm-01", "nm-02", "bg-01", "cl-01"),
    frames: int,
    seed: int,
    progress: Progress = silent,
) -> Summary:
    """Renders RGB walks with soft masks, and aligns and stores them as `prepare` does.

    Args:
        destination: the store's folder, which must be new or empty.
        subjects: how many; they are named "001" and up.
        views: degrees, such as "090".
        conditions: one walk each, seen from all views at once, in colours of its own. "nm-01" and so on
            are normal walks, "bg-01" carries a bag and "cl-01" wears a coat.
        frames: of each walk. A gait cycle takes about 20.
        seed: with the subject's number it fixes the identity, whatever else is asked for.
        progress: called with a stage's name, the walks done and their total.
    """
    if subjects < 1 or frames < MIN_FRAMES or seed < 0:
        raise GaitfastError(f"subjects must be at least 1, frames at least {MIN_FRAMES} and seed at least 0.")
    if not views or not all(re.fullmatch(r"\d{3}", view) for view in views):
        raise GaitfastError(f"views must be degrees such as '090', not {views!r}.")
    if not conditions or not all(re.fullmatch(r"(nm|bg|cl)-\d\d", condition) for condition in conditions):
        raise GaitfastError(f"conditions must be such as 'nm-01', 'bg-01' or 'cl-01', not {conditions!r}.")
    walks = product(range(1, subjects + 1), sorted(set(conditions)), sorted(set(views)))
    jobs = {
        (f"{subject:03d}", condition, view): partial(
            _render_and_align, subject, condition, view, frames, seed
        )
        for subject, condition, view in walks
    }
    return write_plan(Plan("masked-rgb", jobs), Path(destination), progress)


def _render_and_align(subject: int, condition: str, view: str, frames: int, seed: int) -> Outcome:
    walker = Walker.random(np.random.default_rng([seed, subject]))
    rng = np.random.default_rng([seed, subject, *condition.encode()])
    # Nobody walks twice in quite the same way.
    pace, swing = rng.normal(1, (0.03, 0.08))
    walker = replace(
        walker, cadence=walker.cadence * pace, stride=walker.stride * pace, arm_swing=walker.arm_swing * swing
    )
    pictures = render_walk(
        walker,
        Outfit.random(rng, coat=condition.startswith("cl"), bag=condition.startswith("bg")),
        view=int(view),
        times=rng.uniform(0, 10) + np.arange(frames) / FRAME_RATE,
        background=np.full(_SCENE, rng.integers(60, 160), np.uint8),
        feet=(_SCENE[1] / 2 + rng.uniform(-1, 1), _SCENE[0] - rng.uniform(10, 12)),
        height=rng.uniform(85, 100),
    )
    labels = (f"{subject:03d}", condition, view)
    where = "/".join(labels)
    shots = (Shot(f"{where}/{index}", mask.view, frame.view) for index, (frame, mask) in enumerate(pictures))
    return align_walk(labels, where, shots)
