"""Aligned silhouettes of new people under random cameras, with the faults of real masks."""

from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
import torch

from gaitfast import ops
from gaitfast.imaging.align import SIZE
from gaitfast.synthetic.drawing import draw, project
from gaitfast.synthetic.figures import pose
from gaitfast.synthetic.people import Material, Outfit, Walker

BAG, NEW_SCENE = 0.15, 0.25  # the chances of each, for each of a subject's walks
SUBTRACTED = 0.65  # the share of subjects whose masks come from background subtraction, not a network
_SHADOW = len(Material)


class _Walk(NamedTuple):
    walker: Walker
    outfit: Outfit
    wall: float | None  # the grey of the background, if the masks come from subtracting it
    aspect: float  # of the pixels, which video doesn't always keep square


def render_silhouettes(
    rng: np.random.Generator,
    subjects: int,
    walks: int,
    frames: int,
    frame_step: int = 1,
    new_clothes: float = 0.1,
) -> np.ndarray:
    """uint8 `[subjects, walks, frames, 64, 64]`. Each walk has a camera, a pace and a frame rate of its own.

    The frames are one in every `frame_step` of a video's. `new_clothes` is the chance that a walk isn't in
    its subject's usual outfit.
    """
    drawn = [walk for _ in range(subjects) for walk in _walks(rng, walks, new_clothes)]
    walkers, outfits, *_ = zip(*drawn, strict=True)
    column = (len(walkers), 1)
    rates = rng.choice([10, 15, 20, 25, 30], column, p=[0.05, 0.05, 0.1, 0.5, 0.3])
    seconds = (np.arange(frames) - frames / 2) * frame_step / rates
    outlines = project(
        pose(walkers, outfits, seconds + rng.uniform(0, 10, column)),
        view=rng.uniform(0, 360, column) + rng.normal(0, 6, column) * seconds,
        pitch=rng.exponential(7, column).clip(max=45) - 2,
        distance=1 / rng.uniform(0.04, 0.35, column),
    )
    clips = [_silhouettes(rng, *walk) for walk in zip(outlines, drawn, strict=True)]
    return np.stack(clips).reshape(subjects, walks, frames, *SIZE)


def _walks(rng: np.random.Generator, count: int, new_clothes: float) -> list[_Walk]:
    """One person's walks, mostly in the same clothes and scene. A bag says nothing of who carries it."""

    def outfit() -> Outfit:
        return Outfit.random(rng, coat=rng.random() < 0.08)

    def wall() -> float | None:
        return rng.uniform(40, 255) if rng.random() < SUBTRACTED else None

    walker, usual, usual_wall, aspect = Walker.random(rng), outfit(), wall(), rng.uniform(1, 1.1)
    walks = []
    for clothes, carried, moved, pace in rng.random((count, 4)).tolist():
        worn = outfit() if clothes < new_clothes else usual
        worn = replace(worn, bag=int(rng.integers(1, 4))) if carried < BAG else worn
        speed = 1 + 0.35 * (2 * pace - 1) ** 3
        behind = wall() if moved < NEW_SCENE else usual_wall
        walks.append(_Walk(walker.on_another_walk(rng, speed), worn, behind, aspect))
    return walks


def _silhouettes(rng: np.random.Generator, outlines: np.ndarray, walk: _Walk) -> np.ndarray:
    """One walk. Its frames are worked on as one tall image."""
    height, (_, outfit, wall, aspect) = 52 * 2.2 ** rng.random(), walk
    outlines = outlines * np.array([aspect, 1, aspect**2, aspect, 1] * 2 + [1], np.float32)
    outlines[..., [0, 5]] += rng.normal(0, 0.025) * (outlines[..., [1, 6]] + 0.5)  # a camera is never level
    shape = (int(1.25 * height), int(0.9 * height))
    if rng.random() < (0.15 if wall is None else 0.5):
        outlines = np.concatenate([_shadow(rng, outlines), outlines], 1)
    feet = np.array([0.5 * shape[1], 1.1 * height]) + rng.random((len(outlines), 2))
    materials = draw(outlines, shape, feet, height).reshape(-1, shape[1])

    blurred = cv2.blur(_above(materials, 0), (3, 3))
    edges = cv2.addWeighted(
        blurred,
        1,
        _noise(rng, materials.shape, rng.uniform(2, 6)),
        rough := rng.uniform(0.1, 0.8),
        -128 * rough,
    )
    level = rng.uniform(70, 130)
    if wall is None:
        gain = rng.uniform(2, 6)
        masks = cv2.addWeighted(cv2.min(edges, cv2.add(blurred, blurred)), gain, edges, 0, 128 - gain * level)
    else:
        masks = _above(edges, max(level, 128 * rough))
        masks = cv2.bitwise_and(masks, _stands_out(rng, materials, outfit, wall, len(outlines)))
        side = 2 + int(rng.random() < height / 150)
        square = np.ones((side, side), np.uint8)
        masks = cv2.morphologyEx(masks, cv2.MORPH_CLOSE, square)
        if rng.random() < 0.7:
            masks = cv2.morphologyEx(masks, cv2.MORPH_OPEN, square)
    return _align(masks.reshape(-1, *shape), height)


