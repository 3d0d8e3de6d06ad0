"""MvGSR: Han, Xing and Wu, "Learning Multi-view Generator Network for Shared Representation", ICPR 2018."""

from itertools import pairwise
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from gaitfast.models.layers import run_layers
from gaitfast.models.settings import MvgsrSettings

SIDE = 64
DARK = -2.0  # the logit of a GEI's mean level
IMAGES_AT_ONCE = 256


def gei_tensor(geis: np.ndarray, settings: MvgsrSettings) -> Tensor:
    """A store's GEIs as the generators model them. With `mirror`, the walking direction drops out."""
    return torch.tensor((geis + geis[..., ::-1]) / 2 if settings.mirror else geis)


def _generator(settings: MvgsrSettings) -> nn.Sequential:
    widths = [settings.width * factor for factor in (8, 4, 2, 1)]
    first = nn.ConvTranspose2d(settings.latent_size, widths[0], 4)
    last = nn.ConvTranspose2d(widths[-1], 1, 4, 2, 1)
    middle = [nn.ConvTranspose2d(wide, narrow, 4, 2, 1) for wide, narrow in pairwise(widths)]
    layers = [module for layer in (first, *middle) for module in (layer, nn.ReLU())]
    # Images start near a GEI's mean level. From grey, the first updates drive the sigmoid to black for good.
    nn.init.constant_(cast(Tensor, last.bias), 0.0 if settings.centre else DARK)
    return nn.Sequential(*layers, last, nn.Tanh() if settings.centre else nn.Sigmoid())


class Mvgsr(nn.Module):
    """One generator a view, all driven by one latent vector (eq. 2). Images are GEIs [1, 64, 64]."""

    fusion_weights: Tensor  # [V + 1], eq. 10: each view's, then the latent's
    mean_images: Tensor  # [V, 1, 64, 64], of the training examples
    mean_latent: Tensor  # [d], of the chains
    # Each generator's linear approximation, G(z) ≈ intercept + z · slopes, from which inference starts.
    slopes: Tensor  # [V, d, 4096]
    intercepts: Tensor  # [V, 4096]

    def __init__(self, settings: MvgsrSettings, views: int) -> None:
        super().__init__()
        self.settings = settings
        self.generators = nn.ModuleList(_generator(settings) for _ in range(views))
        self.register_buffer("fusion_weights", torch.tensor([0.5 / views] * views + [0.5]))
        self.register_buffer("mean_images", torch.zeros(views, 1, SIDE, SIDE))
        self.register_buffer("mean_latent", torch.zeros(settings.latent_size))
        self.register_buffer("slopes", torch.zeros(views, settings.latent_size, SIDE * SIDE))
        self.register_buffer("intercepts", torch.zeros(views, SIDE * SIDE))

    def generate(self, z: Tensor, view: int) -> Tensor:
        """The GEIs [B, 1, 64, 64] that latents [B, d] give in one view."""
        images = run_layers(cast(nn.Sequential, self.generators[view]), z[:, :, None, None]).float()
        return images + self.mean_images[view] if self.settings.centre else images

    def targets(self, geis: Tensor, views: slice = slice(None)) -> Tensor:
        """What these views' generators must put out to give the GEIs [V, B, 1, 64, 64]."""
        return geis - self.mean_images[views, None] if self.settings.centre else geis

    def forward(self, z: Tensor, geis: Tensor, present: Tensor) -> Tensor:
        """The part of −log p(Y, Z) that depends on the weights (eq. 3 and 6), averaged over the examples.

        Args:
            geis: [V, B, 1, 64, 64], finite even where a view is missing.
            present: [V, B], 0 where an example lacks the view and otherwise 1.
        """
        misfits = [self._misfit(z, images, view) for view, images in enumerate(geis)]
        return (torch.stack(misfits) * present).sum() / len(z)

    def energy(self, z: Tensor, geis: Tensor, view: int) -> Tensor:
        """−log p(Y, Z) of one view (eq. 7), without its constant: [B]."""
        return self._misfit(z, geis, view) + z.square().sum(1) / 2

    def _misfit(self, z: Tensor, geis: Tensor, view: int) -> Tensor:
        return (self.generate(z, view) - geis).square().sum((1, 2, 3)) / (2 * self.settings.sigma**2)
