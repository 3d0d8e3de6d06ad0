"""Turns the masks of one walk, and its colour frames if it has any, into aligned frames and a GEI."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch

from gaitfast import ops
from gaitfast.imaging.bodies import find_bodies
from gaitfast.imaging.levels import border_of, is_one_colour, light_on_black
from gaitfast.imaging.skips import BLANK, Skip, UnusableFrame
from gaitfast.imaging.walks import AlignedWalk, Outcome, Walk
from gaitfast.ops.native import native

SIZE = (64, 64)
MIN_FRAMES = 5
BLOCK_BYTES = 128 * 2**20  # of masks held at once; a longer walk is aligned in several blocks
BATCH = 32
SOFT_EDGE = 0.03  # of the walker's height: how far a soft mask may fade out past its solid part

NOT_A_MASK = "not a light figure on black, nor a mask in two other colours (photographs need masks)"
OTHER_SIZE = "its mask has another size"
TOO_SHORT = f"fewer than {MIN_FRAMES} usable frames"


class Shot(NamedTuple):
    """One moment of a walk. Its images are read on demand, and reading may raise `UnusableFrame`."""

    name: str
    mask: Callable[[], np.ndarray]  # uint8 [H, W]
    frame: Callable[[], np.ndarray] | None  # uint8 [H, W, 3]; None for a silhouette


class _Patch(NamedTuple):
    """The part of a shot's mask that isn't black."""

    shot: Shot
    pixels: np.ndarray
    runs: np.ndarray
    origin: tuple[int, int]  # x, y
    frame_shape: tuple[int, ...]
    was_inverted: bool


class Cutout(NamedTuple):
    """The walker alone, with the box in the cutout's own pixels."""

    mask: np.ndarray
    frame: np.ndarray | None
    box: tuple[float, ...]


def preprocessing(colour: bool) -> dict[str, Any]:
    """What a model must know of its input. Any change to the pixels that come out raises `alignment`."""
    return {"content": "masked-rgb" if colour else "silhouette", "size": list(SIZE), "alignment": 1}


def align_walk(labels: tuple[str, str, str], where: str, shots: Iterable[Shot]) -> Outcome:
    """Aligns the walk with these subject, condition and view. None if too little of it is usable."""
    skips: list[Skip] = []
    crops = [crop for block in _blocks(shots, skips) for crop in _align_block(block, skips)]
    if sum(len(masks) for masks, _ in crops) < MIN_FRAMES:
        return None, [*skips, Skip("walk", where, TOO_SHORT)]
    masks = np.concatenate([masks[:, 0] for masks, _ in crops])
    colour = [frames for _, frames in crops if frames is not None]
    return assemble_walk(labels, masks, np.concatenate(colour) if colour else None), skips


def assemble_walk(labels: tuple[str, str, str], masks: np.ndarray, frames: np.ndarray | None) -> AlignedWalk:
    """Takes aligned masks `[T, 64, 64]` and, unless they are silhouettes, masked frames `[T, 3, 64, 64]`."""
    gei = (masks.sum(0, np.uint32) / (255 * len(masks))).astype(np.float32)
    walk = Walk(*labels, len(masks))
    if frames is None:
        return AlignedWalk(walk, masks[:, None], None, gei)
    return AlignedWalk(walk, frames, masks, gei)


def _blocks(shots: Iterable[Shot], skips: list[Skip]) -> Iterator[list[_Patch]]:
    block, held = [], 0
    for shot in shots:
        try:
            patch = _read_patch(shot)
        except UnusableFrame as cause:
            skips.append(Skip("frame", shot.name, str(cause)))
            continue
        block.append(patch)
        held += patch.pixels.nbytes + 8 * patch.runs.nbytes  # finding bodies takes several arrays a run
        if held > BLOCK_BYTES:
            yield block
            block, held = [], 0
    if block:
        yield block


