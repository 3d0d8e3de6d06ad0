import functools
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from gaitfast.ops.registry import pull_back

_NOISE_BLOCK = 2**16  # numbers drawn at a time
_WORD = 0xFFFFFFFF


def philox(counter: list[Tensor], key: list[Tensor]) -> list[Tensor]:
    """32-bit words are held in int64, whose products wrap to the right 64 bits."""
    (c0, c1, c2, c3), (k0, k1) = counter, key
    for _ in range(10):
        p0, p2 = c0 * 0xD2511F53, c2 * 0xCD9E8D57
        c0, c1, c2, c3 = (
            ((p2 >> 32) ^ c1 ^ k0) & _WORD,
            p2 & _WORD,
            ((p0 >> 32) ^ c3 ^ k1) & _WORD,
            p0 & _WORD,
        )
        k0, k1 = (k0 + 0x9E3779B9) & _WORD, (k1 + 0xBB67AE85) & _WORD
    return [c0, c1, c2, c3]


def normal(seed: Tensor, chain_ids: Tensor, steps: Tensor, components: int, dtype: torch.dtype) -> Tensor:
    """The noise, [steps, chains, components]: Box-Muller on the first two words of a Philox4x32-10 block."""
    step, chain = steps[:, None, None], chain_ids[:, None]
    component = torch.arange(components, device=chain_ids.device)
    counter = [component + (step >> 32 << 16), step, chain, chain >> 32]
    words = philox([word & _WORD for word in counter], [seed & _WORD, (seed >> 32) & _WORD])
    # 23 bits and a half are exact in float32, and never 0 or 1.
    radius, angle = (((word >> 9).to(dtype) + 0.5) / 2**23 for word in words[:2])
    return torch.sqrt(-2 * radius.log()) * torch.cos(2 * math.pi * angle)


class AnyLatentShape:
    """Calls a generator on z [B, d]: as [B, d, 1, 1] or, if its first call shows that it must, as it is."""

    def __init__(self, name: str, generator: Callable[[Tensor], Tensor]) -> None:
        self.name, self.generator = name, generator
        self.shape: tuple[int, ...] | None = None

    def __call__(self, z: Tensor) -> Tensor:
        if self.shape is not None:
            return self.generator(z.view(self.shape).clone())
        faults = []
        for shape in ((*z.shape, 1, 1), tuple(z.shape)):
            try:
                image = self.generator(z.view(shape).clone())
            except torch.OutOfMemoryError:
                raise
            except (RuntimeError, ValueError, IndexError, AssertionError) as error:
                faults.append(f"on {list(shape)} it fails ({error})")
                continue
            if image.dim() == 4 and image.shape[0] == z.shape[0]:
                self.shape = shape
                return image
            faults.append(f"from {list(shape)} it makes {list(image.shape)}")
        raise ValueError(f"{self.name} must turn z into images [B, C, H, W], but {', and '.join(faults)}")


def energy(
    z: Tensor,
    generators: Sequence[Callable[[Tensor], Tensor]],
    targets: Tensor,
    sigma: float,
    mask: Tensor | None = None,
) -> Tensor:
    """−log p(targets, z) up to a constant, summed over the chains (MvGSR eq. 3). Generators take [B, d]."""
    total = z.square().sum() / 2
    for view, generator in enumerate(generators):
        image = generator(z)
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
        views = [AnyLatentShape(f"generators[{view}]", module) for view, module in enumerate(generators)]
        objective = functools.partial(energy, generators=views, targets=targets, sigma=sigma, mask=mask)
        for start in range(0, steps, block):
            step_numbers = first_step + torch.arange(start, min(start + block, steps), device=z.device)
            for draw in normal(seed, chain_ids, step_numbers, z.shape[1], z.dtype):
                (gradient,) = pull_back(objective, [z], z.new_ones(()))
                z = z - step_size**2 / 2 * gradient.detach() + noise * step_size * draw
    return z
