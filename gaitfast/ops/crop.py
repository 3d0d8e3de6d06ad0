"""Cuts masked people out of frames."""

from torch import Tensor

from gaitfast.ops import reference


def soft_mask_crop(
    frames: Tensor, masks: Tensor, boxes: Tensor, *, size: tuple[int, int] = (64, 32), scale: float = 1.0
) -> Tensor:
    return reference.soft_mask_crop(frames, masks, boxes, size=size, scale=scale)
