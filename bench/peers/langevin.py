"""MvGSR's inference problem, and the ways to run it in plain PyTorch."""

import copy
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from bench.peers.styles import STYLES

STEP_SIZE = 0.1
SIGMA = 0.3


class Problem(NamedTuple):
    """The first three arguments of `ops.langevin`."""

    z: Tensor
    generators: list[nn.Sequential]
    targets: Tensor


def make_generator(components: int, widths: list[int]) -> nn.Sequential:
    layers: list[nn.Module] = [nn.ConvTranspose2d(components, widths[0], 4)]
    for wide, narrow in pairwise(widths):
        layers += [nn.ReLU(), nn.ConvTranspose2d(wide, narrow, 4, 2, 1)]
    return nn.Sequential(*layers, nn.Sigmoid())


def make_problem(
    views: int = 11,
    chains: int = 32,
    *,
    widths: tuple[int, ...] = (512, 256, 128, 64, 1),
    components: int = 100,
    device: torch.device | str = "cpu",
) -> Problem:
    """Random weights and targets, by default at the paper's size. The last width is the image's channels."""
    torch.manual_seed(0)
    side = 2 << len(widths)
    return Problem(
        torch.randn(chains, components, device=device),
        [make_generator(components, list(widths)).to(device) for _ in range(views)],
        torch.rand(views, chains, widths[-1], side, side, device=device),
    )


def view_energy(generator: nn.Module, z: Tensor, target: Tensor) -> Tensor:
    return (generator(z[:, :, None, None]).float() - target).square().sum() / (2 * SIGMA**2)


def view_energies(compiled: bool) -> Callable[..., Tensor]:
    if not compiled:
        return view_energy
    torch.compiler.reset()  # earlier problems would use up the limit on recompilations
    return torch.compile(view_energy, dynamic=False)


def run_chain(problem: Problem, steps: int, energy: Callable[..., Tensor]) -> Tensor:
    """Each view is differentiated before the next starts, which keeps its activations in cache, and lets one
    compiled graph serve all views.
    """
    z = problem.z
    for _ in range(steps):
        gradient, z = z, z.detach().requires_grad_()
        for generator, target in zip(problem.generators, problem.targets, strict=True):
            gradient = gradient + torch.autograd.grad(energy(generator, z, target), z)[0]
        z = z.detach() - STEP_SIZE**2 / 2 * gradient + STEP_SIZE * torch.randn_like(z)
    return z


def pytorch_chain(
    problem: Problem, steps: int, *, channels_last: bool = False, compiled: bool = False
) -> Callable[..., Tensor]:
    """The chain through autograd, with frozen weights. It follows the autocast in force when it is called."""
    layout = torch.channels_last if channels_last else torch.contiguous_format
    generators = [copy.deepcopy(g).requires_grad_(False).to(memory_format=layout) for g in problem.generators]
    targets = (
        problem.targets.flatten(0, 1).contiguous(memory_format=layout).unflatten(0, (len(generators), -1))
    )
    energy, device = view_energies(compiled), problem.z.device.type

    def run(steps: int = steps) -> Tensor:
        if torch.is_autocast_enabled(device):  # autocast would cast frozen weights again in every step
            for generator in generators:
                generator.to(torch.get_autocast_dtype(device))
        return run_chain(Problem(problem.z, generators, targets), steps, energy)

    return run


def pytorch_peers(problem: Problem, steps: int) -> dict[str, Callable[..., Tensor]]:
    return {name: pytorch_chain(problem, steps, **options) for name, options in STYLES.items()}
