"""Langevin's noise: one Philox4x32-10 block for each number, then Box-Muller on its first two words."""

import math

import torch
from torch import Tensor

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
    """Standard normal numbers, [steps, chains, components]."""
    step, chain = steps[:, None, None], chain_ids[:, None]
    component = torch.arange(components, device=chain_ids.device)
    counter = [component + (step >> 32 << 16), step, chain, chain >> 32]
    words = philox([word & _WORD for word in counter], [seed & _WORD, (seed >> 32) & _WORD])
    # 23 bits and a half are exact in float32, and never 0 or 1.
    radius, angle = (((word >> 9).to(dtype) + 0.5) / 2**23 for word in words[:2])
    return torch.sqrt(-2 * radius.log()) * torch.cos(2 * math.pi * angle)
