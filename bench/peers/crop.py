"""Frames to crop, and the same crop written with OpenCV, PyTorch and torchvision.

The peers that cut windows out get them ready made, in whole pixels and inside the frame, which spares them
the fractional corners and the padding.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

SIZE = (64, 32)
# A frame's height and width, and the height of the person in it.
RESOLUTIONS = {"240p": (240, 320, 150), "1080p": (1080, 1920, 600)}

Peers = dict[str, Callable[[], Tensor]]


class Scene(NamedTuple):
    frames: Tensor
    masks: Tensor
    boxes: Tensor


def make_scene(resolution: str, count: int, channels: int, mask_dtype: torch.dtype, device: str) -> Scene:
    """A person who crosses the frame and comes closer."""
    height, width, person = RESOLUTIONS[resolution]
    frames = torch.randint(256, (count, height, width, channels), dtype=torch.uint8, device=device)
    masks = torch.randint(256, (count, height, width), dtype=torch.uint8, device=device)
    if mask_dtype != torch.uint8:
        masks = masks > 127 if mask_dtype == torch.bool else masks.to(mask_dtype).div_(255)
    progress = (torch.arange(count, device=device) + 0.5) / count
    x, y, half = width * (0.2 + 0.6 * progress), height / 2, person * (0.45 + 0.1 * progress)
    return Scene(frames, masks, torch.stack([x - half / 2, y - half, x + half / 2, y + half], 1))


def _gain(masks: Tensor) -> float:
    return 1 / (255 * 255 if masks.dtype == torch.uint8 else 255)


def _windows(scene: Scene) -> list[tuple[int, slice, slice]]:
    corners = enumerate(scene.boxes.round().int().tolist())
    return [(frame, slice(top, bottom), slice(left, right)) for frame, (left, top, right, bottom) in corners]


def _interpolate(scene: Scene) -> Callable[[], Tensor]:
    windows = _windows(scene)

    def crop() -> Tensor:
        # Channels-last, as the frames are.
        masked = (scene.frames[window].float().mul_(scene.masks[window][..., None]) for window in windows)
        images = (image[None].permute(0, 3, 1, 2) for image in masked)
        resized = [functional.interpolate(image, SIZE, mode="bilinear", antialias=True) for image in images]
        return torch.cat(resized).mul_(_gain(scene.masks))

    return crop


def cpu_peers(scene: Scene) -> Peers:
    windows, channels, threads = _windows(scene), scene.frames.shape[3], torch.get_num_threads()
    frames = scene.frames.numpy()
    masks = (scene.masks.view(torch.uint8) if scene.masks.dtype == torch.bool else scene.masks).numpy()
    cv2.setNumThreads(threads)
    pool = ThreadPoolExecutor(threads)

    def opencv_part(part: int, parts: int, out: np.ndarray) -> None:
        for window in windows[part::parts]:
            mask = masks[window] if masks.itemsize != 2 else masks[window].astype(np.float32)
            mask = cv2.cvtColor(mask, cv2.COLOR_GRAY2RGB) if channels == 3 else mask
            masked = cv2.multiply(frames[window], mask, dtype=cv2.CV_32F)
            cv2.resize(masked, SIZE[::-1], out[window[0]], interpolation=cv2.INTER_AREA)

    def opencv(parts: int) -> Tensor:
        out = np.empty((len(frames), *SIZE, channels), np.float32)
        list((pool.map if parts > 1 else map)(lambda part: opencv_part(part, parts, out), range(parts)))
        out *= _gain(scene.masks)
        return torch.from_numpy(out).permute(0, 3, 1, 2)

    return {
        "OpenCV": lambda: opencv(1),
        "OpenCV in a pool": lambda: opencv(threads),
        "interpolate": _interpolate(scene),
    }


def gpu_peers(scene: Scene) -> Peers:
    from torchvision.ops import roi_align

    frames, masks, boxes = scene

    def masked(frames: Tensor, masks: Tensor) -> Tensor:
        return (frames.permute(0, 3, 1, 2) * (masks[:, None] * _gain(masks))).float().contiguous()

    compiled = torch.compile(masked, dynamic=False)
    regions = torch.cat([torch.arange(len(boxes), device=boxes.device)[:, None], boxes], 1)
    peers: Peers = {
        "roi_align": lambda: roi_align(masked(frames, masks), regions, SIZE, aligned=True),
        "compiled mask, roi_align": lambda: roi_align(compiled(frames, masks), regions, SIZE, aligned=True),
    }
    return peers | ({"interpolate": _interpolate(scene)} if len(frames) <= 64 else {})
