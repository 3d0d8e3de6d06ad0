"""The pooling heads of GaitBase and GaitNet in plain PyTorch, and one pass over their memory."""

from collections.abc import Callable

import torch
from torch import Tensor

Work = Callable[[], object]


def pyramid(x: Tensor, bins: list[int], peak: Callable[[Tensor, int], Tensor]) -> Tensor:
    maps = peak(x, 2)
    levels = [maps.unflatten(2, (count, -1)).flatten(3) for count in bins]
    return torch.cat([strips.mean(3) + peak(strips, 3) for strips in levels], 2)


def rows(x: Tensor, peak: Callable[[Tensor, int], Tensor]) -> Tensor:
    maps = peak(x, 2), x.mean(2)
    return torch.cat([*(peak(each, 3) for each in maps), *(each.mean(3) for each in maps)], 1)


# `amax` has the faster forward pass, and `max` the faster backward pass. They differ only at ties.
PEAKS = {"max": lambda x, dim: x.max(dim).values, "amax": torch.amax}


def with_gradient(head: Callable[[Tensor], Tensor], x: Tensor) -> Work:
    x = x.detach().requires_grad_()
    grad = torch.randn_like(head(x))
    return lambda: torch.autograd.grad(head(x), x, grad)


def one_pass(x: Tensor) -> Work:
    """Reads x once, and writes as much to memory that is already mapped."""
    gradient = torch.zeros_like(x)
    return lambda: (x.sum(), gradient.fill_(1))