def _read_patch(shot: Shot) -> _Patch:
    mask = shot.mask()
    x1, y1, x2, y2, peak = native.find_bounds(mask)
    was_inverted = False
    # Only a mask whose background may not be black, or whose figure is dim, needs a closer look.
    if x2 - x1 == mask.shape[1] or (0 < peak < 255 and not is_one_colour(mask[y1:y2, x1:x2], peak)):
        was_inverted = bool((border_of(mask) > 127).mean() > 0.5)
        mask = light_on_black(mask)
        x1, y1, x2, y2, peak = native.find_bounds(mask)
    if peak == 0:
        raise UnusableFrame(BLANK)
    pixels = mask[y1:y2, x1:x2].copy()
    if peak < 255 and is_one_colour(pixels, peak):  # such as 0/1
        pixels[pixels > 0] = 255
    if x2 - x1 == mask.shape[1] and (pixels[:, [0, -1]] > 16).sum() > 1.5 * len(mask):
        raise UnusableFrame(NOT_A_MASK)
    runs = native.label_runs(pixels)
    if len(runs) == 0:
        raise UnusableFrame(BLANK)
    return _Patch(shot, pixels, runs, (x1, y1), mask.shape, was_inverted)


def _align_block(patches: list[_Patch], skips: list[Skip]) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
    # A frame that is the negative of its walk is one in which the background subtraction failed.
    usual = 2 * sum(patch.was_inverted for patch in patches) > len(patches)
    skips += [Skip("frame", patch.shot.name, NOT_A_MASK) for patch in patches if patch.was_inverted != usual]
    patches = [patch for patch in patches if patch.was_inverted == usual]
    bodies = find_bodies(
        [patch.runs for patch in patches],
        np.array([patch.origin for patch in patches]),
        np.array([patch.frame_shape for patch in patches]),
    )
    batch = []
    for patch, box, extent, fault in zip(
        patches, bodies.boxes.tolist(), bodies.extents.tolist(), bodies.faults, strict=True
    ):
        try:
            if fault:
                raise UnusableFrame(fault)
            batch.append(_cut_out(patch, box, extent))
        except UnusableFrame as cause:
            skips.append(Skip("frame", patch.shot.name, str(cause)))
        if len(batch) == BATCH:
            yield crop_cutouts(batch)
            batch = []
    if batch:
        yield crop_cutouts(batch)


def _cut_out(patch: _Patch, box: Sequence[float], extent: Sequence[int]) -> Cutout:
    x, y = patch.origin
    edge = int(SOFT_EDGE * (box[3] - box[1])) + 1
    left, top = max(extent[0] - edge, x), max(extent[1] - edge, y)
    mask = patch.pixels[top - y : extent[3] + edge - y, left - x : extent[2] + edge - x]
    frame = None
    if patch.shot.frame is not None:
        whole = patch.shot.frame()
        if whole.shape[:2] != patch.frame_shape:
            raise UnusableFrame(OTHER_SIZE)
        frame = whole[top : top + mask.shape[0], left : left + mask.shape[1]].copy()
    return Cutout(mask, frame, (box[0] - left, box[1] - top, box[2] - left, box[3] - top))


def crop_cutouts(cutouts: list[Cutout]) -> tuple[np.ndarray, np.ndarray | None]:
    """Aligned masks `[N, 1, 64, 64]` and masked frames `[N, 3, 64, 64]`, uint8."""
    masks = _stack([cutout.mask for cutout in cutouts])
    boxes = torch.tensor([cutout.box for cutout in cutouts], dtype=torch.float32, device="cpu")

    def crop(frames: torch.Tensor) -> np.ndarray:
        aligned = ops.soft_mask_crop(frames, masks, boxes, size=SIZE).numpy()
        return cv2.convertScaleAbs(aligned.reshape(len(aligned), -1), alpha=255).reshape(aligned.shape)

    colour = [cutout.frame for cutout in cutouts if cutout.frame is not None]
    return crop(torch.full_like(masks, 255)[..., None]), crop(_stack(colour)) if colour else None


def _stack(images: list[np.ndarray]) -> torch.Tensor:
    """Pads with black at the right and the bottom."""
    stacked = np.zeros(
        (len(images), *map(max, zip(*(image.shape for image in images), strict=True))), np.uint8
    )
    for slot, image in zip(stacked, images, strict=True):
        slot[: image.shape[0], : image.shape[1]] = image
    return torch.from_numpy(stacked)
