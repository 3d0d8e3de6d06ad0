"""Cuts the people that a masker found out of their frame, so that the frame can go."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch

from gaitfast import ops
from gaitfast.imaging.align import SOFT_EDGE
from gaitfast.video.masks import People
from gaitfast.video.sightings import AT_BORDER, MERGED, Box

MAX_FOREIGN = 0.03  # of a figure's area that another's may have inside its box
_LOOK = (6, 1)  # bands from head to foot, whose colours tell people apart


@dataclass(frozen=True)
class Figure:
    """Someone or something in one frame, in working pixels."""

    box: Box
    area: int
    look: np.ndarray  # [4, bands]: the mean colour of each band, and how much of it the mask covers
    origin: tuple[int, int]  # x and y of `mask` and `pixels` in the frame
    mask: np.ndarray
    pixels: np.ndarray
    fault: str | None


def cut_figures(pixels: np.ndarray, people: People) -> list[Figure]:
    if not len(people.boxes):
        return []
    masks = torch.from_numpy(people.masks).expand(len(people.boxes), -1, -1)
    looks, boxes = _looks(pixels, masks, people.boxes), people.boxes.tolist()
    height, width = pixels.shape[:2]
    figures = []
    for index, (mask, (x1, y1, x2, y2)) in enumerate(zip(masks.numpy(), boxes, strict=True)):
        area = _solid_area(mask, x1, y1, x2, y2)
        edge = int(SOFT_EDGE * (y2 - y1)) + 1
        if _solid_area(mask, max(x1 - edge, 0), max(y1 - edge, 0), x2 + edge, y2 + edge) > area:
            edge = 0  # someone else is that near
        left, top = max(x1 - edge, 0), max(y1 - edge, 0)
        window = np.s_[top : y2 + edge, left : x2 + edge]
        fault = None
        if min(x1, y1, width - x2, height - y2) <= 1:
            fault = AT_BORDER
        elif _foreign_area(index, masks.numpy(), boxes) > MAX_FOREIGN * area:
            fault = MERGED
        cutouts = mask[window].copy(), pixels[window].copy()
        figures.append(Figure((x1, y1, x2, y2), area, looks[index], (left, top), *cutouts, fault))
    return figures


def _looks(pixels: np.ndarray, masks: torch.Tensor, boxes: np.ndarray) -> np.ndarray:
    """The mean colour of each band along the middle of each box, where its mask is set."""
    windows, indices = torch.from_numpy(boxes).float(), torch.from_numpy(np.zeros(len(boxes), np.int64))
    frames = torch.from_numpy(pixels)[None]
    colour = ops.soft_mask_crop(frames, masks, windows, size=_LOOK, frame_indices=indices).numpy()[..., 0]
    cover = ops.soft_mask_crop(masks[..., None], masks, windows, size=_LOOK).numpy()[..., 0]
    return np.concatenate([np.minimum(colour / (cover + 1e-6), 1), cover], 1)


def _solid_area(mask: np.ndarray, x1: int, y1: int, x2: int, y2: int) -> int:
    return cv2.countNonZero(mask[y1:y2, x1:x2] & 128) if x1 < x2 and y1 < y2 else 0


def _foreign_area(index: int, masks: np.ndarray, boxes: list[list[int]]) -> int:
    """The pixels of others in this figure's box."""
    x1, y1, x2, y2 = boxes[index]
    return sum(
        _solid_area(masks[other], max(x1, left), max(y1, top), min(x2, right), min(y2, bottom))
        for other, (left, top, right, bottom) in enumerate(boxes)
        if other != index and left < x2 and x1 < right
    )
