"""Poses walkers in three dimensions. A figure is a list of convex parts, each the hull of two ellipsoids.

Everything is computed for N walks of T moments at once. A trait is [N, 1], and a point is [3, N, T] in the
walker's own axes: forward, left and up.
"""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from gaitfast.synthetic.people import Material, Outfit, Walker

FORWARD, LEFT, UP = np.eye(3, dtype=np.float32)[:, :, None, None]
ANKLE_HEIGHT = 0.04
_SAMPLES = 512


def _cycle(degrees: dict[int, float]) -> np.ndarray:
    """A smooth curve in radians through a joint's angles, by percent of the cycle from the heel's strike."""
    percents = np.arange(_SAMPLES) * 100 / _SAMPLES
    corners = np.interp(percents, list(degrees), list(degrees.values()), period=100)
    return np.radians(np.fft.irfft(np.fft.rfft(corners)[:8], _SAMPLES)).astype(np.float32)


# An adult's usual angles. The knee gives as it takes the weight, and folds as the leg swings through.
_THIGH = _cycle({0: 23, 10: 20, 20: 10, 30: -1, 40: -11, 52: -19, 60: -12, 70: 8, 80: 22, 88: 26})
_KNEE_GIVE = _cycle({0: 2, 14: 17, 28: 9, 40: 3, 55: 0, 96: 0})
_KNEE_LIFT = _cycle({0: 1, 40: 1, 50: 10, 60: 37, 68: 60, 74: 64, 80: 54, 90: 18, 96: 2})
_ANKLE = _cycle({0: 1, 6: -5, 16: 1, 30: 7, 46: 10, 54: 0, 63: -18, 72: -8, 82: 1})
_WAVE = np.cos(2 * np.pi * np.arange(_SAMPLES, dtype=np.float32) / _SAMPLES)


def _at(curve: np.ndarray, cycles: np.ndarray) -> np.ndarray:
    return curve[(cycles * _SAMPLES).astype(np.int64) % _SAMPLES]


class Figures(NamedTuple):
    ends: np.ndarray  # [3, parts, 2, N, T], with the lower foot on the ground
    radii: np.ndarray  # [3, parts, 2, N, 1]
    materials: np.ndarray  # [parts, N, 1]; NOTHING for a part that this walker doesn't have
    layers: np.ndarray  # [parts, 1, 1]: brings clothes in front of what they cover


class _Part(NamedTuple):
    material: Any
    layer: float
    start: np.ndarray
    start_radii: Any  # three, or one for a ball
    end: np.ndarray
    end_radii: Any


def pose(walkers: Sequence[Walker], outfits: Sequence[Outfit], times: np.ndarray) -> Figures:
    """Each walker in the outfit beside it, at its row of `times` [N, T], in seconds."""
    body, worn = _columns(walkers), _columns(outfits)
    for name in ("padding", "collar", "trousers", "soles"):
        setattr(worn, name, getattr(worn, name).clip(0))
    cycles = (body.cadence * times % 1).astype(np.float32)
    pelvis = LEFT * (0.008 * _at(_WAVE, cycles - 0.28))
    spine = -_hanging(
        -body.lean - 0.008 * _at(_WAVE, 2 * cycles - 0.25),
        body.side_lean - body.sway * _at(_WAVE, cycles - 0.25),
    )
    nape = pelvis + (1 + 0.014 - body.leg - 2 * body.head - body.neck) * spine
    parts = [*_leg(body, worn, pelvis, 1, cycles), *_leg(body, worn, pelvis, -1, cycles + 0.5)]
    soles = [part for part in parts if part.material is Material.SHOES]
    ground = np.min([z for p in soles for z in (p.start[2] - p.start_radii, p.end[2] - p.end_radii[2])], 0)
    parts += [*_trunk(body, worn, pelvis, nape), *_head(body, worn, nape)]
    parts += [*_arm(body, worn, nape, 1, cycles), *_arm(body, worn, nape, -1, cycles + 0.5)]

    ends = np.empty((3, len(parts), 2, *cycles.shape), np.float32)
    radii = np.empty((3, len(parts), 2, len(cycles), 1), np.float32)
    materials = np.empty((len(parts), len(cycles), 1), np.float32)
    for index, part in enumerate(parts):
        ends[:, index, 0], ends[:, index, 1], materials[index] = part.start, part.end, part.material
        for end, size in enumerate((part.start_radii, part.end_radii)):
            if isinstance(size, tuple):
                radii[0, index, end], radii[1, index, end], radii[2, index, end] = size
            else:
                radii[:, index, end] = size
    ends[2] -= ground
    return Figures(
        ends, radii, materials, np.array([part.layer for part in parts], np.float32)[:, None, None]
    )


