"""Runs stock convolutional stacks through the ops."""

from torch import Tensor, nn

from gaitfast.ops.checks import activation_dtypes, is_plain
from gaitfast.ops.conv import convolve, runs_natively
from gaitfast.ops.norm import can_fuse, norm_activate


def _geometry(conv: nn.Conv2d | nn.ConvTranspose2d) -> tuple[object, object] | None:
    """The stride and padding of a 4×4 convolution whose other options are the defaults."""
    options = (conv.kernel_size, conv.dilation, conv.groups, conv.output_padding, conv.padding_mode)
    return (conv.stride, conv.padding) if options == ((4, 4), (1, 1), 1, (0, 0), "zeros") else None


def _project(x: Tensor, conv: nn.ConvTranspose2d) -> Tensor:
    """From one pixel, a transposed convolution is a matrix product."""
    image = (x.flatten(1) @ conv.weight.flatten(1)).unflatten(1, conv.weight.shape[1:])
    return image if conv.bias is None else image + conv.bias[:, None, None]


def _run_one(module: nn.Module, x: Tensor) -> Tensor:
    if (
        x.dim() == 4
        and isinstance(module, nn.Conv2d | nn.ConvTranspose2d)
        and is_plain(module, nn.Conv2d, nn.ConvTranspose2d)
    ):
        if _geometry(module) == ((2, 2), (1, 1)):
            return convolve(x, module.weight, module.bias, up=module.transposed, channels_last=True)
        if (
            isinstance(module, nn.ConvTranspose2d)
            and _geometry(module) == ((1, 1), (0, 0))
            and x.shape[2:] == (1, 1)
        ):
            return _project(x, module)
    return module(x)


def _slope(module: nn.Module) -> float | None:
    if not is_plain(module, nn.ReLU, nn.LeakyReLU):
        return None
    return float(module.negative_slope) if isinstance(module, nn.LeakyReLU) else 0.0


def run_layers(layers: nn.Sequential, x: Tensor) -> Tensor:
    """`layers(x)`, with 4×4 stride-2 convolutions on our kernels and batch norm fused with its activation.

    Other modules, and any with hooks, run as they are. Images may come back channels last.
    """
    if not (runs_natively(x) and x.dtype in activation_dtypes(x) and is_plain(layers, nn.Sequential)):
        return layers(x)
    modules = list(layers)
    while modules:
        module = modules.pop(0)
        slope = _slope(modules[0]) if modules else None
        is_norm = isinstance(module, nn.BatchNorm2d) and is_plain(module, nn.BatchNorm2d)
        if slope is not None and is_norm and can_fuse(x, module):
            x = norm_activate(x, module, slope)
            modules.pop(0)
        else:
            x = _run_one(module, x)
    return x
