"""MvGSR: Han, Xing and Wu, "Learning Multi-view Generator Network for Shared Representation", ICPR 2018."""

from itertools import pairwise
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from gaitfast import ops
from gaitfast.models.layers import run_layers
from gaitfast.models.settings import MvgsrSettings

SIDE = 64
DARK = -2.0
FIT_SAMPLES = 512  # beyond the latent size, to fit a view's linear model
IMAGES_AT_ONCE = 256


def gei_tensor(geis: np.ndarray, settings: MvgsrSettings) -> Tensor:
    """A store's GEIs as the generators model them. With `mirror`, the walking direction drops out."""
    return torch.tensor((geis + geis[..., ::-1]) / 2 if settings.mirror else geis)


def _generator(settings: MvgsrSettings) -> nn.Sequential:
    widths = [settings.width * factor for factor in (8, 4, 2, 1)]
    first, last = (
        nn.ConvTranspose2d(settings.latent_size, widths[0], 4),
        nn.ConvTranspose2d(widths[-1], 1, 4, 2, 1),
    )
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
    guess_weights: Tensor  # [V, 4096, d]: with the biases, the linear map from a GEI to a first guess of z
    guess_biases: Tensor  # [V, d]
    curvatures: Tensor  # [V]: the largest second derivative of each view's energy

    def __init__(self, settings: MvgsrSettings, views: int) -> None:
        super().__init__()
        self.settings = settings
        self.generators = nn.ModuleList(_generator(settings) for _ in range(views))
        self.register_buffer("fusion_weights", torch.full([views + 1], 1 / (views + 1)))
        self.register_buffer("mean_images", torch.zeros(views, 1, SIDE, SIDE))
        self.register_buffer("mean_latent", torch.zeros(settings.latent_size))
        self.register_buffer("guess_biases", torch.zeros(views, settings.latent_size))
        self.register_buffer("guess_weights", torch.zeros(views, SIDE * SIDE, settings.latent_size))
        self.register_buffer("curvatures", torch.ones(views))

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

    @torch.no_grad()
    def infer(self, geis: Tensor, view: int) -> Tensor:
        """The most probable latents [B, d] of one view's GEIs: eq. 5 on eq. 7, without the noise."""
        with torch.autocast(geis.device.type, enabled=False):
            guess = torch.addmm(self.guess_biases[view], geis.flatten(1), self.guess_weights[view])
        z = ops.langevin(
            guess,
            [self.generators[view]],
            self.targets(geis[None], slice(view, view + 1)),
            steps=self.settings.inference_steps,
            step_size=(2 / self.curvatures[view].item()) ** 0.5,  # half the largest stable move
            sigma=self.settings.sigma,
            noise=0.0,
            seed=0,
        )
        descended = self.energy(z, geis, view) <= self.energy(guess, geis, view)
        return torch.where(descended[:, None], z, guess)

    @torch.no_grad()
    def prepare_inference(self, chains: Tensor) -> None:
        """Fits each generator with G(z) ≈ mean + z·J around the chains: its posterior has a closed form.

        `infer` needs this after any change to the weights.
        """
        size, variance = self.settings.latent_size, self.settings.sigma**2
        offsets = torch.randn(size + FIT_SAMPLES, size, generator=torch.Generator().manual_seed(0))
        offsets = (offsets - offsets.mean(0)).to(chains.device)
        solver = torch.linalg.pinv(offsets)
        self.mean_latent.copy_(chains.mean(0))
        z = self.mean_latent + offsets
        for view in range(len(self.generators)):
            images = torch.cat([self.generate(part, view).flatten(1) for part in z.split(IMAGES_AT_ONCE)])
            slopes = solver @ images
            precision = slopes @ slopes.T / variance + torch.eye(size, device=z.device)
            self.guess_weights[view] = torch.linalg.solve(precision, slopes).T / variance
            self.guess_biases[view] = (self.mean_latent @ slopes - images.mean(0)) @ self.guess_weights[view]
            self.curvatures[view] = torch.linalg.eigvalsh(precision)[-1]

    def _misfit(self, z: Tensor, geis: Tensor, view: int) -> Tensor:
        return (self.generate(z, view) - geis).square().sum((1, 2, 3)) / (2 * self.settings.sigma**2)