def _columns(rows: Sequence[Any]) -> SimpleNamespace:
    names = [name for name in vars(rows[0]) if name != "colours"]
    table = np.array([[vars(row)[name] for name in names] for row in rows], np.float32)
    return SimpleNamespace(**dict(zip(names, table.T[:, :, None], strict=True)))


def _hanging(forward: np.ndarray, left: np.ndarray) -> np.ndarray:
    """The unit vector that points down, swung forward and to the left by these angles."""
    return (FORWARD * np.sin(forward) - UP * np.cos(forward)) * np.cos(left) + LEFT * np.sin(left)


def _trunk(body: Any, worn: Any, pelvis: np.ndarray, nape: np.ndarray) -> list[_Part]:
    def level(share: Any, forward: Any) -> np.ndarray:
        return pelvis + share * (nape - pelvis) + FORWARD * forward

    pad, loose = worn.padding, worn.looseness.clip(0, 1)
    ribs = 0.5 * (body.waist + body.shoulders) - 0.004
    seat, waist = level(0.03, -0.008), level(0.36, body.hollow * (1 - 0.5 * loose))
    chest = level(0.68, 0.003 - body.hunch)
    yoke = nape - UP * body.shoulder_slope - FORWARD * (0.006 + 0.5 * body.hunch)
    hem = pelvis - UP * worn.hem - FORWARD * 0.004
    seat_radii = (body.seat, body.hips, 0.055)
    waist_radii = (
        body.belly + pad + loose * (np.maximum(body.seat, body.chest_depth) - body.belly).clip(0),
        body.waist + pad + loose * (body.hips - body.waist).clip(0),
        0.015,
    )
    chest_radii = (body.chest_depth + pad, ribs + pad, 0.03)
    yoke_radii = (0.72 * body.chest_depth + pad, body.shoulders + pad / 2, 0.028)
    flare = pad + worn.flare + 0.1 * worn.hem.clip(0)
    collar = body.throat + 0.006 + worn.collar
    hood, skirt = worn.hood.clip(0) + 0.02, 0.12 + 0.12 * worn.skirt.clip(0, 2)
    pack, behind = worn.bag_size, FORWARD * (body.chest_depth + pad + 0.6 * worn.bag_size)
    purse = pelvis + LEFT * np.sign(worn.bag_side) * (body.hips + pad + 0.02) - FORWARD * 0.03
    return [
        _Part(Material.TROUSERS, -0.02, seat, seat_radii, waist, (body.belly, body.waist, 0.02)),
        _Part(
            Material.TROUSERS * (worn.skirt > 0),
            0.01,
            *(seat, seat_radii, pelvis - UP * skirt, (body.seat + 0.2 * skirt, body.hips + 0.01, 0.006)),
        ),
        _Part(Material.WAIST, 0.06, hem, (body.seat + flare, body.hips + flare, 0.008), waist, waist_radii),
        _Part(Material.CHEST, 0.04, waist, waist_radii, chest, chest_radii),
        _Part(Material.YOKE, 0.04, chest, chest_radii, yoke, yoke_radii),
        _Part(Material.YOKE, 0.03, yoke, yoke_radii, nape + UP * worn.collar, (collar, collar, 0.008)),
        _Part(
            Material.YOKE * (worn.hood > 0),
            0.04,
            *(nape - FORWARD * 0.045, (hood, 0.05, hood), yoke - FORWARD * 0.05 - UP * 0.03, 0.025),
        ),
        _Part(
            Material.BAG * (worn.bag == 1),
            0.04,
            *(
                waist - behind,
                (pack, 1.8 * pack, pack),
                chest - behind + UP * 0.02,
                (0.8 * pack, 1.6 * pack, pack),
            ),
        ),
        _Part(
            Material.BAG * (worn.bag == 2),
            0.04,
            *(purse, (1.7 * pack, 0.6 * pack, 0.02), purse + UP * 2 * pack, (1.5 * pack, 0.4 * pack, 0.02)),
        ),
    ]


def _head(body: Any, worn: Any, nape: np.ndarray) -> list[_Part]:
    size, hair, length = body.head, body.hair.clip(0), body.hair_length.clip(0, 0.14)
    axis = -_hanging(-body.lean - body.stoop, body.head_tilt)
    centre = nape + (body.neck + size - 0.014) * axis
    crown = centre + UP * (0.22 * size)
    chin = centre + size * (FORWARD * (0.48 - 0.4 * body.stoop) - UP * 0.6)
    depth, width = body.head_depth * size, body.head_width * size
    skull = (depth + hair, width + hair, 0.76 * size + hair)
    face = (0.9 * depth, 0.95 * width, 0.6 * size)
    tips = centre - FORWARD * (0.3 * size + 0.35 * length) - UP * length
    peak = crown + FORWARD * (depth + worn.cap.clip(0, 0.03))
    return [
        _Part(Material.SKIN, -0.04, nape - UP * 0.01, body.throat, centre - FORWARD * 0.006, body.throat),
        _Part(
            Material.SKIN, 0.02, centre + FORWARD * 0.008, face, chin, (0.42 * size, 0.5 * size, 0.4 * size)
        ),
        _Part(Material.HAIR, 0.03, crown, skull, tips, (0.5 * size, 0.9 * width + hair, 0.02)),
        _Part(Material.HAIR * (worn.cap > 0), 0.03, crown, skull, peak, (0.02, 0.035, 0.005)),
    ]


