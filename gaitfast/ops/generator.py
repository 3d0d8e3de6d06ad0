"""Reads a generator, a stock nn.Sequential, as the layers that the Langevin kernels run."""

import enum
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gaitfast.ops import torch_private
from gaitfast.ops.checks import check_tensor, is_plain


class Squash(enum.IntEnum):
    """A generator's last activation."""

    NONE = 0
    SIGMOID = 1
    TANH = 2


class Layer(NamedTuple):
    """leaky_relu(conv(x) * scale + shift, slope) * post_scale + post_shift, by channel; None is the identity.

    A generator's last layer has only `weight` and `shift`.
    """

    weight: Tensor  # [Cin, Cout, 4, 4]; stride 1 from 1×1 in the first layer, then stride 2 with padding 1
    slope: float = 1.0
    scale: Tensor | None = None
    shift: Tensor | None = None
    post_scale: Tensor | None = None
    post_shift: Tensor | None = None

    @property
    def vectors(self) -> tuple[Tensor | None, ...]:
        return self.scale, self.shift, self.post_scale, self.post_shift


class Generator(NamedTuple):
    layers: list[Layer]
    squash: Squash


_SQUASHES = {nn.Sigmoid: Squash.SIGMOID, nn.Tanh: Squash.TANH}


def refuse_batch_statistics(name: str, generator: nn.Module) -> None:
    for path, module in generator.named_modules():
        if isinstance(module, torch_private.BatchNorm) and (module.training or module.running_mean is None):
            raise ValueError(
                f"{name} has batch norm that uses batch statistics (layer {path}), which couples the chains: "
                "give it running statistics and call .eval()"
            )


def _is_fused_conv(module: nn.Module, is_first: bool) -> bool:
    stride, padding = ((1, 1), (0, 0)) if is_first else ((2, 2), (1, 1))
    return (
        is_plain(module, nn.ConvTranspose2d)
        and (module.kernel_size, module.stride, module.padding) == ((4, 4), stride, padding)
        and (module.groups, module.dilation, module.output_padding) == (1, (1, 1), (0, 0))
    )


def _is_fused_norm(module: nn.Module) -> bool:
    return is_plain(module, nn.BatchNorm2d) and not module.training and module.running_mean is not None


def follow_with_norm(norm: nn.Module, scale: Tensor | None, shift: Tensor | None) -> tuple[Tensor, Tensor]:
    """The scale and shift of `norm(x * scale + shift)`."""
    assert isinstance(norm, nn.BatchNorm2d) and norm.running_mean is not None and norm.running_var is not None
    gain = torch.rsqrt(norm.running_var + norm.eps)
    gain = gain if norm.weight is None else gain * norm.weight
    offset = gain * (-norm.running_mean if shift is None else shift - norm.running_mean)
    return gain if scale is None else gain * scale, offset if norm.bias is None else offset + norm.bias


def read_generator(name: str, generator: nn.Module, z: Tensor) -> Generator | str:
    """The generator's layers or, if it can't be fused, a description of the first module that prevents it."""
    if (
        not isinstance(generator, nn.Sequential)
        or not is_plain(generator, nn.Sequential)
        or not len(generator)
    ):
        return f"{name} ({type(generator).__name__})"
    modules = list(generator)
    squash = Squash.NONE
    if len(modules) > 1 and is_plain(modules[-1], nn.Sigmoid, nn.Tanh):
        squash = _SQUASHES[type(modules.pop())]

    layers: list[Layer] = []
    channels, activated = z.shape[1], False
    for index, module in enumerate(modules):
        where = f"{name}[{index}]"
        is_hidden = 0 < index < len(modules) - 1
        if isinstance(module, nn.ConvTranspose2d) and _is_fused_conv(module, is_first=index == 0):
            if index == 0 and module.weight.shape[0] != channels:
                raise ValueError(f"z has {channels} components, but {name} takes {module.weight.shape[0]}")
            check_tensor(
                f"{where}.weight", module.weight, (channels, "Cout", 4, 4), [torch.float32], z.device
            )
            channels, activated = module.weight.shape[1], False
            if module.bias is not None:
                check_tensor(f"{where}.bias", module.bias, [channels], [torch.float32], z.device)
            layers.append(Layer(module.weight, shift=module.bias))
        elif is_hidden and not activated and is_plain(module, nn.ReLU, nn.LeakyReLU):
            slope = module.negative_slope if isinstance(module, nn.LeakyReLU) else 0.0
            layers[-1], activated = layers[-1]._replace(slope=float(slope)), True
        elif is_hidden and _is_fused_norm(module):
            for tensor in (module.running_mean, module.running_var, module.weight, module.bias):
                if tensor is not None:
                    check_tensor(where, tensor, [channels], [torch.float32], z.device)
            weight, slope, scale, shift, post_scale, post_shift = layers[-1]
            if activated:
                post_scale, post_shift = follow_with_norm(module, post_scale, post_shift)
            else:
                scale, shift = follow_with_norm(module, scale, shift)
            layers[-1] = Layer(weight, slope, scale, shift, post_scale, post_shift)
        else:
            return f"{where} ({type(module).__name__})"
    return Generator(layers, squash)


def flatten(generators: list[Generator]) -> tuple[list[Tensor], list[float], list[Tensor | None], list[int]]:
    """Weights, slopes, per-channel vectors and squashes: the generators in types that an op's schema has."""
    layers = [layer for generator in generators for layer in generator.layers]
    return (
        [layer.weight for layer in layers],
        [layer.slope for layer in layers],
        [vector for layer in layers for vector in layer.vectors],
        [generator.squash.value for generator in generators],
    )


def unflatten(
    weights: list[Tensor], slopes: list[float], vectors: list[Tensor | None], squashes: list[int]
) -> list[Generator]:
    layers = [Layer(weight, slopes[i], *vectors[4 * i : 4 * i + 4]) for i, weight in enumerate(weights)]
    depth = len(layers) // len(squashes)  # equal image sizes mean equal depths
    return [
        Generator(layers[v * depth : (v + 1) * depth], Squash(squash)) for v, squash in enumerate(squashes)
    ]
