"""MvGSR's inference: a sample of the posterior (eq. 5 and 7), or its mode in few steps.

Were a generator linear, the posterior would be Gaussian with a closed form. Its mean is the first guess of
the mode, and its covariance scales each gradient, so that flat directions converge as fast as steep ones.
"""

import zlib
from collections.abc import Sequence

import torch
from torch import Tensor

from gaitfast import ops
from gaitfast.models.mvgsr.network import Mvgsr
from gaitfast.models.views import IMAGES_AT_ONCE, WHOLE, Observed

FIT_SAMPLES = 512  # beyond the latent size
# Descent through ReLUs magnifies rounding, and rounding depends on the batch's shape. So there is one shape.
CHAINS_AT_ONCE = 16
FIRST_RATE, HIGHEST_RATE, GROWTH = 0.5, 2.0, 1.2  # a rate of 1 solves a linear generator in one step
FARTHEST_GUESS = 8  # in longest moves


def stable_step_size(curvature: float) -> float:
    """For an energy this curved. At twice the move of such a step, chains swing instead of settling."""
    return float(f"{(2 / curvature) ** 0.5:.2g}")  # rounded, so that another machine finds the same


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


def infer_latents(model: Mvgsr, images: Tensor, view: int) -> Tensor:
    """The latents [B, d] of one view's whole images [B, C, 64, 64]."""
    return infer_shared(model, Observed(images[None], images.new_ones(1, len(images), 1, 1, 1)), [view])


@torch.no_grad()
def infer_shared(
    model: Mvgsr, observed: Observed, views: Sequence[int], at_once: int = CHAINS_AT_ONCE
) -> Tensor:
    """The latents [B, d] that explain what is observed of B examples in these views."""
    infer = _find_mode if model.settings.inference == "mode" else _sample
    latents = []
    for rows in torch.arange(observed.images.shape[1]).split(at_once):
        padded = torch.cat([rows, rows[:1].expand(at_once - len(rows))])
        block = Observed(*(tensor[:, padded].to(model.slopes.device) for tensor in observed))
        latents.append(infer(model, block, list(views))[: len(rows)])
    return torch.cat(latents)


@torch.no_grad()
def likeliest_views(model: Mvgsr, images: Tensor, views: Sequence[int], weights: Tensor = WHOLE) -> list[int]:
    """For each of the images [B, C, 64, 64], the view that explains it with the lowest energy (eq. 7)."""
    if len(views) == 1:
        return [views[0]] * len(images)
    images, weights = images.to(model.slopes.device), weights.to(model.slopes.device, torch.float32)
    observed = Observed(images[None], weights.expand(len(images), -1, -1, -1)[None])

    def energies(view: int) -> Tensor:
        z = infer_shared(model, observed, [view], at_once=min(len(images), CHAINS_AT_ONCE))
        return model.energy(z, images, view, weights)

    return [views[best] for best in torch.stack([*map(energies, views)]).argmin(0).tolist()]


def _precision(model: Mvgsr, weights: Tensor, views: list[int]) -> Tensor:
    """Of the linear generators' posterior: [B, d, d], in double, which autocast leaves alone."""
    precision = torch.eye(model.settings.latent_size, dtype=torch.double, device=weights.device)
    for view, seen in zip(views, weights.double(), strict=True):
        slopes = model.slopes[view].double() / model.settings.sigma
        if seen[0].numel() == 1:
            precision = precision + seen[:, 0] * (slopes @ slopes.T)
        else:
            by_pixel = seen.expand(-1, model.channels, -1, -1).flatten(1)
            precision = precision + torch.stack([slopes * row @ slopes.T for row in by_pixel])
    return precision


def _find_mode(model: Mvgsr, observed: Observed, views: list[int]) -> Tensor:
    sigma, (images, weights) = model.settings.sigma, observed
    covariance = torch.linalg.inv_ex(_precision(model, weights, views)).inverse
    # Far from the chains a generator is nothing like its linear approximation, so moves have a limit.
    longest = model.settings.longest_move * model.settings.latent_size**0.5

    def scaled(gradient: Tensor, reach: float) -> Tensor:
        move = (covariance @ gradient.double()[:, :, None])[:, :, 0].float()
        return move.renorm(2, 0, reach)

    residuals = (images - model.intercepts[views].view_as(images[:, :1])) * weights / sigma**2
    z = scaled(
        (residuals.flatten(2).double() @ model.slopes[views].double().mT).sum(0), FARTHEST_GUESS * longest
    )
    generators, targets = [model.generators[view] for view in views], model.targets(images, views)
    rates, move = torch.full_like(z[:, :1], FIRST_RATE), torch.zeros_like(z)
    for _ in range(model.settings.inference_steps):
        # Without noise, a step of size 1 of eq. 5 subtracts half the gradient.
        stepped = ops.langevin(
            z, generators, targets, steps=1, step_size=1.0, sigma=sigma, mask=weights, noise=0.0, seed=0
        )
        gradient = 2 * (z - stepped)
        overshot = (gradient * move).sum(1, keepdim=True) < 0
        rates = torch.where(overshot, rates / 2, (rates * GROWTH).clamp(max=HIGHEST_RATE))
        move = scaled(gradient, longest)
        z = z - rates * move
    return z


def _sample(model: Mvgsr, observed: Observed, views: list[int]) -> Tensor:
    """Each chain's noise follows from its images, so a walk has one feature whatever comes with it."""
    settings, (images, weights) = model.settings, observed
    step_size = settings.step_size
    if settings.limit_step_size:
        whole = _precision(model, weights.new_ones(len(views), 1, 1, 1, 1), views)
        step_size = min(step_size, stable_step_size(torch.linalg.eigvalsh(whole).max().item()))
    return ops.langevin(
        images.new_zeros(images.shape[1], settings.latent_size),
        [model.generators[view] for view in views],
        model.targets(images, views),
        steps=settings.inference_steps,
        step_size=step_size,
        sigma=settings.sigma,
        mask=weights,
        seed=settings.seed,
        chain_ids=torch.tensor([zlib.crc32(seen.numpy().tobytes()) for seen in images.cpu().unbind(1)]),
    )
