import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from gaitfast.ops.reference.noise import normal
from gaitfast.ops.registry import pull_back

_NOISE_BLOCK = 2**16  # numbers drawn at a time


def energy(
    z: Tensor,
    generators: Sequence[Callable[[Tensor], Tensor]],
    targets: Tensor,
    sigma: float,
    mask: Tensor | None = None,
) -> Tensor:
    """−log p(targets, z) up to a constant, summed over the chains (MvGSR eq. 3)."""
    total = z.square().sum() / 2
    for view, generator in enumerate(generators):
        image = generator(z[:, :, None, None].clone())
        if image.shape != targets.shape[1:]:
            raise ValueError(
                f"targets are {list(targets.shape[1:])}, but generators[{view}] makes {list(image.shape)}"
            )
        residual = targets[view] - image
        if mask is None:
            squares = residual.square()
        else:
            weight = mask.expand(targets.shape)[view]
            squares = weight * torch.where(weight != 0, residual, 0).square()
        total = total + squares.sum() / (2 * sigma**2)
    return total


def langevin(
    z: Tensor,
    generators: Sequence[Callable[[Tensor], Tensor]],
    targets: Tensor,
    *,
    steps: int = 20,
    step_size: float = 0.1,
    sigma: float = 0.3,
    mask: Tensor | None = None,
    noise: float = 1.0,
    seed: int | Tensor = 0,
    chain_ids: Tensor | None = None,
    first_step: int = 0,
) -> Tensor:
    """MvGSR eq. 5."""
    seed = torch.as_tensor(seed, device=z.device)
    chain_ids = torch.arange(len(z), device=z.device) if chain_ids is None else chain_ids.long()
    block = max(1, _NOISE_BLOCK // max(1, z.numel()))
    with torch.inference_mode(False), torch.no_grad():
        # Autograd can't save a tensor that was made in inference mode; it can save a copy.
        z, mask = z.detach().clone(), None if mask is None else mask.clone()
        objective = functools.partial(energy, generators=generators, targets=targets, sigma=sigma, mask=mask)
        for start in range(0, steps, block):
            step_numbers = first_step + torch.arange(start, min(start + block, steps), device=z.device)
            for draw in normal(seed, chain_ids, step_numbers, z.shape[1], z.dtype):
                (gradient,) = pull_back(objective, [z], z.new_ones(()))
                z = z - step_size**2 / 2 * gradient.detach() + noise * step_size * draw
    return z
