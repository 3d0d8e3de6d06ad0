"""MvGSR's generators, and the space in which their images are compared."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from gaitfast.models.layers import run_layers
from gaitfast.models.mvgsr.settings import MvgsrSettings
from gaitfast.models.views import SIDE
from gaitfast.models.whitening import PartWhitening

DARK = -2.0  # the logit of a GEI's mean level
NORM_EPSILON = 0.1  # after a ReLU a channel may be all zeros, and its gain must stay bounded
NORM_SAMPLES = 32
STRIPS = 8  # compared separately, so that a bag spoils only the rows that it covers
CELL = (2, 4)  # pixels that are averaged into one feature
# How far each scatter matrix is drawn towards a multiple of the identity.
LATENT_SHRINKAGE, IMAGE_SHRINKAGE = 0.5, 0.1


def _generator(settings: MvgsrSettings, channels: int) -> nn.Sequential:
    widths = [settings.width * factor for factor in (8, 4, 2, 1)]
    first = nn.ConvTranspose2d(settings.latent_size, widths[0], 4)
    last = nn.ConvTranspose2d(widths[-1], channels, 4, 2, 1)
    middle = [nn.ConvTranspose2d(2 * width, width, 4, 2, 1) for width in widths[1:]]
    layers: list[nn.Module] = []
    for layer in (first, *middle):
        layers += [layer, nn.ReLU()]
        if settings.faces:
            layers.append(nn.BatchNorm2d(layer.out_channels, NORM_EPSILON).eval())
    signed = settings.centre or settings.faces
    if settings.dark_start:
        # Images start near a GEI's mean level. From grey, large updates drive the sigmoid to black for good.
        nn.init.constant_(cast(Tensor, last.bias), 0.0 if signed else DARK)
    return nn.Sequential(*layers, last, nn.Tanh() if signed else nn.Sigmoid())


def even_fusion_weights(views: int) -> Tensor:
    """Half for the views together, and half for the latent."""
    return torch.tensor([0.5 / views] * views + [0.5])


class WhitenedSpace(nn.Module):
    """The whitening of latents, and of each view's generated images."""

    offsets: Tensor  # [V, d]: how latents inferred from each view differ from all latents, on average

    def __init__(self, settings: MvgsrSettings, views: int, channels: int) -> None:
        super().__init__()
        self.columns = SIDE // 2 if settings.mirror else SIDE  # a mirrored GEI's halves are alike
        size = channels * SIDE * self.columns // (STRIPS * CELL[0] * CELL[1])
        self.register_buffer("offsets", torch.zeros(views, settings.latent_size))
        self.latents = PartWhitening(1, settings.latent_size, LATENT_SHRINKAGE)
        self.images = nn.ModuleList(PartWhitening(STRIPS, size, IMAGE_SHRINKAGE) for _ in range(views))

    def cells(self, images: Tensor) -> Tensor:
        """The features of images [N, C, 64, 64], row by row."""
        return nn.functional.avg_pool2d(images[..., : self.columns], CELL).transpose(1, 2).flatten(1)


class Mvgsr(nn.Module):
    """One generator a view, all driven by one latent vector (eq. 2).

    Images are GEIs [1, 64, 64] in [0, 1], or with `settings.faces`, [channels, 64, 64] in [−1, 1].
    """

    fusion_weights: Tensor  # [V + 1], eq. 10: each view's, then the latent's
    mean_images: Tensor  # [V, C, 64, 64], of the training examples
    mean_latent: Tensor  # [d], of the chains
    # Each generator's linear approximation, G(z) ≈ intercept + z · slopes, from which inference starts.
    slopes: Tensor  # [V, d, C · 4096]
    intercepts: Tensor  # [V, C · 4096]

    def __init__(self, settings: MvgsrSettings, views: int, channels: int = 1) -> None:
        super().__init__()
        self.settings = settings
        self.channels = channels if settings.faces else 1
        pixels = self.channels * SIDE * SIDE
        self.generators = nn.ModuleList(_generator(settings, self.channels) for _ in range(views))
        self.register_buffer("fusion_weights", even_fusion_weights(views))
        self.register_buffer("mean_images", torch.zeros(views, self.channels, SIDE, SIDE))
        self.register_buffer("mean_latent", torch.zeros(settings.latent_size))
        self.register_buffer("slopes", torch.zeros(views, settings.latent_size, pixels))
        self.register_buffer("intercepts", torch.zeros(views, pixels))
        self.space = (
            WhitenedSpace(settings, views, self.channels) if settings.distance == "whitened" else None
        )

    def generate(self, z: Tensor, view: int) -> Tensor:
        """The images [B, C, 64, 64] that latents [B, d] give in one view."""
        images = run_layers(cast(nn.Sequential, self.generators[view]), z[:, :, None, None]).float()
        return images + self.mean_images[view] if self.settings.centre else images

    def targets(self, images: Tensor, views: slice | Sequence[int] = slice(None)) -> Tensor:
        """What these views' generators must put out to give the images [V, B, C, 64, 64]."""
        return images - self.mean_images[views][:, None] if self.settings.centre else images

    def forward(self, z: Tensor, images: Tensor, weights: Tensor) -> Tensor:
        """The part of −log p(Y, Z) that depends on the weights (eq. 3 and 6), summed over the examples.

        Args:
            images: [V, B, C, 64, 64], finite even where they don't count.
            weights: broadcast to the images; 0 for a missing view or a hidden pixel.
        """
        misfits = [self._misfit(z, images[view], view, weights[view]) for view in range(len(images))]
        return torch.stack(misfits).sum()

    def energy(self, z: Tensor, images: Tensor, view: int, weights: Tensor | float = 1.0) -> Tensor:
        """−log p(Y, Z) of one view (eq. 7), without its constant: [B]."""
        return self._misfit(z, images, view, weights) + z.square().sum(1) / 2

    @torch.no_grad()
    def refresh_statistics(self, seed: int) -> None:
        """Moves batch norm's running statistics towards those of a batch drawn from the prior.

        Chains and the learning step both use the running ones, so that they descend one function. The
        chains' own statistics would normalise their scale away, and leave them free to drift from the prior.
        """
        random = torch.Generator(self.slopes.device).manual_seed(seed)
        z = torch.randn(NORM_SAMPLES, self.settings.latent_size, generator=random, device=random.device)
        for view, generator in enumerate(self.generators):
            generator.train()
            self.generate(z, view)
            generator.eval()

    def _misfit(self, z: Tensor, images: Tensor, view: int, weights: Tensor | float) -> Tensor:
        squares = (self.generate(z, view) - images).square() * weights
        return squares.sum((1, 2, 3)) / (2 * self.settings.sigma**2)
