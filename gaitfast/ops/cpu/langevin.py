"""Launches the C++ Langevin chain."""

from typing import Any

import torch
from torch import Tensor

from gaitfast.ops import backend
from gaitfast.ops.generator import Generator
from gaitfast.ops.langevin import Chains
from gaitfast.ops.native import native


def _images(views: Tensor | None, view: int) -> Any:
    if views is None:
        return native.Images(0, 0, 0, 0, 0)
    return native.Images(views[view].data_ptr(), *views.stride()[1:])


def langevin(generators: list[Generator], chains: Chains) -> Tensor:
    alive: list[Tensor] = []  # copies, until the kernel has read them

    def address(tensor: Tensor | None) -> int:
        if tensor is None:
            return 0
        alive.append(tensor.contiguous())
        return alive[-1].data_ptr()

    views = []
    for view, generator in enumerate(generators):
        if any(layer.weight.numel() == 0 for layer in generator.layers):
            raise ValueError(f"generators[{view}] has a layer without channels")
        layers = [
            native.GeneratorLayer(
                address(weight), weight.shape[1], native.Activation(slope, *map(address, vectors))
            )
            for weight, slope, *vectors in generator.layers
        ]
        views.append(
            native.View(layers, generator.squash, _images(chains.targets, view), _images(chains.mask, view))
        )
    z = chains.z.clone(memory_format=torch.contiguous_format)
    native.langevin(
        backend.cpu_runtime(),
        views,
        z.data_ptr(),
        address(chains.chain_ids),
        *z.shape,
        int(chains.seed),
        chains.first_step,
        chains.steps,
        chains.step_size,
        chains.sigma,
        chains.noise,
        chains.dtype == torch.bfloat16,
    )
    return z
