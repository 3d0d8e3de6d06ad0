from collections.abc import Callable

import pytest
import torch

from bench.peers.crop import cpu_peers, make_scene
from gaitfast import ops


@pytest.mark.parametrize("mask", ["float32", "float16", "uint8", "bool"])
@pytest.mark.parametrize("channels", [3, 1])
@pytest.mark.parametrize(("resolution", "count"), [("240p", 256), ("1080p", 32)])
def test_crop(race: Callable[..., None], resolution: str, count: int, channels: int, mask: str) -> None:
    scene = make_scene(resolution, count, channels, getattr(torch, mask), "cpu")
    peers = cpu_peers(scene)
    for peer in peers.values():  # their filters differ, but not their brightness
        torch.testing.assert_close(peer().mean(), ops.soft_mask_crop(*scene).mean(), rtol=0.01, atol=0)
    race(lambda: ops.soft_mask_crop(*scene), peers, target=8)


@pytest.mark.parametrize("resolution", ["240p", "1080p"])
def test_crop_one_frame(race: Callable[..., None], resolution: str) -> None:
    scene = make_scene(resolution, 1, 3, torch.float32, "cpu")
    race(lambda: ops.soft_mask_crop(*scene), cpu_peers(scene), target=1)