def _leg(body: Any, worn: Any, pelvis: np.ndarray, side: int, cycles: np.ndarray) -> list[_Part]:
    thigh = body.stride * (1 + side * body.limp) * _at(_THIGH, cycles) + body.thigh_bias + body.crouch / 2
    late = cycles - body.knee_lag
    bend = body.knee_give * _at(_KNEE_GIVE, late) + body.knee_lift * _at(_KNEE_LIFT, late) + body.crouch
    shank = thigh - bend.clip(-0.03)
    foot = shank + body.push_off * _at(_ANKLE, late)
    bones = body.leg - ANKLE_HEIGHT
    hip = pelvis + LEFT * (side * 0.5 * body.hips) + FORWARD * (0.008 * _at(_WAVE, cycles))
    knee = hip + bones * (1 - body.shin) * _hanging(thigh, side * (body.stance + body.bow))
    ankle = knee + bones * body.shin * _hanging(shank, side * (body.stance - body.bow))
    calf = 0.65 * knee + 0.35 * ankle - FORWARD * 0.005
    heel = ankle + 0.02 * _hanging(foot - 0.5, 0 * foot)
    toe = ankle + body.foot * _hanging(foot + 1.33, side * body.toe_out)
    slack = worn.trousers * (worn.skirt <= 0)
    upper, middle = 0.051 * body.legs_girth + slack / 2, 0.032 * body.legs_girth + slack
    lower = 0.032 * body.legs_girth + 0.8 * slack
    cuff = 0.019 * body.legs_girth + slack + worn.cuffs.clip(0) * (slack > 0)
    below_knee = np.where(worn.skirt > 0, Material.SKIN, Material.TROUSERS)
    return [
        _Part(Material.TROUSERS, -0.06, hip, upper, knee, middle),
        _Part(below_knee, -0.06, knee, middle, calf, lower),
        _Part(below_knee, -0.06, calf, lower, ankle + UP * 0.012, (cuff, cuff, 0.018)),
        _Part(Material.SHOES, -0.07, heel, 0.022 + worn.soles, toe, (0.02, 0.025, 0.013 + worn.soles)),
    ]


def _arm(body: Any, worn: Any, nape: np.ndarray, side: int, cycles: np.ndarray) -> list[_Part]:
    carries = (worn.bag == 3) & (side * worn.bag_side > 0)
    wave = -_at(_WAVE, cycles - body.arm_lag)
    swing = (
        np.abs(body.arm_swing) * (1 + side * body.arm_bias) * (1 - 0.7 * carries.astype(np.float32)) * wave
    )
    bend = (body.elbow + body.elbow_swing * swing.clip(-0.15)).clip(0.03)
    spread = body.arm_spread + 2 * worn.padding
    shoulder = (
        nape
        + LEFT * (side * (body.shoulders - 0.012))
        + UP * (side * body.shoulder_tilt - body.shoulder_slope - 0.01)
        + FORWARD * (body.twist * body.shoulders * wave - 0.006)
    )
    elbow = shoulder + 0.54 * body.arm * _hanging(body.arm_carry + swing, side * spread)
    forearm = _hanging(body.arm_carry + swing + bend, side * (0.4 * spread - body.arm_cross * swing.clip(0)))
    wrist = elbow + 0.46 * body.arm * forearm
    hand = wrist + 0.06 * forearm
    is_long = worn.sleeves > 0
    pad = 0.003 + 0.7 * worn.padding
    upper, middle, lower = (radius * body.arms_girth for radius in (0.028, 0.023, 0.015))
    bag = worn.bag_size
    return [
        _Part(Material.SLEEVES, 0.04, shoulder, upper + pad / 2, elbow, middle + pad * is_long),
        _Part(
            np.where(is_long, Material.SLEEVES, Material.SKIN),
            0.04,
            *(elbow, middle + pad * is_long, wrist, lower + 0.7 * pad * is_long),
        ),
        _Part(Material.SKIN, 0.035, wrist + 0.015 * forearm, 0.017, hand, (0.018, 0.013, 0.018)),
        _Part(
            Material.BAG * carries,
            0.03,
            *(
                hand - UP * 0.03,
                (1.5 * bag, 0.3 * bag, 0.02),
                hand - UP * 3.5 * bag,
                (1.9 * bag, 0.7 * bag, 0.015),
            ),
        ),
    ]
