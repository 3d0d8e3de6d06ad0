"""Many people before one camera. They show how alike strangers look to a model in new footage."""

from collections.abc import Iterator

import cv2
import numpy as np

from gaitfast.imaging.align import SIZE
from gaitfast.synthetic.drawing import bounds, draw, paint, project
from gaitfast.synthetic.figures import pose
from gaitfast.synthetic.people import Outfit, Walker

FRAMES = 12  # over one gait cycle
VARIETY = 0.7  # people in one place tend to be of an age


def render_crowd(
    rng: np.random.Generator, people: int, view: float, pitch: float, aspect: float, edge: float
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each person's aligned colour frames, uint8 `[T, 3, 64, 64]`, and masks, `[T, 64, 64]`.

    Args:
        rng: decides who they are.
        people: how many.
        view, pitch: the camera's, as for `project`.
        aspect: the width of a pixel over its height.
        edge: from 0 to 1, where a blurred outline is cut: low for swollen masks, and high for thin ones.
    """
    walkers = [Walker.random(rng, VARIETY) for _ in range(people)]
    times = np.arange(FRAMES) / FRAMES / np.array([[walker.cadence] for walker in walkers])
    outfits = [Outfit.random(rng) for _ in walkers]
    outlines = project(pose(walkers, outfits, times), view, pitch, distance=6)
    outlines[..., :10] *= [aspect, 1, aspect**2, aspect, 1] * 2
    for outline, outfit in zip(outlines, outfits, strict=True):
        _, top, _, bottom = bounds(outline).T
        heights = 2 * SIZE[0] / (bottom - top)
        feet = np.column_stack([np.full(FRAMES, SIZE[1]), -top * heights])
        materials = draw(outline, (2 * SIZE[0], 2 * SIZE[1]), feet, heights)
        pictures = paint(materials.reshape(-1, 2 * SIZE[1]), outfit.colours, 2)
        outlined = cv2.blur(pictures[..., 3], (3, 3)) - 255 * edge
        masks = (4 * outlined + 128).clip(0, 255).astype(np.uint8).reshape(FRAMES, *SIZE)
        yield pictures.reshape(FRAMES, *SIZE, 4)[..., :3].transpose(0, 3, 1, 2).copy(), masks
