"""Langevin dynamics on the latent that several generators share."""

import math
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from gaitfast.ops import backend, reference, torch_private
from gaitfast.ops.checks import FLOATS, INTEGERS, activation_dtypes, check_tensor
from gaitfast.ops.generator import Generator, flatten, read_generator, unflatten
from gaitfast.ops.registry import register


class Chains(NamedTuple):
    """One call's work, as a back end receives it: checked and not empty, but with any strides."""

    z: Tensor  # float32 [B, d]
    targets: Tensor  # float32 [V, B, C, H, W]
    mask: Tensor | None  # float32, expanded to the shape of targets
    chain_ids: Tensor  # int64 [B]
    seed: Tensor  # int64 []
    first_step: int
    steps: int
    step_size: float
    sigma: float
    noise: float
    dtype: torch.dtype  # of the matrix products' operands


def _kernel(*args: Any) -> Tensor:
    chains = Chains(*args[5:])
    if chains.steps == 0 or chains.z.numel() == 0:
        return chains.z.clone(memory_format=torch.contiguous_format)
    generators = unflatten(*args[:5])
    return backend.launcher("langevin", chains.z.device).langevin(generators, chains)


_op = register(
    "langevin(Tensor[] weights, float[] slopes, Tensor?[] vectors, int[] depths, int[] squashes, Tensor z, "
    "Tensor targets, Tensor? mask, Tensor chain_ids, Tensor seed, SymInt first_step, SymInt steps, "
    "float step_size, float sigma, float noise, ScalarType dtype) -> Tensor",
    _kernel,
    lambda weights, slopes, vectors, depths, squashes, z, *rest: z.new_empty(z.shape),
    replays_graphs=True,
)


def _check_settings(steps: int, first_step: int, step_size: float, sigma: float, noise: float) -> None:
    for name, count in (("steps", steps), ("first_step", first_step)):
        if not isinstance(count, int | torch.SymInt):
            raise TypeError(f"{name} must be an int, not {type(count).__name__}")
        if not 0 <= count < 2**62:
            raise ValueError(f"{name} must be at least 0 and below 2**62, not {count}")
    for name, value in (("step_size", step_size), ("noise", noise)):
        if not 0 <= value < math.inf:
            raise ValueError(f"{name} must be finite and not negative, not {value}")
    if not 0 < sigma < math.inf:
        raise ValueError(f"sigma must be finite and positive, not {sigma}")


def _expand_mask(mask: Tensor, targets: Tensor) -> Tensor:
    check_tensor("mask", mask, None, (*FLOATS, torch.bool, *INTEGERS), targets.device)
    sizes = zip(reversed(mask.shape), reversed(targets.shape), strict=False)
    if mask.dim() > targets.dim() or any(have != 1 and have != want for have, want in sizes):
        raise ValueError(f"mask of shape {list(mask.shape)} doesn't broadcast to {list(targets.shape)}")
    return mask.float().expand(targets.shape)


def _sizes(generators: list[Generator], z: Tensor) -> tuple[int, ...]:
    """The views, the latent's size, and the channels after each of the first generator's layers."""
    return len(generators), z.shape[1], *(layer.weight.shape[1] for layer in generators[0].layers)


def _read_generators(modules: Iterable[nn.Module], z: Tensor, targets: Tensor) -> list[Generator] | None:
    """None, after a warning, if any can't be fused."""
    fused, obstacles = [], []
    for view, module in enumerate(modules):
        generator = read_generator(f"generators[{view}]", module, z)
        if isinstance(generator, str):
            obstacles.append(generator)
            continue
        if targets.shape[2:] != (image := generator.image_shape):
            raise ValueError(
                f"targets are {list(targets.shape[2:])}, but generators[{view}] makes {list(image)}"
            )
        fused.append(generator)
    if obstacles:
        warnings.warn(f"langevin can't fuse {obstacles[0]}, so it runs through autograd", stacklevel=4)
    return None if obstacles else fused


