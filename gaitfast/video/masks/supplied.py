"""Masks that the user brings: with each frame, as a folder of images or as a video."""

import logging
from pathlib import Path

import cv2
import numpy as np

from gaitfast.core.names import natural_key, pair_frames
from gaitfast.errors import GaitfastError
from gaitfast.imaging.images import decode_mask
from gaitfast.imaging.levels import is_on_black, light_on_black, mask_from
from gaitfast.imaging.limits import read_file
from gaitfast.imaging.skips import UnusableFrame
from gaitfast.video.frames import Frame, list_images, read_frames, shrink
from gaitfast.video.masks.masker import Masker, People, people_in
from gaitfast.video.options import UnusableVideo

logger = logging.getLogger(__name__)


class SuppliedMasks(Masker):
    """Takes the mask that comes with each frame. One mask shows everybody."""

    def __init__(self) -> None:
        self._frames = self._missing = 0

    def find(self, frame: Frame) -> People:
        mask = self._mask_of(frame)
        self._frames += 1
        if mask is None:
            self._missing += 1
            mask = np.zeros(frame.shape, np.uint8)
        if mask.shape != frame.shape:
            sizes = (f"{width}×{height}" for height, width in (mask.shape, frame.shape))
            raise UnusableVideo(
                "its masks have another size", "They are {} and its frames {}.".format(*sizes)
            )
        return people_in(shrink(cv2.inRange(mask, 1, 255) if _is_labels(mask) else light_on_black(mask)))

    def finish(self) -> None:
        if self._missing == self._frames > 0:
            raise UnusableVideo("none of its frames has a mask", "Number the masks as the frames are.")
        if self._missing:
            logger.warning("%d of %d frames have no readable mask.", self._missing, self._frames)

    def _mask_of(self, frame: Frame) -> np.ndarray | None:
        return frame.mask


class MaskFolder(SuppliedMasks):
    """Pairs a folder of `frames` as `prepare` does, and a video's frames by the masks' numbers."""

    def __init__(self, folder: Path, frames: Path | None) -> None:
        super().__init__()
        self._folder = folder
        masks = [path.name for path in list_images(folder)]
        self._names: dict[str | int, str] = {}  # of the masks, by their frame's name or index
        if frames is not None and frames.is_dir():
            pairs = pair_frames(masks, [path.name for path in list_images(frames)])
            self._names.update({frame: mask for mask, frame in pairs.items()})
        else:
            self._names.update(zip(_frame_indices(masks), masks, strict=True))

    def _mask_of(self, frame: Frame) -> np.ndarray | None:
        name = self._names.get(frame.name or frame.index)
        try:
            return None if name is None else decode_mask(read_file(str(self._folder / name)))
        except UnusableFrame:
            return None


class MaskVideo(SuppliedMasks):
    """Pairs frame by frame."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._masks = read_frames(path)

    def _mask_of(self, frame: Frame) -> np.ndarray | None:
        mask = next((mask for mask in self._masks if mask.index >= frame.index), None)
        return None if mask is None else mask_from(mask.pixels)


def as_mask(mask: np.ndarray) -> np.ndarray:
    """A copy as uint8, of bools, floats from 0 to 1, or integers."""
    mask = np.asarray(mask)
    if mask.ndim != 2:
        raise GaitfastError(f"A mask must have the shape [H, W], not {list(mask.shape)}.")
    if mask.dtype.kind in "bf":
        mask = np.rint(mask * np.float32(255))
    if not (mask.min() >= 0 and mask.max() <= 255):
        raise GaitfastError("A mask must hold bools, floats from 0 to 1, or integers from 0 to 255.")
    return mask.astype(np.uint8, order="C")


def _is_labels(mask: np.ndarray) -> bool:
    """Whether a mask is 0/1, one number a person or one dark colour, and not a blank one's noise."""
    if mask.max() >= 128 or not is_on_black(mask):
        return False
    steps = int(np.count_nonzero(mask[:, 1:] != mask[:, :-1]))
    return 3 * steps < 2 * cv2.countNonZero(mask)


def _frame_indices(names: list[str]) -> list[int]:
    """From the last number in each name or, where those repeat or lack, from the names' order."""
    keys = [natural_key(Path(name).stem) for name in names]
    numbers = [int(key[-2]) for key in keys if len(key) > 1]
    if len(set(numbers)) < len(names):
        return list(range(len(names)))
    first = min(1, *numbers)
    return [number - first for number in numbers]
