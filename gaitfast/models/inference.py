"""MvGSR's inference from one view: the most probable latent under eq. 7, in few steps.

Were a generator linear, the posterior would be Gaussian with a closed form. Its mean is the first guess, and
its covariance scales each gradient, so that flat directions converge as fast as steep ones.
"""

import torch
from torch import Tensor

from gaitfast import ops
from gaitfast.models.mvgsr import IMAGES_AT_ONCE, Mvgsr

FIT_SAMPLES = 512  # beyond the latent size
# Descent through ReLUs magnifies rounding, and rounding depends on the batch's shape. So there is one shape.
CHAINS_AT_ONCE = 32
FIRST_RATE, HIGHEST_RATE, GROWTH = 0.5, 2.0, 1.2  # a rate of 1 solves a linear generator in one step


@torch.no_grad()
def linearise(model: Mvgsr, chains: Tensor) -> None:
    """Fits the linear approximations around the chains. Inference needs it after the weights change."""
    size = model.settings.latent_size
    offsets = torch.randn(size + FIT_SAMPLES, size, generator=torch.Generator().manual_seed(0))
    offsets -= offsets.mean(0)
    solver = torch.linalg.pinv(offsets).to(chains.device)
    model.mean_latent.copy_(chains.mean(0))
    samples = (model.mean_latent + offsets.to(chains.device)).split(IMAGES_AT_ONCE)
    for view in range(len(model.generators)):
        images = torch.cat([model.generate(z, view).flatten(1) for z in samples])
        model.slopes[view] = solver @ images
        model.intercepts[view] = images.mean(0) - model.mean_latent @ model.slopes[view]


@torch.no_grad()
def infer_latents(model: Mvgsr, geis: Tensor, view: int) -> Tensor:
    """The latents [B, d] of one view's GEIs [B, 1, 64, 64]."""
    slopes = model.slopes[view].double() / model.settings.sigma
    precision = slopes @ slopes.T + torch.eye(len(slopes), device=slopes.device)
    covariance = torch.linalg.inv_ex(precision).inverse
    latents = []
    for block in geis.split(CHAINS_AT_ONCE):
        padded = torch.cat([block, block[:1].expand(CHAINS_AT_ONCE - len(block), -1, -1, -1)])
        residuals = (padded.flatten(1) - model.intercepts[view]).double() / model.settings.sigma
        guess = residuals @ slopes.T @ covariance
        latents.append(_descend(model, guess.float(), padded, view, covariance)[: len(block)])
    return torch.cat(latents)


def _descend(model: Mvgsr, z: Tensor, geis: Tensor, view: int, covariance: Tensor) -> Tensor:
    generators, targets = [model.generators[view]], model.targets(geis[None], slice(view, view + 1))
    rates, move = torch.full_like(z[:, :1], FIRST_RATE), torch.zeros_like(z)
    for _ in range(model.settings.inference_steps):
        # Without noise, a step of size 1 of eq. 5 subtracts half the gradient.
        stepped = ops.langevin(
            z, generators, targets, steps=1, step_size=1.0, sigma=model.settings.sigma, noise=0.0, seed=0
        )
        gradient = 2 * (z - stepped)
        overshot = (gradient * move).sum(1, keepdim=True) < 0
        rates = torch.where(overshot, rates / 2, (rates * GROWTH).clamp(max=HIGHEST_RATE))
        move = (gradient.double() @ covariance).float()  # double, which autocast leaves alone
        z = z - rates * move
    return z
