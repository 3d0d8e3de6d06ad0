"""Pictures that are scaled to a store's size and need no alignment: faces and ready-made GEIs."""

import os
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from gaitfast.core.files import PathLike
from gaitfast.errors import GaitfastError
from gaitfast.imaging.align import SIZE
from gaitfast.imaging.images import decode_frame, decode_pixels
from gaitfast.imaging.levels import gei_from
from gaitfast.imaging.limits import read_file
from gaitfast.imaging.skips import BLANK, UnusableFrame


def read_image(path: PathLike, channels: int) -> np.ndarray:
    """Reads one face as `prepare` stores it.

    Args:
        path: an image file.
        channels: 1 for grey, or 3 for RGB.

    Returns:
        uint8 `[channels, 64, 64]`.
    """
    return read_file_as(path, lambda data: decode_image(data, channels))


def read_gei(path: PathLike) -> np.ndarray:
    """Reads one gait energy image as `prepare` stores it.

    Args:
        path: a grey image file, with a black, white or transparent background.

    Returns:
        float32 `[64, 64]` from 0 to 1, light on black.
    """
    return read_file_as(path, decode_gei)


def decode_image(data: bytes, channels: int) -> np.ndarray:
    image = resize(decode_frame(data), *SIZE)
    return _to_grey(image)[None] if channels == 1 else image.transpose(2, 0, 1).copy()


def decode_gei(data: bytes, hidden: np.ndarray | None = None) -> np.ndarray:
    gei = fit_height(gei_from(*decode_pixels(data), hidden).astype(np.float32) / 255).clip(0, 1)
    if not gei.any():
        raise UnusableFrame(BLANK)
    return gei


def mean_picture(frames: np.ndarray) -> np.ndarray:
    """What stands for the GEI of uint8 `[T, C, 64, 64]` frames without masks: their mean, in grey."""
    mean = frames.mean(0, np.float32) / 255
    return mean[0] if len(mean) == 1 else _to_grey(mean.transpose(1, 2, 0)).clip(0, 1)


def _to_grey(image: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def fit_height(image: np.ndarray) -> np.ndarray:
    """Scales `[H, W, ...]` to a store's height, and pads or cuts both sides alike to its width."""
    height, width = image.shape[:2]
    cut = max(width - height, 0) // 2
    scaled = resize(
        image[:, cut : cut + height], SIZE[0], min(max(round(SIZE[0] * width / height), 1), SIZE[1])
    )
    fitted = np.zeros(SIZE + image.shape[2:], image.dtype)
    left = (SIZE[1] - scaled.shape[1]) // 2
    fitted[:, left : left + scaled.shape[1]] = scaled
    return fitted


def resize(image: np.ndarray, height: int, width: int) -> np.ndarray:
    shrinks = image.shape[0] * image.shape[1] > height * width
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)


def read_file_as(path: PathLike, decode: Callable[[bytes], np.ndarray]) -> np.ndarray:
    """Decodes one image file, and explains why if it can't."""
    try:
        return decode(read_file(os.fspath(path)))
    except UnusableFrame as cause:
        raise GaitfastError(f"Can't use {Path(path)}: {cause}.") from cause
