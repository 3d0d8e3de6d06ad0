"""Virtual subjects: real ones with other proportions, the same in every frame and view.

A camera that circles a walker sees each part of the body in the same rows. So a change made row by row is
one that all views agree on, and a model that has few real subjects learns from it what views share.
"""

import torch
from torch import Tensor, nn

ROWS = 64


def draw_physiques(real: int, virtual: int, seed: int) -> Tensor:
    """[real + virtual, 3, 64]: for each row its shift, narrowing and fading. The real ones' are zero."""
    generator = torch.Generator().manual_seed(seed)

    def curves(knots: int) -> Tensor:
        points = torch.randn(real + virtual, 1, knots, generator=generator)
        return nn.functional.interpolate(points, ROWS, mode="linear", align_corners=True)

    keeps_height = 1 - _centres(ROWS, torch.device("cpu")) ** 8
    shift = 0.045 * curves(8) * keeps_height
    narrowing = 0.09 * curves(6) + 0.075 * curves(1)
    fading = (0.2 * curves(12)).clamp(0, 1)
    physiques = torch.cat([shift, narrowing, fading], 1)
    physiques[:real] = 0
    return physiques


def draw_widths(count: int, seed: int) -> Tensor:
    """Physiques that change widths only. Drawn for each clip, they stand for what the views don't share."""
    return draw_physiques(0, count, seed) * torch.tensor([0.0, 1.0, 0.0])[:, None]


def reshape_bodies(images: Tensor, physiques: Tensor) -> Tensor:
    """Gives each row of `images` [B, any, 64, W] the physique in the same row of `physiques` [B, 3, 64]."""
    shift, narrowing, fading = physiques[..., None].unbind(1)
    x = _centres(images.shape[-1], images.device) * (1 + narrowing)
    y = _centres(ROWS, images.device)[:, None] + shift
    grid = torch.stack([x, y.expand_as(x)], -1)
    return nn.functional.grid_sample(images, grid, align_corners=False).mul_(1 - fading[:, None])


def _centres(pixels: int, device: torch.device) -> Tensor:
    return (2 * torch.arange(pixels, device=device) + 1) / pixels - 1