def _above(image: np.ndarray, level: float) -> np.ndarray:
    return cv2.threshold(image, level, 255, cv2.THRESH_BINARY)[1]


def _noise(rng: np.random.Generator, shape: tuple[int, ...], cell: float) -> np.ndarray:
    """uint8 blotches that are about `cell` pixels across."""
    coarse = rng.integers(256, size=(int(shape[0] / cell) + 2, int(shape[1] / cell) + 2), dtype=np.uint8)
    return cv2.resize(coarse, shape[::-1])


def _shadow(rng: np.random.Generator, outlines: np.ndarray) -> np.ndarray:
    """A flickering patch on the ground, `[T, 1, 11]`."""
    count = len(outlines)
    lowest = outlines[..., [1, 6]].max((1, 2))
    ends = np.zeros((count, 2, 5))
    ends[..., 0] = rng.normal(0, (0.02, 0.07)) + rng.normal(0, 0.03, (count, 2))
    ends[..., 1] = lowest[:, None] + rng.normal(0, 0.012) + rng.normal(0, 0.006, (count, 2))
    ends[..., 2] = (rng.uniform(0.02, 0.08) * rng.uniform(0.5, 1.2, (count, 2))) ** 2
    ends[..., 4] = (rng.uniform(0.008, 0.03) * rng.uniform(0.5, 1.2, (count, 2))) ** 2
    shows = rng.random((count, 1)) < rng.uniform(0.3, 1.3)
    return np.hstack([ends.reshape(count, 10), _SHADOW * shows]).astype(np.float32)[:, None]


def _stands_out(
    rng: np.random.Generator, materials: np.ndarray, outfit: Outfit, wall: float, frames: int
) -> np.ndarray:
    """Where the walker differs from the background. Clothes of its colour leave holes, and so do seams."""
    greys = np.zeros(256, np.uint8)
    greys[: len(Material)] = [colour[1] for colour in outfit.colours]
    greys[Material.HAIR] = 0
    picture = cv2.LUT(materials, greys)
    if rng.random() < 0.1:
        picture = cv2.blur(picture, (3, 3))
    rows = len(materials) // frames
    bands = np.interp(np.arange(rows), np.linspace(0, rows, 7), rng.normal(wall, 12, 7))
    scenery = np.tile(bands.clip(0, 255).astype(np.uint8)[:, None], (frames, materials.shape[1]))
    texture = _noise(rng, materials.shape, rows / rng.uniform(8, 20))
    busy = rng.uniform(0.1, 0.3)
    difference = cv2.absdiff(picture, cv2.addWeighted(scenery, 1, texture, busy, -128 * busy))
    return _above(difference, rng.uniform(2, 18))


def _align(masks: np.ndarray, height: float) -> np.ndarray:
    """Crops from the top to the bottom of what the masks show, about their centres, as `prepare` does."""
    count, rows, columns = masks.shape
    widths = cv2.reduce(masks.reshape(-1, columns), 1, cv2.REDUCE_SUM, dtype=cv2.CV_32S).reshape(count, rows)
    solid = widths >= 0.02 * 255 * height
    top, bottom = solid.argmax(1), rows - solid[:, ::-1].argmax(1)
    top, bottom = (
        edge.clip(*(np.sort(edge)[count // 2] + height * np.array([-0.04, 0.04]))) for edge in (top, bottom)
    )
    bottom = np.maximum(bottom, top + height / 2)
    depths = masks.sum(1, np.float32) + 1e-6
    centre, half = depths @ (np.arange(columns) + 0.5) / depths.sum(1), (bottom - top) / 2
    boxes = torch.from_numpy(np.stack([centre - half, top, centre + half, bottom], 1))
    white = torch.full((count, rows, columns, 1), 255, dtype=torch.uint8, device="cpu")
    crops = ops.soft_mask_crop(white, torch.from_numpy(masks), boxes, size=SIZE).numpy()
    return cv2.convertScaleAbs(crops.reshape(count, -1), alpha=255).reshape(count, *SIZE)