def _seed_tensor(seed: int | Tensor | None, device: torch.device) -> Tensor:
    if seed is None:
        return torch.randint(2**62, (), device=device)
    if isinstance(seed, Tensor):
        check_tensor("seed", seed, [], [torch.int64])
        return seed.to(device)
    if not isinstance(seed, int | torch.SymInt) or not -(2**63) <= seed < 2**64:
        raise ValueError(f"seed must be an int of 64 bits or None, not {seed!r}")
    return torch.full((), seed if seed < 2**63 else seed - 2**64, dtype=torch.int64, device=device)


@torch.no_grad()
def langevin(
    z: Tensor,
    generators: Sequence[nn.Module] | nn.ModuleList,
    targets: Tensor,
    *,
    steps: int = 20,
    step_size: float = 0.1,
    sigma: float = 0.3,
    mask: Tensor | None = None,
    noise: float = 1.0,
    seed: int | Tensor | None = None,
    chain_ids: Tensor | None = None,
    first_step: int = 0,
) -> Tensor:
    """Advance B chains towards p(z | targets) and return their new state (MvGSR eq. 3, 5 and 7).

    Each step is `z -= step_size² / 2 · ∇E + noise · step_size · N(0, I)`, where
    `E = Σ mask · (targets − G(z))² / (2 sigma²) + |z|² / 2`. The result carries no gradient.

    Args:
        z: float32 [B, d]. It isn't changed.
        generators: V modules from [B, d, 1, 1] or [B, d] to [B, C, H, W]. Any that can't be fused sends the
            call through autograd, with a warning that names the layer.
        targets: float32 [V, B, C, H, W].
        steps: how many steps to take.
        step_size: the size of each.
        sigma: the standard deviation of the pixels' noise.
        mask: weights that broadcast to `targets`. Where one is 0 the target is ignored, even if it is NaN.
        noise: scales the noise term; 0 gives gradient descent to the mode.
        seed: None draws one from torch's generator.
        chain_ids: integers [B], by default the row numbers. The noise is a function of the seed, the chain
            id, `first_step` + step and the component, the same on every back end.
        first_step: the number of the first step, so that a continued chain meets fresh noise.
    """
    check_tensor("z", z, ("B", "d"), activation_dtypes(z))
    if not isinstance(generators, list | tuple | nn.ModuleList) or not all(
        isinstance(generator, nn.Module) for generator in generators
    ):
        raise TypeError("generators must be a list, tuple or ModuleList with one module for each view")
    if len(generators) == 0:
        raise ValueError("generators is empty")
    check_tensor(
        "targets", targets, (len(generators), z.shape[0], "C", "H", "W"), activation_dtypes(z), z.device
    )
    _check_settings(steps, first_step, step_size, sigma, noise)
    if chain_ids is None:
        chain_ids = torch.arange(z.shape[0], device=z.device)
    check_tensor("chain_ids", chain_ids, [z.shape[0]], INTEGERS)
    z, targets, chain_ids = z.float(), targets.float(), chain_ids.to(z.device, torch.int64)
    mask = None if mask is None else _expand_mask(mask, targets)
    seed = _seed_tensor(seed, z.device)

    fused = _read_generators(generators, z, targets)
    if (
        fused is None
        or torch_private.in_transform()
        or (backend.select(z.device) == "triton" and any(generator.starts_densely for generator in fused))
        or backend.prefers_reference(z.device, z.shape[0], "langevin", _sizes(fused, z))
    ):
        return reference.langevin(
            z,
            list(generators),
            targets,
            steps=steps,
            step_size=step_size,
            sigma=sigma,
            mask=mask,
            noise=noise,
            seed=seed,
            chain_ids=chain_ids,
            first_step=first_step,
        )
    dtype = backend.operand_dtype(z.device)
    return _op(
        *flatten(fused), z, targets, mask, chain_ids, seed, first_step, steps, step_size, sigma, noise, dtype
    )
