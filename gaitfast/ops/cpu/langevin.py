"""Launches the C++ Langevin chain."""

from typing import Any

import torch
from torch import Tensor

from gaitfast.ops import backend
from gaitfast.ops.generator import Generator, Layer
from gaitfast.ops.langevin import Chains
from gaitfast.ops.native import native


def _images(views: Tensor | None, view: int) -> Any:
    if views is None:
        return native.Images(0, 0, 0, 0, 0)
    return native.Images(views[view].data_ptr(), *views.stride()[1:])


def _channels_last(first: Layer) -> Layer:
    """A dense first layer, with a row of the weight and a value of each vector for each [pixel][channel]."""
    _, channels, height, width = first.weight.shape
    vectors = [v if v is None else v.view(channels, -1).expand(-1, height * width).T for v in first.vectors]
    return Layer(first.weight.permute(2, 3, 1, 0), first.slope, *vectors)


def langevin(generators: list[Generator], chains: Chains) -> Tensor:
    alive: list[Tensor] = []  # copies, until the kernel has read them

    def address(tensor: Tensor | None) -> int:
        if tensor is None:
            return 0
        alive.append(tensor.contiguous())
        return alive[-1].data_ptr()

    def native_layer(layer: Layer, channels: int) -> Any:
        activation = native.Activation(layer.slope, *map(address, layer.vectors))
        return native.GeneratorLayer(address(layer.weight), channels, activation)

    views = []
    for view, generator in enumerate(generators):
        if any(layer.weight.numel() == 0 for layer in generator.layers):
            raise ValueError(f"generators[{view}] has a layer without channels")
        (first, *others), is_dense = generator.layers, generator.starts_densely
        _, channels, height, width = first.weight.shape
        layers = [native_layer(_channels_last(first) if is_dense else first, channels)]
        layers += [native_layer(layer, layer.weight.shape[1]) for layer in others]
        images = _images(chains.targets, view), _images(chains.mask, view)
        views.append(native.View(layers, height, width, is_dense, generator.squash, *images))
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
