from collections.abc import Callable

import pytest
import torch

from bench.peers.crop import gpu_peers, make_scene
from gaitfast import ops


@pytest.mark.parametrize(
    ("resolution", "count", "channels", "mask"),
    [
        ("240p", 1, 3, "float32"),
        ("240p", 640, 3, "float32"),
        ("240p", 4096, 1, "uint8"),
        ("1080p", 1, 3, "float32"),
        ("1080p", 64, 3, "float32"),
    ],
)
def test_gpu_crop(race: Callable[..., None], resolution: str, count: int, channels: int, mask: str) -> None:
    scene = make_scene(resolution, count, channels, getattr(torch, mask), "cuda")
    peers = gpu_peers(scene)
    for peer in peers.values():  # their filters differ, but not their brightness
        torch.testing.assert_close(peer().mean(), ops.soft_mask_crop(*scene).mean(), rtol=0.02, atol=0)
    race(lambda: ops.soft_mask_crop(*scene), peers, target=2)
