"""MvGSR: Han, Xing and Wu, "Learning Multi-view Generator Network for Shared Representation", ICPR 2018."""

from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn

from gaitfast.models.layers import run_layers
from gaitfast.models.settings import MvgsrSettings

SIDE = 64


def _generator(latent_size: int, width: int) -> nn.Sequential:
    widths = [8 * width, 4 * width, 2 * width, width, 1]
    layers: list[nn.Module] = [nn.ConvTranspose2d(latent_size, widths[0], 4)]
    for wide, narrow in pairwise(widths):
        layers += [nn.ReLU(), nn.ConvTranspose2d(wide, narrow, 4, 2, 1)]
    return nn.Sequential(*layers, nn.Sigmoid())


class Mvgsr(nn.Module):
    """One generator a view, all driven by one latent vector (eq. 2). Images are GEIs [1, 64, 64]."""

    def __init__(self, settings: MvgsrSettings, views: int) -> None:
        super().__init__()
        self.settings = settings
        self.generators = nn.ModuleList(
            _generator(settings.latent_size, settings.width) for _ in range(views)
        )

    def generate(self, z: Tensor, view: int) -> Tensor:
        """The GEIs [B, 1, 64, 64] that latents [B, d] give in one view."""
        return run_layers(cast(nn.Sequential, self.generators[view]), z[:, :, None, None]).float()

    def forward(self, z: Tensor, targets: Tensor, present: Tensor) -> Tensor:
        """The part of −log p(Y, Z) that depends on the weights (eq. 3 and 6), averaged over the examples.

        Args:
            targets: [V, B, 1, 64, 64], finite even where a view is missing.
            present: [V, B], 0 where an example lacks the view and otherwise 1.
        """
        images = torch.stack([self.generate(z, view) for view in range(len(self.generators))])
        errors = (images - targets).square().sum((2, 3, 4))
        return (errors * present).sum() / (2 * self.settings.sigma**2 * len(z))
