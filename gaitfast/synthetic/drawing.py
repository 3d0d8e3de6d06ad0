"""Shows figures to a camera, and draws them."""

from collections.abc import Iterator

import cv2
import numpy as np

from gaitfast.ops.native import native
from gaitfast.synthetic.figures import Figures, pose
from gaitfast.synthetic.people import Material, Outfit, Walker

Numbers = np.ndarray | float

# A hull is two ellipses, each its centre's x and y and its matrix's xx, xy and yy, and then a material.
_X, _Y, _XX, _YY = ([column, column + 5] for column in (0, 1, 2, 4))


def project(figures: Figures, view: Numbers, pitch: Numbers = 0.0, distance: Numbers = np.inf) -> np.ndarray:
    """The parts' outlines `[N, T, parts, 11]`, from the farthest to the nearest, for `draw`.

    They are in heights of the walker, from the ground under it, with x to the right and y down.

    Args:
        figures: from `pose`. The other arguments are each a number, `[N, 1]` or `[N, T]`.
        view: degrees, as in CASIA-B: 0 faces the camera, 90 walks to the left, 180 walks away.
        pitch: the degrees by which the camera looks down.
        distance: from the camera, in heights of the walker. It must be above 1.
    """
    turn, tilt = np.radians(view, dtype=np.float32), np.radians(pitch, dtype=np.float32)
    sin, cos, dip, level = np.sin(turn), np.cos(turn), np.sin(tilt), np.cos(tilt)
    forward, left, up = figures.ends
    towards = forward * cos + left * sin
    nearness = towards * level + (up - 0.5) * dip
    nearby = 1 / np.asarray(distance, np.float32)
    scale = 1 / (1 - nearness * nearby)
    x = (left * cos - forward * sin) * scale
    y = (towards * dip - (up - 0.5) * level) * scale - 0.5 * level / (1 + 0.5 * dip * nearby)
    a, b, c = figures.radii**2
    xx, xy = a * sin**2 + b * cos**2, (b - a) * sin * cos * dip
    yy = (a * cos**2 + b * sin**2) * dip**2 + c * level**2
    hulls = np.empty((11, len(x), *x.shape[2:]), np.float32)
    for column, values in enumerate((x, y, xx * scale**2, xy * scale**2, yy * scale**2)):
        hulls[column], hulls[column + 5] = values[:, 0], values[:, 1]
    hulls[10] = figures.materials
    order = (towards.mean(1) + figures.layers).transpose(1, 2, 0).argsort()
    walks, moments = np.indices(order.shape, sparse=True)[:2]
    return hulls.transpose(2, 3, 1, 0)[walks, moments, order]


def bounds(outlines: np.ndarray) -> np.ndarray:
    """`[..., 4]`: the x1, y1, x2 and y2 around each figure of `[..., parts, 11]`."""
    centres = np.stack([outlines[..., _X], outlines[..., _Y]])
    reaches = np.sqrt(np.stack([outlines[..., _XX], outlines[..., _YY]]))
    drawn = outlines[..., 10:] > 0
    low = (centres - reaches).min((-2, -1), where=drawn, initial=np.inf)
    high = (centres + reaches).max((-2, -1), where=drawn, initial=-np.inf)
    return np.moveaxis(np.concatenate([low, high]), 0, -1)


def draw(outlines: np.ndarray, shape: tuple[int, int], feet: Numbers | tuple, height: Numbers) -> np.ndarray:
    """Each pixel's `Material`, uint8 `[T, H, W]`.

    Args:
        outlines: `[T, parts, 11]`.
        shape: H and W.
        feet: the x and y of the ground under the walker, in pixels; `[T, 2]` for a walker who travels.
        height: the walker's height in pixels, or `[T]` of them.
    """
    powers = np.array([1, 1, 2, 2, 2] * 2 + [0], np.float32)
    hulls = outlines * np.asarray(height, np.float32).reshape(-1, 1, 1) ** powers
    offsets = np.asarray(feet, np.float32).reshape(-1, 1, 2)
    hulls[..., 0:2] += offsets
    hulls[..., 5:7] += offsets
    return native.draw_hulls(hulls, *shape)


def paint(materials: np.ndarray, colours: np.ndarray | tuple, shrink: int) -> np.ndarray:
    """A figure on black with its soft mask, uint8 `[H, W, 4]`, from one drawn `shrink` times as large.

    `colours` holds an RGB colour for each `Material`.
    """
    palette = np.full((len(Material), 4), 255, np.uint8)
    palette[:, :3] = colours
    palette[Material.NOTHING] = 0
    large = palette.view(np.uint32)[:, 0].take(materials)[..., None].view(np.uint8)
    return cv2.resize(large, None, fx=1 / shrink, fy=1 / shrink, interpolation=cv2.INTER_AREA)


def render_walk(
    walker: Walker,
    outfit: Outfit,
    *,
    view: Numbers,
    times: np.ndarray,
    background: np.ndarray,
    feet: np.ndarray | tuple[float, float],
    height: Numbers,
    pitch: Numbers = 0.0,
    distance: Numbers = np.inf,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields an RGB frame, uint8 `[H, W, 3]`, and its soft mask, uint8 `[H, W]`, for each moment.

    Args:
        walker: the build and the way of walking, such as `Walker.random(rng)`.
        outfit: the clothes, such as `Outfit.random(rng)`.
        view: degrees, as in CASIA-B: 0 faces the camera, 90 walks to the left, 180 walks away; or `[T]`.
        times: `[T]`, seconds.
        background: uint8 `[H, W, 3]`.
        feet: the x and y of the ground under the walker, in pixels; `[T, 2]` for a walker who travels.
        height: the walker's height in pixels; `[T]` for one who comes nearer.
        pitch: the degrees by which the camera looks down, or `[T]` of them.
        distance: from the camera in heights of the walker, or `[T]` of them. It sets the perspective.
    """
    outlines = project(pose([walker], [outfit], np.asarray(times)[None]), view, pitch, distance)[0]
    places, heights = np.broadcast_to(feet, (len(outlines), 2)), np.broadcast_to(height, len(outlines))
    windows = bounds(outlines) * heights[:, None] + np.tile(places, 2) + (0, 0, 1, 1)
    windows = windows.clip(0, background.shape[1::-1] * 2).astype(int).tolist()
    for outline, place, size, (x1, y1, x2, y2) in zip(outlines, places, heights, windows, strict=True):
        frame, mask = background.copy(), np.zeros(background.shape[:2], np.uint8)
        if x1 < x2 and y1 < y2:
            fine = 2 if size >= 64 else 4
            shape = (fine * (y2 - y1), fine * (x2 - x1))
            (materials,) = draw(outline[None], shape, fine * (place - (x1, y1)), fine * size)
            *planes, mask[y1:y2, x1:x2] = cv2.split(paint(materials, outfit.colours, fine))
            shown = cv2.multiply(frame[y1:y2, x1:x2], cv2.merge([~mask[y1:y2, x1:x2]] * 3), scale=1 / 255)
            frame[y1:y2, x1:x2] = cv2.add(shown, cv2.merge(planes))
        yield frame, mask
