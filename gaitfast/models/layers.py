"""Runs stock convolutional stacks through the ops.

Each rule looks at the modules that are left. If it can run the first few, it returns their output and number.
"""

from typing import cast

import torch
from torch import Tensor, nn

from gaitfast.ops.checks import activation_dtypes, is_plain
from gaitfast.ops.conv import conv_down_activate, convolve, runs_natively
from gaitfast.ops.generator import follow_with_norm
from gaitfast.ops.matmul import matmul
from gaitfast.ops.norm import Norm, can_fuse, norm_activate

Fused = tuple[Tensor, int] | None


def _is_4x4(conv: nn.Conv2d | nn.ConvTranspose2d, x: Tensor, stride: int, padding: int) -> bool:
    return (
        x.dim() == 4
        and is_plain(conv, nn.Conv2d, nn.ConvTranspose2d)
        and (conv.kernel_size, conv.stride, conv.padding) == ((4, 4), (stride, stride), (padding, padding))
        and (conv.dilation, conv.groups, conv.output_padding, conv.padding_mode)
        == ((1, 1), 1, (0, 0), "zeros")
    )


def _norm_and_slope(modules: list[nn.Module], channels: int) -> tuple[Norm, float] | None:
    if len(modules) < 2:
        return None
    norm, activation = modules[:2]
    if not (
        isinstance(norm, Norm) and is_plain(activation, nn.ReLU, nn.LeakyReLU) and can_fuse(norm, channels)
    ):
        return None
    return norm, float(activation.negative_slope) if isinstance(activation, nn.LeakyReLU) else 0.0


def _convolution(modules: list[nn.Module], x: Tensor) -> Fused:
    """In inference, a convolution down also takes the batch norm and the activation after it."""
    conv = modules[0]
    if not isinstance(conv, nn.Conv2d | nn.ConvTranspose2d) or not _is_4x4(conv, x, stride=2, padding=1):
        return None
    if not conv.transposed and not torch.is_grad_enabled():
        after = _norm_and_slope(modules[1:], conv.out_channels)
        if after is not None and not after[0].training:
            norm, slope = after
            statistics = cast(tuple[Tensor, Tensor], (norm.running_mean, norm.running_var))
            scale, shift = follow_with_norm(None, conv.bias, *statistics, norm.weight, norm.bias, norm.eps)
            return conv_down_activate(x, conv.weight, scale, shift, slope), 3
    return convolve(x, conv.weight, conv.bias, up=conv.transposed, channels_last=True), 1


def _activated_norm(modules: list[nn.Module], x: Tensor) -> Fused:
    found = _norm_and_slope(modules, x.shape[1]) if x.dim() == 4 and x.numel() > x.shape[1] else None
    return None if found is None else (norm_activate(x, *found), 2)


def _projection(modules: list[nn.Module], x: Tensor) -> Fused:
    """From one pixel, a transposed convolution is a matrix product."""
    conv = modules[0]
    if not (isinstance(conv, nn.ConvTranspose2d) and _is_4x4(conv, x, 1, 0) and x.shape[2:] == (1, 1)):
        return None
    image = matmul(x.flatten(1), conv.weight.flatten(1)).unflatten(1, conv.weight.shape[1:])
    return image if conv.bias is None else image + conv.bias[:, None, None], 1


def _linear(modules: list[nn.Module], x: Tensor) -> Fused:
    linear = modules[0]
    if not (isinstance(linear, nn.Linear) and is_plain(linear, nn.Linear) and x.dim() == 2):
        return None
    product = matmul(x, linear.weight.T)
    return product if linear.bias is None else product + linear.bias, 1


def _unnested(module: nn.Module) -> list[nn.Module]:
    if isinstance(module, nn.Sequential) and is_plain(module, nn.Sequential):
        return [layer for child in module for layer in _unnested(child)]
    return [module]


def run_layers(layers: nn.Sequential, x: Tensor) -> Tensor:
    """`layers(x)`, on the CPU through our convolutions, products and batch norm fused with its activation.

    Nested Sequentials are opened. Other modules, and any with hooks, run as they are. Images may be channels
    last, both between the layers and in the result.
    """
    if not (runs_natively(x) and x.dtype in activation_dtypes(x)):
        return layers(x)
    modules = _unnested(layers)
    while modules:
        for rule in (_convolution, _activated_norm, _projection, _linear):
            if (outcome := rule(modules, x)) is not None:
                break
        x, count = (modules[0](x), 1) if outcome is None else outcome
        modules = modules[count:]
    return x
